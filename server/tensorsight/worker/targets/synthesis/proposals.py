"""Proposes inputs for a built module, from its layers, its sizes and what its `forward` says."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

from torch import nn

from tensorsight.worker.targets.synthesis import vocabulary
from tensorsight.worker.targets.synthesis.source_hints import ShapeHint, einops_axes, hints_for
from tensorsight.worker.targets.synthesis.values import Values

_Item = TypeVar("_Item")
BATCH = 2
_STEPS = 8
_GRID = 4
_SAMPLES = 4096
_SIDES = (32, 28, 64, 224, 128, 256, 16, 96, 299)
_IDS = re.compile(r"(?i)ids?$|idx|ind(ex|ices)|token|label|target|class|word|^(y|c|t|time\w*)$")
_MASK = vocabulary.MASK
_SIDE = re.compile(r"(?i)^([hw]|height|width)$")
_SIDES_TOGETHER = re.compile(r"(?i)(^|_)(size|shape|hw|resolution)$")
_SETTING = re.compile(
    r"(?i)^(n|num|is|use|max|min)_|(^|_)(k|dim|axis|len|length|eps|p|prob|rate|ratio|factor|scale|heads|groups|"
    r"stride|padding|device|dtype|training|mode|reduction|threshold|temperature|alpha|gamma|model|net|criterion|fn)$"
)
_IMAGE = re.compile(r"(?i)im(age|g)|rgb|pixel")
_TIME = re.compile(r"(?i)^(t|times?|time_?steps?|sigmas?|noise_level)$")
_STATE = re.compile(r"(?i)hidden|state|^h[x0]?$")
_SQUARE = re.compile(r"(?i)adj|laplac")
_LIST = re.compile(r"(?i)\b(list|sequence)\[")


class Input(NamedTuple):
    """`kind` is "float", "int", "bool", or for floats "unit", "list", "several" or "pair", or else "text".

    `high` bounds the integers, or counts the several.
    """

    kind: str
    shape: tuple[int, ...] = ()
    high: int = 2
    literal: str = ""

    @property
    def text(self) -> str:
        sizes = ", ".join(map(str, self.shape))
        return {
            "float": f"torch.randn({sizes})",
            "int": f"torch.randint({self.high}, {self.shape})",
            "bool": f"torch.ones({sizes}, dtype=torch.bool)",
            "list": f"list(torch.rand({sizes}))",
            "several": f"[{', '.join([f'torch.randn({sizes})'] * self.high)}]",
            "unit": f"torch.rand({sizes})",
            "pair": f"(torch.zeros({sizes}), torch.zeros({sizes}))",
            "text": self.literal,
        }[self.kind]


class Proposer:
    """`sizes` are the integers that the module was built with, or that its file's options hold, by name."""

    def __init__(
        self, module: nn.Module, forward: Callable[..., Any], sizes: dict[str, Any], values: Values
    ) -> None:
        self.forward, self._values = forward, values
        self._layers = layers = list(module.modules())
        self._sizes = sizes = {
            **sizes,
            **{name: value for name, value in vars(module).items() if name[0] != "_"},
        }
        self._convolutions = [
            layer
            for layer in layers
            if isinstance(getattr(layer, "kernel_size", None), tuple)
            and type(getattr(layer, "in_channels", None)) is int
        ]
        self._table = min(
            (layer.num_embeddings for layer in layers if isinstance(layer, nn.Embedding)), default=0
        )
        self._widths = _distinct(
            [*filter(None, map(_width, layers)), *_numbers(sizes, "dim|width|size|features")]
        )[:5]
        own = [layer.in_channels for layer in self._convolutions[:2]]
        self._channels = _distinct([*own[:1], *_numbers(sizes, "^(in_?|n_?|num_?)?chan"), 3, *own, 1])[:4]
        self._sides = _distinct(
            [*(side for side in _numbers(sizes, vocabulary.SIDE.pattern) if side > 4), *_SIDES]
        )
        # Tokens that come with a height and a width are a flattened map.
        names = inspect.signature(forward).parameters
        area = [_GRID**2] * any(_SIDE.match(name) or _SIDES_TOGETHER.search(name) for name in names)
        self._steps = _distinct([*area, *_numbers(sizes, "seq|frames|num_patches|n_?tokens"), _STEPS])[:2]

    def for_parameter(self, parameter: inspect.Parameter, is_first: bool) -> list[Input]:
        name, annotation = parameter.name, str(parameter.annotation)
        owner = getattr(self.forward, "__func__", self.forward)
        takes_tensors = self._values.takes_tensors(owner, parameter)
        is_setting = any(pattern.search(name) for pattern in (_SIDE, _SIDES_TOGETHER, _SETTING))
        settings = []
        if takes_tensors is False or (takes_tensors is None and is_setting):
            texts = [str(_GRID)] if _SIDE.match(name) else []
            texts += (
                [str((_GRID, _GRID))] if _SIDES_TOGETHER.search(name) and "int'" not in annotation else []
            )
            texts += ["1", "-1"] if name in ("dim", "axis") else []
            texts += self._values.of(owner, parameter)[:6]
            settings = [Input("text", literal=text) for text in texts]
        hints = list(hints_for(self.forward, name, is_first))
        found = [item for hint in hints for item in self._from_hint(name, hint)]
        found += self._by_name(name, is_first)
        found += self._by_layers()
        found += self._unusual()
        ranks = {len(hint.axes) for hint in hints}
        found.sort(key=lambda item: bool(ranks) and item.kind != "text" and len(item.shape) not in ranks)
        lists = [item._replace(kind="list") for item in found if item.kind == "float" and len(item.shape) > 2]
        # A list holds either the samples, or a whole batch for each of the module's branches.
        branches = next((len(layer) for layer in self._layers if isinstance(layer, nn.ModuleList)), 2)
        lists = [new for item in lists[:4] for new in (item, item._replace(kind="several", high=branches))]
        if _LIST.search(annotation) or parameter.kind is parameter.VAR_POSITIONAL:
            found = [*self._pyramids(), *lists, *found]
        found = [*found[:8], *self._pyramids(), *found[8:], *lists[:2]]
        if re.search(r"(?i)tuple\[[\w.]*Tensor", annotation):
            found = [*(item._replace(kind="pair") for item in found[:4] if item.kind == "float"), *found]
        if re.search(r"Optional|None", annotation) and not is_first:
            found.insert(2, Input("text", literal="None"))
        # An annotation may be wrong, and a name may mislead.
        return _distinct([*settings, *found[: 4 if takes_tensors is False else None]])

    def _pyramids(self) -> list[Input]:
        """A map for each stage of a backbone, with the channels that the module was built for."""
        stages = (
            value
            for name, value in self._sizes.items()
            if re.search("chan|dims|features|filters", name) and isinstance(value, tuple | list)
            if 1 < len(value) < 7 and all(type(item) is int and 0 < item < 2**12 for item in value)
        )
        sides = [2**power for power in range(6, 0, -1)]
        texts = [
            ", ".join(
                f"torch.randn({BATCH}, {count}, {side}, {side})"
                for count, side in zip(own, order, strict=False)
            )
            for own in list(stages)[:2]
            for order in (sides, sides[: len(own)][::-1])
        ]
        return [Input("text", literal=f"[{text}]") for text in texts]

    def _unusual(self) -> list[Input]:
        """Values between 0 and 1, labels, a value for each sample, points, boxes, matrices and sound."""
        channels, side = self._channels[0], self._sides[0]
        shapes = [
            (),
            (3,),
            (_STEPS, 2),
            (_STEPS, 3),
            (4,),
            (_STEPS, 4),
            (3, 3),
            (4, 4),
            (_SAMPLES,),
            (channels, _SAMPLES),
        ]
        return [
            Input("unit", (BATCH, channels, side, side)),
            *(Input("unit", (BATCH, *rest)) for rest in ((32,), ())),
            *(Input("float", (2 * _STEPS, width)) for width in (2, 3, 4)),
            *(Input("int", (BATCH, *rest)) for rest in ((), (_STEPS,), (side, side), (1, side, side))),
            *(Input("text", literal=text) for text in ("None", "2", "[2, 2]")),
            *(Input("float", (BATCH, *rest)) for rest in shapes),
            Input("float", (BATCH, channels, side, side, side)),
        ]

    def _by_name(self, name: str, is_first: bool) -> Iterator[Input]:
        if _MASK.search(name):
            yield from (Input("bool", (BATCH, _STEPS)), Input("text", literal="None"))
        if _SQUARE.search(name):
            yield from (Input("float", shape) for shape in ((BATCH, BATCH), (BATCH, _STEPS, _STEPS)))
        if re.search(r"(?i)^(edge_index|edges)$", name):
            yield Input("int", (2, _STEPS), BATCH)
        if re.search(r"(?i)len(gth)?s$", name):
            yield Input("text", literal=f"torch.full(({BATCH},), {_STEPS})")
        if _IMAGE.search(name) and not self._convolutions and not self._widths:
            yield Input("float", (BATCH, self._channels[0], self._sides[0], self._sides[0]))
        if _TIME.match(name):
            yield from (Input("int", (BATCH,)), Input("unit", (BATCH,)))
        if _STATE.search(name) and not is_first:
            for layer in (layer for layer in self._layers if isinstance(layer, nn.RNNBase)):
                shape = (
                    layer.num_layers * (1 + layer.bidirectional),
                    BATCH if layer.batch_first else _STEPS,
                    layer.hidden_size,
                )
                yield Input("pair" if isinstance(layer, nn.LSTM) else "float", shape)
        if _IDS.search(name) and (self._table or (not is_first and len(name) > 1)):
            shapes = (
                ((BATCH, _STEPS), (BATCH,))
                if is_first or (not self._convolutions and "label" not in name)
                else ((BATCH,), (BATCH, _STEPS))
            )
            yield from (Input("int", shape, self._table or 2) for shape in shapes)

    def _by_layers(self) -> list[Input]:
        """First what suits the layer that the module registers first."""
        rank = len(self._convolutions[0].kernel_size) if self._convolutions else 2
        ids = (
            [Input("int", shape, self._table) for shape in ((BATCH, _STEPS), (BATCH,))] if self._table else []
        )
        flat = [
            Input("float", (BATCH, *middle, width))
            for width in self._widths or [32]
            for middle in ((), (self._steps[0],))
        ]
        frames = [2 * _STEPS] * (rank == 3)
        maps = [
            Input("float", (BATCH, self._channels[0], *frames, *[side] * min(rank, 2)))
            for side in self._sides
        ]
        others = [Input("float", (BATCH, count, *[self._sides[0]] * 2)) for count in self._channels]
        others += [
            Input("float", (BATCH, self._channels[0], *rest))
            for rest in ((self._steps[0],), (self._steps[0], *[self._sides[0]] * 2), (1, 1))
        ]
        others += [
            Input("float", (BATCH, *middle, width))
            for width in self._widths[:2]
            for middle in ((_STEPS, _STEPS), (2, _STEPS))
        ]
        for layer in self._layers:
            if pattern := getattr(layer, "pattern", None):
                return [
                    *self._from_hint("", ShapeHint(einops_axes(str(pattern).partition("->")[0]))),
                    *maps,
                    *flat,
                    *others,
                ]
            if isinstance(layer, nn.Embedding):
                return [*ids, *flat, *maps, *others]
            if layer in self._convolutions[:1]:
                # A decoder starts from a code or a small map, and would blow an image up.
                sides = (1, 4) if getattr(layer, "transposed", False) else ()
                codes = [Input("float", (BATCH, self._channels[0], *[side] * rank)) for side in sides]
                return [*codes, *maps[:3], *flat[:2], *maps, *others, *ids, *flat]
            if _width(layer):
                break
        return [*flat[:2], *ids, *maps[:1], *others, *flat, *maps]

    def _from_hint(self, name: str, hint: ShapeHint) -> Iterator[Input]:
        kinds = [hint.kind] if hint.kind else ["bool"] if _MASK.search(name) else ["float"]
        if not hint.kind and self._table and len(hint.axes) <= 2:
            kinds.insert(0 if _IDS.search(name) else 1, "int")
        for kind in kinds:
            for side in self._sides[:3]:
                shape = tuple(self._axis(axis, at, hint, kind, side) for at, axis in enumerate(hint.axes))
                yield Input(kind, shape, self._table or 2)

    def _axis(self, axis: str, at: int, hint: ShapeHint, kind: str, side: int) -> int:
        rank, lower = len(hint.axes), axis.lower()
        if axis.isdigit():
            return int(axis)
        if re.match(r"batch|bsz?$|b$", lower) or (at == 0 and lower in ("n", "_", "...", "*", "")):
            return BATCH
        if type(self._sizes.get(axis)) is int:
            return int(self._sizes[axis])
        if lower in ("h", "w", "height", "width") or (
            rank > 3 and at >= rank - 2 and hint.axes[-1].lower() not in ("c", "d")
        ):
            return side
        if at == rank - 1 and kind == "float" and not (rank == 3 and hint.axes[1].lower() == "c"):
            return (self._widths or self._channels)[0]
        return self._channels[0] if lower.startswith("c") else self._steps[0]


def _width(layer: nn.Module) -> int | None:
    for name in ("in_features", "input_size", "embed_dim", "num_features", "normalized_shape"):
        value = vars(layer).get(name)
        if value and type(layer).__module__.startswith("torch."):
            return int(value[-1] if isinstance(value, tuple) else value)
    return None


def _numbers(sizes: dict[str, Any], pattern: str) -> list[int]:
    values = (value for name, value in sizes.items() if re.search(pattern, name))
    items = (item for value in values for item in (value if isinstance(value, tuple | list) else (value,)))
    return [item for item in items if type(item) is int and 0 < item < 2**14]


def _distinct(items: list[_Item]) -> list[_Item]:
    return list(dict.fromkeys(items))
