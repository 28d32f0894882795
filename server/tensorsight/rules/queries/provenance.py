"""Follows one property of a tensor back to the op that last decided it."""

from __future__ import annotations

from collections.abc import Callable

from tensorsight.core.evidence import Node
from tensorsight.core.ops import (
    CONVERSIONS,
    CONVOLUTIONS,
    COPIES,
    FACTORIES,
    NEW_FACTORIES,
    PERMUTES,
    RECURRENT,
    RESHAPES,
    Marker,
    family,
)
from tensorsight.core.shapes import product

# These take their values from their first operand, and only select with the others.
SELECTING = family(
    "getitem gather index_select masked_select take select narrow split chunk unbind flip roll"
)
# These leave every value as it is.
KEEPING_VALUES = (
    RESHAPES
    | PERMUTES
    | COPIES
    | SELECTING
    | family("alias batch to cuda cpu type type_as float double half bfloat16 expand expand_as repeat")
)
_PASSING_INDICES = CONVERSIONS | family(
    "long int detach data cat stack masked_fill setitem pad pad_sequence repeat_interleave sort unique"
)
_SIZED_BY_ARGUMENTS = FACTORIES | NEW_FACTORIES
MOST_PARTS = 4


def follow(node: Node, step: Callable[[Node], Node | None]) -> list[Node]:
    """The nodes that `step` leads through, starting with this one."""
    path = [node]
    while (source := step(path[-1])) is not None:
        path.append(source)
    return path


def last_placed(path: list[Node]) -> Node:
    """The furthest node that has a line in the user's code."""
    return next((node for node in reversed(path) if node.stack), path[0])


def dtype_path(node: Node) -> list[Node]:
    path = follow(node, _dtype_source)
    made = path[-1]
    if made.layer is None or made.option("dtype") is None:
        return path
    # A library makes its own tensors in the dtype of those that it was given, so those come first.
    alike = node.ancestry(lambda at: at.facts.dtype == node.facts.dtype)
    given = (at for at in alike if at.facts.dtype == node.facts.dtype and at.stack and at.layer is None)
    entry = next(given, None) if made.stack == node.stack and made is not node else None
    return [node, *follow(entry, _dtype_source)] if entry else path


def device_path(node: Node) -> list[Node]:
    return follow(node, _device_source)


def value_path(node: Node, value: float) -> list[Node]:
    """Back to the op that computed an index, or that filled in this very value."""
    return follow(node, lambda at: None if fills_with(at, value) else _value_source(at))


def fills_with(node: Node, value: float) -> bool:
    fillers = {"masked_fill": "2", "setitem": "2", "pad": "3", "pad_sequence": "2", "full": "1", "where": "2"}
    return (
        node.op in fillers and node.option(fillers[node.op], "value", "padding_value", "fill_value") == value
    )


def layout_path(node: Node) -> list[Node]:
    """Back to the op that gave a tensor its rank and order of axes."""
    return follow(node, _layout_source)


def size_path(node: Node, dim: int) -> list[tuple[Node, int]]:
    """Back to the op that gave one dimension its size, with that dimension's index at each step."""
    path = [(node, dim)]
    while (source := _size_source(*path[-1])) is not None:
        path.append(source)
    return path


def joined_parts(node: Node) -> list[Node]:
    """The first few tensors that a `cat` joined, or nothing for another op."""
    parts = node.inputs[:MOST_PARTS] if node.op == "cat" else ()
    return [part for part in parts if part.facts.rank == node.facts.rank]


def batch_dim(batch: Node) -> int | None:
    """A `collate_fn` may put time first, or join the samples along a dimension."""
    leading = (batch.facts.shape or ())[:2]
    size = batch.option("size", default=leading[0] if leading else None)
    return leading.index(size) if size in leading else None


def producer(node: Node, through: frozenset[str] = KEEPING_VALUES) -> Node:
    """The op that computed a tensor's values."""
    return follow(node, lambda at: at.inputs[0] if at.op in through and at.inputs else None)[-1]


def is_weight(node: Node) -> bool:
    return producer(node).parameter_id is not None


def numpy_dtype(node: Node) -> str | None:
    """The dtype of the NumPy data that a tensor was converted from, if it was."""
    data = node.option("0", "data") if node.op in CONVERSIONS else None
    for item in data if isinstance(data, tuple) else (data,):
        if isinstance(item, str) and item.startswith("<numpy"):
            return item[len("<numpy") : -1].strip() or "unknown"
    return None


def _data_inputs(node: Node) -> list[Node]:
    """The inputs that may hand on a property, the likeliest first."""
    if node.op in SELECTING:
        return list(node.inputs[:1])
    if node.op == "set_data":
        return list(node.inputs[1:])
    return sorted(node.inputs, key=lambda source: source.parameter_id is not None)


def _dtype_source(node: Node) -> Node | None:
    if node.op != "to" and node.option("dtype") is not None:
        return None
    return next((source for source in _data_inputs(node) if source.facts.dtype == node.facts.dtype), None)


def _device_source(node: Node) -> Node | None:
    sources = node.inputs[:1] if node.op in ("to", "type_as") else _data_inputs(node)
    return next((source for source in sources if source.facts.device == node.facts.device), None)


def _value_source(node: Node) -> Node | None:
    if node.op == "where":
        return node.operand("1", "2")
    passes = node.op in KEEPING_VALUES or node.op in _PASSING_INDICES
    return node.inputs[0] if passes and node.inputs and (node.output == 0 or node.op in SELECTING) else None


def _layout_source(node: Node) -> Node | None:
    if node.op in PERMUTES or node.op in _SIZED_BY_ARGUMENTS or node.op in ("view", "reshape"):
        return None
    return next((source for source in _data_inputs(node) if source.facts.rank == node.facts.rank), None)


def _size_source(node: Node, dim: int) -> tuple[Node, int] | None:
    shape = node.facts.shape
    if not shape or node.op in _SIZED_BY_ARGUMENTS or (node.op == Marker.BATCH and dim == batch_dim(node)):
        return None
    weight = node.operand("1", "weight")
    if weight and weight.facts.shape and (node.op, dim) == ("linear", len(shape) - 1):
        return weight, 0
    if (
        weight
        and weight.facts.shape
        and node.op in CONVOLUTIONS
        and dim == len(shape) - len(weight.facts.shape) + 1
    ):
        return weight, int("transpose" in node.op)
    if (node.op in RECURRENT and dim == len(shape) - 1) or (node.op == "pad_packed_sequence" and dim < 2):
        return None
    if (
        node.op in RESHAPES
        and node.inputs
        and None not in (old := node.inputs[0].facts.shape or (None,)) + shape
    ):
        # A dimension survives a reshape if as many elements come before it.
        kept = (
            at
            for at, size in enumerate(old)
            if size == shape[dim] and product(old[:at]) == product(shape[:dim])
        )
        return next(((node.inputs[0], at) for at in kept), None)
    sources = node.inputs[:1] if node.op in CONVOLUTIONS else _data_inputs(node)
    if node.op in CONVOLUTIONS and sources and sources[0].op == "pad":
        sources = [*sources, *sources[0].inputs[:1]]  # together they may keep the size
    # Dimensions keep their place counted from the end, or else from the start, or else only their size.
    for place_of in (lambda rank: rank - len(shape) + dim, lambda rank: dim, None):
        for source in sources:
            sizes = source.facts.shape or ()
            places = range(len(sizes)) if place_of is None else [place_of(len(sizes))]
            if place_of is None and node.op not in KEEPING_VALUES - SELECTING and len(sizes) == len(shape):
                continue
            for at in places:
                if 0 <= at < len(sizes) and sizes[at] == shape[dim]:
                    return source, at
    return None
