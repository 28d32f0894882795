"""torch's own layers: the arguments that each is built with, its weight, and the op that it runs."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import NamedTuple

from tensorsight.core.facts import Shape
from tensorsight.core.shapes import product
from tensorsight.static.domain.values import UNKNOWN, Abstract, Container, size_or_none

Settings = dict[str, Abstract]


class LayerKind(NamedTuple):
    """`settings` are the constructor's parameters with their defaults; all go on to the op."""

    op: str
    settings: Settings
    weight: Callable[[Settings], Shape | None] | None = None


LAYERS: dict[str, LayerKind] = {}


def _layer(
    name: str, op: str, signature: str = "", weight: Callable[[Settings], Shape | None] | None = None
) -> None:
    """A `#` stands for each of 1, 2 and 3."""
    parts = (part.partition("=") for part in signature.split())
    settings = {setting: ast.literal_eval(default) if default else UNKNOWN for setting, _, default in parts}
    for rank in "123" if "#" in name else "-":
        LAYERS[f"torch.nn.{name.replace('#', rank)}"] = LayerKind(
            op.replace("#", rank), {**settings, **_rank(rank)}, weight
        )


def _rank(rank: str) -> Settings:
    return {"rank": int(rank)} if rank.isdigit() else {}


def _sizes(*names: str) -> Callable[[Settings], Shape]:
    return lambda settings: tuple(size_or_none(settings[name]) for name in names)


def _kernel(first: str, second: str) -> Callable[[Settings], Shape]:
    def shape(settings: Settings) -> Shape:
        kernel, groups, grouped = settings["kernel_size"], settings["groups"], size_or_none(settings[second])
        sides = kernel.content.items if type(kernel) is Container else None
        if not sides or len(sides) != settings["rank"]:
            sides = (kernel,) * int(settings["rank"])
        share = grouped // groups if grouped and type(groups) is int and groups else None
        return (size_or_none(settings[first]), share, *map(size_or_none, sides))

    return shape


def _if_set(flag: str, weight: Callable[[Settings], Shape | None]) -> Callable[[Settings], Shape | None]:
    return lambda settings: weight(settings) if settings[flag] is True else None


def _normalized(settings: Settings) -> Shape | None:
    given = settings["normalized_shape"]
    if type(given) is Container:
        return None if given.content.items is None else tuple(map(size_or_none, given.content.items))
    return (size_or_none(given),)


def _gates(count: int) -> Callable[[Settings], Shape]:
    return lambda settings: (
        product([count, size_or_none(settings["hidden_size"])]),
        size_or_none(settings["input_size"]),
    )


_layer("Linear", "linear", "in_features out_features", _sizes("out_features", "in_features"))
_CONVOLUTION = "in_channels out_channels kernel_size stride=1 padding=0"
_layer("Conv#d", "conv#d", f"{_CONVOLUTION} dilation=1 groups=1", _kernel("out_channels", "in_channels"))
_layer(
    "ConvTranspose#d",
    "conv_transpose#d",
    f"{_CONVOLUTION} output_padding=0 groups=1 bias=True dilation=1",
    _kernel("in_channels", "out_channels"),
)
_layer("Embedding", "embedding", "num_embeddings embedding_dim", _sizes("num_embeddings", "embedding_dim"))
_layer(
    "EmbeddingBag", "embedding_bag", "num_embeddings embedding_dim", _sizes("num_embeddings", "embedding_dim")
)
_NORM = "num_features eps=0 momentum=0 affine={} track_running_stats={}"
_layer("BatchNorm#d", "batch_norm", _NORM.format(True, True), _if_set("affine", _sizes("num_features")))
_layer(
    "InstanceNorm#d", "instance_norm", _NORM.format(False, False), _if_set("affine", _sizes("num_features"))
)
_layer(
    "GroupNorm",
    "group_norm",
    "num_groups num_channels eps=0 affine=True",
    _if_set("affine", _sizes("num_channels")),
)
_layer(
    "LayerNorm",
    "layer_norm",
    "normalized_shape eps=0 elementwise_affine=True",
    _if_set("elementwise_affine", _normalized),
)
_RECURRENT = "bias=True batch_first=False dropout=0 bidirectional=False proj_size=0"
_layer("LSTM", "lstm", f"input_size hidden_size num_layers=1 {_RECURRENT}", _gates(4))
_layer("GRU", "gru", f"input_size hidden_size num_layers=1 {_RECURRENT}", _gates(3))
_layer("RNN", "rnn_tanh", f"input_size hidden_size num_layers=1 nonlinearity='' {_RECURRENT}", _gates(1))
_layer("MultiheadAttention", "transformed", "embed_dim num_heads", _sizes("embed_dim"))
_layer("TransformerEncoderLayer", "transformed", "d_model nhead", _sizes("d_model"))
_layer("TransformerDecoderLayer", "transformed", "d_model nhead", _sizes("d_model"))
_layer("TransformerEncoder", "transformed", "", lambda _: (None,))
_layer("TransformerDecoder", "transformed", "", lambda _: (None,))

_layer(
    "MaxPool#d",
    "max_pool#d",
    "kernel_size stride=None padding=0 dilation=1 return_indices=False ceil_mode=False",
)
_layer("AvgPool#d", "avg_pool#d", "kernel_size stride=None padding=0 ceil_mode=False")
_layer("AdaptiveAvgPool#d", "adaptive_avg_pool#d", "output_size")
_layer("AdaptiveMaxPool#d", "adaptive_max_pool#d", "output_size return_indices=False")
_layer("Upsample", "interpolate", "size=None scale_factor=None")
_layer("Flatten", "flatten", "start_dim=1 end_dim=-1")
_layer("Unflatten", "unflatten")
_layer("PixelShuffle", "pixel_shuffle")
_layer("Dropout", "dropout", "p=0.5 inplace=False")
_layer("Dropout#d", "dropout#d", "p=0.5 inplace=False")
_layer("LeakyReLU", "leaky_relu", "negative_slope=0 inplace=False")
_layer("ELU", "elu", "alpha=1 inplace=False")
_layer("Softmax", "softmax", "dim=None")
_layer("LogSoftmax", "log_softmax", "dim=None")
for _name in ("ReLU", "ReLU6", "SiLU", "Mish", "Hardswish", "Hardsigmoid", "SELU"):
    _layer(_name, _name.lower(), "inplace=False")
for _name in ("Sigmoid", "Tanh", "GELU", "Softplus", "LogSigmoid"):
    _layer(_name, _name.lower())

_REDUCTION = "size_average=None reduce=None reduction='mean'"
_CLASS_LOSS = "weight=None size_average=None ignore_index=-100 reduce=None reduction='mean'"
_layer("CrossEntropyLoss", "cross_entropy", _CLASS_LOSS)
_layer("NLLLoss", "nll_loss", _CLASS_LOSS)
_layer("BCELoss", "binary_cross_entropy", f"weight=None {_REDUCTION}")
_layer("BCEWithLogitsLoss", "binary_cross_entropy_with_logits", f"weight=None {_REDUCTION}")
_layer("MSELoss", "mse_loss", _REDUCTION)
_layer("L1Loss", "l1_loss", _REDUCTION)
_layer("SmoothL1Loss", "smooth_l1_loss", _REDUCTION)
_layer("KLDivLoss", "kl_div", f"{_REDUCTION} log_target=False")
_layer("HuberLoss", "huber_loss", "reduction='mean'")

CONTAINERS = frozenset(
    f"torch.nn.{name}"
    for name in ("Sequential", "ModuleList", "ModuleDict", "ParameterList", "ParameterDict")
)
