"""One name for each op, however it is spelled, and the families that ops fall into."""

from __future__ import annotations

from typing import Final


class Marker:
    """The `op` of a node that stands for something other than a torch op, and the options that it has."""

    # One state of a parameter: `id`, which all its states share, and its `name` in its layer.
    PARAMETER: Final = "parameter"
    # A tensor as a DataLoader hands it out: `size` samples, of the `batch_size` that was asked for.
    BATCH: Final = "batch"
    LOADER: Final = "loader"
    # The output of a custom autograd Function of this `name`.
    FUNCTION: Final = "function"
    # An optimizer's step, as the writer of its parameters.
    STEP: Final = "step"
    # A scheduler's `rates`, as pairs of the part of the run that is over and the learning rate then. They
    # are `projected` if a loop was cut.
    SCHEDULE: Final = "schedule"
    # A layer's size of this `name` was assigned, and its weight has kept the size that it was `built` with.
    SIZE_ASSIGNED: Final = "size_assigned"
    # A NumPy array or a table, at the expression that first held a NaN or an infinity.
    ARRAY: Final = "array"
    # What the sweep of a data set found, and what an experiment on the live model did.
    SWEPT: Final = "swept"
    EXPERIMENT: Final = "experiment"
    # Its input again, after a change that was not seen.
    ALIAS: Final = "alias"
    # In a trace, a tensor that was made where nothing was recorded.
    UNSEEN: Final = "unseen"
    # In static analysis, a tensor of unknown origin, and one that is either of its inputs.
    UNKNOWN: Final = "unknown"
    EITHER: Final = "either"

    # The rest are only the `call` of a failure.
    # A module returned a tuple of this `length`.
    TUPLE: Final = "tuple"
    # A Dataset has no sample at the index, or its samples do not make a batch.
    FETCH: Final = "fetch"
    COLLATE: Final = "collate"
    # An optimizer, or `nn.MultiheadAttention`, rejected its arguments.
    OPTIMIZER: Final = "optimizer"
    ATTENTION: Final = "MultiheadAttention"
    # A checkpoint does not fit: the `key` whose size differs, the key that it lies `under`, or the
    # keys that are `missing` or `unexpected`, with their `missing_prefix` or `extra_prefix`.
    LOAD_STATE_DICT: Final = "load_state_dict"


_SYNONYMS = {
    "truediv": "div",
    "true_divide": "div",
    "divide": "div",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "multiply": "mul",
    "subtract": "sub",
    "concat": "cat",
    "concatenate": "cat",
    "clip": "clamp",
    "swapaxes": "transpose",
    "swapdims": "transpose",
    "moveaxis": "movedim",
    "array": "numpy",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "invert": "bitwise_not",
}
_OPERATORS = "add sub mul div truediv floordiv mod pow matmul and or xor"
_REFLECTED_OR_IN_PLACE = {prefix + name: name for name in _OPERATORS.split() for prefix in "ri"}
_NUMBER_CONVERSIONS = {"__float__": "item", "__int__": "item", "__index__": "item", "__bool__": "truth"}


def family(names: str) -> frozenset[str]:
    return frozenset(names.split())


def op_name(spelling: str) -> str:
    """`__iadd__`, `add_` and `add` are all "add"."""
    if spelling in _NUMBER_CONVERSIONS:
        return _NUMBER_CONVERSIONS[spelling]
    name = spelling.strip("_")
    if spelling.startswith("__"):
        name = _REFLECTED_OR_IN_PLACE.get(name, name)
    return _SYNONYMS.get(name, name)


ARITHMETIC = family("add sub rsub mul div floor_divide remainder pow maximum minimum")
COMPARISONS = family("eq ne lt le gt ge")
BROADCASTING = (
    ARITHMETIC
    | COMPARISONS
    | family("where masked_fill lerp bitwise_and bitwise_or bitwise_xor logical_and logical_or")
)
REGRESSION_LOSSES = family("mse_loss l1_loss smooth_l1_loss huber_loss")
NORMS = family("batch_norm instance_norm layer_norm group_norm")
DROPOUTS = family("dropout dropout1d dropout2d dropout3d alpha_dropout feature_alpha_dropout")
RECURRENT = family("lstm gru rnn_tanh rnn_relu")
CLASS_LOSSES = family("cross_entropy nll_loss")
BINARY_LOSSES = family("binary_cross_entropy binary_cross_entropy_with_logits")
LOSSES = REGRESSION_LOSSES | CLASS_LOSSES | BINARY_LOSSES | family("kl_div")
CASTS = family("to type type_as float double half bfloat16 long int short byte char bool")
MOVES = family("to cuda cpu type type_as")
RESHAPES = family("view reshape view_as reshape_as flatten unflatten squeeze unsqueeze ravel")
PERMUTES = family("permute transpose t T mT movedim")
COPIES = family("clone contiguous pin_memory")
FACTORIES = family("zeros ones empty full rand randn randint arange linspace logspace eye randperm")
LIKE_FACTORIES = family("zeros_like ones_like empty_like full_like rand_like randn_like randint_like")
NEW_FACTORIES = family("new_zeros new_ones new_empty new_full new_tensor")
CONVOLUTIONS = family("conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d")
INDEXING = family(
    """getitem setitem embedding embedding_bag gather scatter scatter_add scatter_reduce index_select
    index_add index_copy index_fill index_put index_reduce take take_along_dim one_hot
    cross_entropy nll_loss"""
)
# The attributes of layers that repeat a size of the weight, each with its axis there.
LAYER_SIZES = dict.fromkeys(("out_features", "out_channels", "num_embeddings", "num_features"), 0)
LAYER_SIZES |= dict.fromkeys(("in_features", "in_channels", "embedding_dim"), 1)
# Tensors made from Python or NumPy data.
CONVERSIONS = family("tensor as_tensor from_numpy asarray")


# These only read a tensor's description, or print it.
QUERIES = family(
    """shape size dim ndim numel nelement len dtype device layout requires_grad is_leaf grad_fn is_sparse
    is_cuda is_cpu is_meta is_nested is_floating_point is_complex is_contiguous stride element_size data_ptr
    untyped_storage version base hash repr format set_grad_enabled parse_to has_compatible_shallow_copy_type
    record_function_enter_new record_function_exit record_function_exit._RecordFunction retains_grad"""
)
