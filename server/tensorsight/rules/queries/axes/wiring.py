"""Writes any op as an einsum would: one label for the dimensions that are one axis."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import NamedTuple

from tensorsight.core.evidence import Node
from tensorsight.core.ops import CONVOLUTIONS, PERMUTES, RECURRENT, RESHAPES
from tensorsight.rules.queries.axes import families

# None stands for a dimension that is not followed.
Labels = tuple[Hashable, ...]
Operands = list[tuple[Node, Iterable[Hashable]]]
_Written = tuple[Operands, Iterable[Hashable]] | None


class Wiring(NamedTuple):
    """A label that `output` lacks is reduced, indexed or regrouped. Dimensions of size 1 have none."""

    inputs: tuple[tuple[Node, Labels], ...] = ()
    output: Labels = ()

    def holders(self, label: Hashable) -> Iterator[tuple[Node, int]]:
        """The operands that have this label, each with its dimension."""
        if label is not None:
            yield from ((node, labels.index(label)) for node, labels in self.inputs if label in labels)

    def place_of(self, label: Hashable) -> int | None:
        return self.output.index(label) if label is not None and label in self.output else None


def sizes_of(node: Node) -> tuple[int, ...] | None:
    """Its shape, if all of that is known and it has elements."""
    shape = node.facts.shape
    if shape is None or node.facts.open_rank or not all(shape):
        return None
    return tuple(filter(None, shape))


def wiring_of(node: Node) -> Wiring:
    """It is empty for an op that is not known, or whose shapes are not those that its arguments call for."""
    write, sizes = _WRITERS.get(node.op), sizes_of(node)
    if write is None or sizes is None or not node.inputs:
        return Wiring()
    # A cache begins as an empty tensor, which `cat` passes over.
    if sizes_of(node.inputs[0]) is None and node.op != "cat":
        return Wiring()
    if (written := write(node)) is None or len(output := tuple(written[1])) != len(sizes):
        return Wiring()
    wanted, inputs = dict(zip(output, sizes, strict=True)), []
    for operand, given in written[0]:
        labels, own = tuple(given), sizes_of(operand)
        if own is not None and len(own) == len(labels):
            fitting = zip(labels, own, strict=True)
            kept = (label if 1 < size == wanted.get(label, size) else None for label, size in fitting)
            inputs.append((operand, tuple(kept)))
    return Wiring(tuple(inputs), output)


def _rank(node: Node) -> int:
    return node.facts.rank or 0


def _from_end(node: Node) -> list[Hashable]:
    return [*range(-_rank(node), 0)]


def _dims(node: Node, rank: int, *roles: str, default: int | None = None) -> list[int]:
    """The dimensions that an argument names, or none if it is not plain."""
    given = node.option(*roles, default=default)
    dims = given if isinstance(given, tuple) else (given,)
    return [dim % rank for dim in dims] if rank and all(type(dim) is int for dim in dims) else []


def _elementwise(node: Node) -> _Written:
    return [(operand, _from_end(operand)) for operand in node.inputs], _from_end(node)


def _keeping_axes(node: Node) -> _Written:
    return [(node.inputs[0], _from_end(node.inputs[0]))], _from_end(node)


def _permute(node: Node) -> _Written:
    rank = _rank(node)
    order = list(range(rank))
    if node.op == "permute":
        order = [dim for at in range(rank) for dim in _dims(node, rank, str(at + 1), "dims")][:rank]
    elif node.op in ("t", "T"):
        order.reverse()
    elif node.op == "mT":
        order[-2:] = order[-2:][::-1]
    else:
        old = _dims(node, rank, "1", "dim0", "source", "axis0")
        new = _dims(node, rank, "2", "dim1", "destination", "axis1")
        if not old or len(old) != len(new):
            return None
        if node.op == "transpose":
            old, new = old + new, new + old
        order = [dim for dim in order if dim not in old]
        for place, dim in sorted(zip(new, old, strict=True)):
            order.insert(place, dim)
    return [(node.inputs[0], range(rank))], order


def _reshape(node: Node) -> _Written:
    """A dimension survives if it has the same size, and as many elements come before it."""
    old, new = (
        [(math.prod(sizes[:at]), size) for at, size in enumerate(sizes)]
        for sizes in (sizes_of(node.inputs[0]) or (), sizes_of(node) or ())
    )
    return [(node.inputs[0], old)], new


def _reduction(node: Node) -> _Written:
    if len(node.inputs) > 1:  # `torch.max(a, b)`
        return _elementwise(node)
    source, position = node.inputs[0], "2" if node.op in families.NORM_REDUCTIONS else "1"
    every = range(_rank(source))
    reduced = _dims(node, len(every), "dim", "axis", position) or every
    keeps_rank = _rank(node) == len(every)
    output = [None if dim in reduced else dim for dim in every if keeps_rank or dim not in reduced]
    return [(source, every)], output


def _selection(node: Node) -> _Written:
    every = range(_rank(node.inputs[0]))
    dims = _dims(node, len(every), "1", "dim", default=0)
    if node.op in ("select", "unbind"):
        return [(node.inputs[0], every)], [dim for dim in every if dim not in dims]
    return [(node.inputs[0], every)], [dim if dims and dim not in dims else None for dim in every]


def _joining(node: Node) -> _Written:
    every = range(_rank(node))
    if not (dims := _dims(node, len(every), "1", "dim", "axis", default=0)):
        return None
    labels = [dim for dim in every if node.op == "cat" or dim not in dims]
    return [(operand, labels) for operand in node.inputs], every


def _getitem(node: Node) -> _Written:
    source, index = node.inputs[0], node.option("1")
    if len(node.inputs) > 1:
        rows = node.operand("1")
        is_lookup = rows is not None and rows.facts.dtype not in ("bool", "uint8")
        return _lookup(node, source, node.inputs[1]) if is_lookup else None
    items = index if isinstance(index, tuple) else (index,)
    every = list(range(_rank(source)))
    unused, spare = every[::-1], len(every) - sum(item not in (None, "...") for item in items)
    output: list[Hashable] = []
    for item in items:
        if item is None:
            output.append(None)
        elif item == "..." and 0 <= spare <= len(unused):
            output += [unused.pop() for _ in range(spare)]
        elif unused and (type(item) is int or (isinstance(item, str) and ":" in item)):
            output += [unused.pop()][: type(item) is not int]
        else:
            return None
    return [(source, every)], [*output, *reversed(unused)]


def _lookup(node: Node, table: Node, index: Node) -> _Written:
    rows, columns = range(_rank(index)), _from_end(table)[1:]
    return [(index, rows), (table, [None, *columns])], [*rows, *columns]


def _embedding(node: Node) -> _Written:
    return _lookup(node, node.inputs[1], node.inputs[0]) if len(node.inputs) == 2 else None


def _linear(node: Node) -> _Written:
    leading = _from_end(node)[:-1]
    weights: Operands = [(weight, ("out", "in")) for weight in node.inputs[1:2]]
    return [(node.inputs[0], [*leading, "in"]), *weights], [*leading, "out"]


def _convolution(node: Node) -> _Written:
    if len(node.inputs) < 2:
        return None
    data, weight = node.inputs[:2]
    kernel = [None] * (_rank(weight) - 2)
    output, channels = _from_end(node), -len(kernel) - 1
    given = [None if label == channels else label for label in output]
    own = [None, channels] if "transpose" in node.op else [channels, None]
    return [(data, given), (weight, [*own, *kernel])], output


def _matmul(node: Node) -> _Written:
    if len(node.inputs) < 2:
        return None
    first, second = node.inputs[-2:]
    rows, columns = ["rows"][: _rank(first) > 1], ["columns"][: _rank(second) > 1]
    left, right = _from_end(first)[:-2], _from_end(second)[:-2]
    operands: Operands = [(first, [*left, *rows, "inner"]), (second, [*right, "inner", *columns])]
    return operands, [*max(left, right, key=len), *rows, *columns]


def _einsum(node: Node) -> _Written:
    given, arrow, result = str(node.option("0")).replace(" ", "").partition("->")
    terms = given.split(",")
    if len(terms) != len(node.inputs):
        return None
    if not arrow:
        result = "..." + "".join(sorted(item for item in given if item.isalpha() and given.count(item) == 1))

    def labels(term: str, tensor: Node) -> list[Hashable]:
        before, dots, after = term.partition("...")
        return [*before, *(range(len(before + after) - _rank(tensor), 0) if dots else ()), *after]

    operands: Operands = [(item, labels(term, item)) for term, item in zip(terms, node.inputs, strict=True)]
    return operands, labels(result, node)


def _attention(node: Node) -> _Written:
    """The result has a row for each query."""
    rows = _from_end(node)[:-1]
    if node.output:
        return None
    values = node.operand("2", "value") if node.op == "scaled_dot_product_attention" else None
    operands: Operands = [(values, [*rows[:-1], None, -1])] if values else []
    return [(node.inputs[0], [*rows, None]), *operands], _from_end(node)


def _recurrent(node: Node) -> _Written:
    if _rank(node.inputs[0]) != 3:
        return None
    given = ("batch", "time", None) if node.option("8") is True else ("time", "batch", None)
    return [(node.inputs[0], given)], (None, "batch", None) if node.output else given


_WRITERS: dict[str, Callable[[Node], _Written]] = {
    name: write
    for names, write in (
        (families.ELEMENTWISE | families.ELEMENTWISE_LOSSES, _elementwise),
        (families.KEEPING_AXES, _keeping_axes),
        (families.REDUCTIONS, _reduction),
        (families.PRODUCTS - {"einsum"}, _matmul),
        (PERMUTES, _permute),
        (RESHAPES, _reshape),
        (CONVOLUTIONS, _convolution),
        (RECURRENT, _recurrent),
        (("select", "unbind", "index_select", "gather"), _selection),
        (("cat", "stack"), _joining),
        (("scaled_dot_product_attention", "multi_head_attention_forward"), _attention),
        (("getitem",), _getitem),
        (("embedding",), _embedding),
        (("linear",), _linear),
        (("einsum",), _einsum),
    )
    for name in names
}
