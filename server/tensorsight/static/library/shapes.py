"""The shapes that are plain from the source. Anything subtler is left to a trace."""

from __future__ import annotations

from itertools import zip_longest
from typing import Any

from tensorsight.core.facts import Shape, TensorFacts
from tensorsight.core.shapes import product
from tensorsight.static.domain.values import INT, UNKNOWN, size_or_none
from tensorsight.static.library.signature import (
    Layout,
    Many,
    Misfit,
    OpCall,
    Open,
    Several,
    closed,
    layout_of,
)


def agree(first: int | None, second: int | None) -> int | None:
    if first is not None and second is not None and first != second:
        raise Misfit
    return second if first is None else first


def axis(shape: Shape | None, dim: Any, extra: int = 0) -> int | None:
    """A dimension's index from the start, if it is known and exists."""
    if shape is None or type(dim) is not int:
        return None
    rank = len(shape) + extra
    if rank and not -rank <= dim < rank:
        raise Misfit
    return dim % rank if rank else None


def with_size(shape: Shape, at: int, *sizes: int | None) -> Shape:
    return (*shape[:at], *sizes, *shape[at + 1 :])


def unknown(_call: OpCall) -> Layout:
    return None


def same(call: OpCall) -> Layout:
    return layout_of(call.first)


def filled(call: OpCall) -> Layout:
    """`x.normal_()` keeps its shape, but `torch.normal` is another op."""
    return same(call) if call.in_place else None


def same_rank(call: OpCall) -> Layout:
    shape = closed(call.first)
    return None if shape is None else (None,) * len(shape)


def like_other(call: OpCall) -> Layout:
    return layout_of(call.facts("other"))


def like_index(call: OpCall) -> Layout:
    return layout_of(call.facts("index"))


def broadcast_all(operands: list[TensorFacts]) -> Layout:
    is_open = any(closed(facts) is None for facts in operands)
    tail: list[int | None] = []
    columns = [[*reversed(facts.shape or ())] for facts in operands]
    for at, sizes in enumerate(zip_longest(*columns, fillvalue=1)):
        known = {size for size in sizes if size not in (None, 1)}
        if len(known) > 1:
            raise Misfit
        hidden = any(closed(facts) is None and at >= len(facts.shape or ()) for facts in operands)
        tail.insert(0, known.pop() if known else None if None in sizes or hidden else 1)
    return Open(tuple(tail)) if is_open else tuple(tail)


def broadcast(call: OpCall) -> Layout:
    shape = broadcast_all([facts for facts in call.operands if type(facts) is TensorFacts])
    return same(call) if call.in_place else shape


def created(call: OpCall) -> Layout:
    return call.sizes(int(call.name.startswith("new_")))


def sized(call: OpCall) -> Layout:
    size = call.get("size")
    return tuple(map(size_or_none, size)) if type(size) is list else None


def random_integers(call: OpCall) -> Layout:
    size = next((value for value in call.values.values() if type(value) is list), None)
    return None if size is None else tuple(map(size_or_none, size))


def counted(call: OpCall) -> Layout:
    bounds = [value for role, value in call.values.items() if role.isdigit()]
    named = {"start", "end", "step"} & call.values.keys()
    if (
        named
        or call.partial
        or not bounds
        or not all(type(bound) is int for bound in bounds)
        or 0 in bounds[2:]
    ):
        return (None,)
    return (len(range(*bounds[:3])),)


def vector(call: OpCall) -> Layout:
    return (size_or_none(call.get("steps")),)


def square(call: OpCall) -> Layout:
    return size_or_none(call.get("n")), size_or_none(call.get("m", call.get("n")))


def reshaped(call: OpCall) -> Layout:
    sizes, shape = call.sizes(1), closed(call.first)
    if sizes is None:
        return None
    total, given = None if shape is None else product(shape), product(size for size in sizes if size != -1)
    if total is not None and given and (total % given if -1 in sizes else total != given):
        raise Misfit
    rest = total // given if total is not None and given else None
    return tuple(rest if size == -1 else size for size in sizes)


def expanded(call: OpCall) -> Layout:
    sizes = call.sizes(1)
    if sizes is None:
        return None
    own = (*(None,) * len(sizes), *(call.first.shape or ()))[-len(sizes) :] if sizes else ()
    return tuple(old if size == -1 else size for size, old in zip(sizes, own, strict=True))


def repeated(call: OpCall) -> Layout:
    counts, shape = call.sizes(1), closed(call.first)
    if counts is None or shape is None or len(counts) < len(shape):
        return counts and (None,) * len(counts)
    return tuple(
        product(pair) for pair in zip(counts, (1,) * (len(counts) - len(shape)) + shape, strict=True)
    )


def flattened(call: OpCall) -> Layout:
    shape, start, end = closed(call.first), call.get("start_dim", 0), call.get("end_dim", -1)
    first, last = axis(shape, start), axis(shape, end)
    if shape is None or first is None or last is None:
        return (
            (None,) * (start + 1)
            if type(start) is int and start >= 0 and end == -1 and shape is None
            else None
        )
    return (*shape[:first], product(shape[first : last + 1]), *shape[last + 1 :])


def unsqueezed(call: OpCall) -> Layout:
    shape, dim = closed(call.first), call.get("dim")
    if shape is None:
        return Open((*(call.first.shape or ()), 1)) if dim == -1 else None
    at = axis(shape, dim, extra=1)
    return None if at is None else (*shape[:at], 1, *shape[at:])


def squeezed(call: OpCall) -> Layout:
    shape, dim = closed(call.first), call.get("dim")
    if shape is None:
        tail = call.first.shape
        return Open(tail[:-1]) if dim == -1 and tail and tail[-1] == 1 else None
    if dim is None:
        return None if None in shape else tuple(size for size in shape if size != 1)
    at = axis(shape, dim)
    if at is None or shape[at] is None:
        return None
    return with_size(shape, at) if shape[at] == 1 else shape


def transposed(call: OpCall) -> Layout:
    shape = closed(call.first)
    first, second = axis(shape, call.get("dim0")), axis(shape, call.get("dim1"))
    if shape is None or first is None or second is None:
        return same_rank(call)
    return with_size(with_size(shape, first, shape[second]), second, shape[first])


def reversed_axes(call: OpCall) -> Layout:
    shape = closed(call.first)
    return None if shape is None else shape[::-1]


def permuted(call: OpCall) -> Layout:
    order, shape = call.sizes(1), closed(call.first)
    if order is None or shape is None:
        return order and (None,) * len(order)
    agree(len(order), len(shape))
    return tuple(None if (at := axis(shape, dim)) is None else shape[at] for dim in order)


def reduced(call: OpCall) -> Layout:
    shape = closed(call.first)
    dims, keep = (
        call.get("dim", call.values.get("axis")),
        call.get("keepdim", call.values.get("keepdims", False)),
    )
    if dims is None and keep is False:
        return ()
    if shape is None:
        return Open((*(call.first.shape or (0,))[:-1], 1)) if dims == -1 and keep is True else None
    axes = [axis(shape, dim) for dim in (dims if type(dims) is list else [dims])]
    if None in axes or not axes or type(keep) is not bool:
        return None
    return tuple(1 if at in axes else size for at, size in enumerate(shape) if keep or at not in axes)


def extreme(call: OpCall) -> Layout | Several:
    """`max` is a reduction, a reduction with positions, or a comparison, by its second argument."""
    dim = call.get("dim")
    if type(dim) is TensorFacts:
        return broadcast_all([call.first, dim])
    return () if dim is None else Several([reduced(call)] * 2)


def ranked(call: OpCall) -> Several:
    shape = closed(call.first)
    at = axis(shape, call.get("dim", -1))
    if "k" not in call.op.parameters:
        return Several([same(call)] * 2)
    return Several(
        [None if shape is None or at is None else with_size(shape, at, size_or_none(call.get("k")))] * 2
    )


def pieces(call: OpCall) -> Several:
    shape, dim, count = closed(call.first), call.get("dim", 0), call.get("count")
    at = axis(shape, dim)
    if shape is None or at is None:
        return Several([None], counted=False)
    size = shape[at]
    if call.name == "unbind":
        return Several([with_size(shape, at)], counted=False)
    if type(count) is list:
        return Several([with_size(shape, at, size_or_none(part)) for part in count])
    if size and type(count) is int and count > 0 and size % count == 0:
        return Several(
            [with_size(shape, at, size // count if call.name == "chunk" else count)], counted=False
        )
    return Several([with_size(shape, at, None)], counted=False)


def joined(call: OpCall) -> Layout:
    tensors, dim = call.get("tensors"), call.get("dim", call.values.get("axis", 0))
    shapes = [closed(facts) for facts in call.operands if type(facts) is TensorFacts]
    stacking = call.name == "stack"
    # `cat` passes over an empty vector, whatever the others' rank.
    known = [shape for shape in shapes if shape is not None and (stacking or len(shape) != 1 or shape[0])]
    if not known or (at := axis(known[0], dim, extra=stacking)) is None:
        return None
    common = list(known[0])
    for shape in known:
        agree(len(shape), len(common))
        common = [old if n == at and not stacking else agree(old, shape[n]) for n, old in enumerate(common)]
    if stacking:
        return (*common[:at], len(tensors) if type(tensors) is list else None, *common[at:])
    lengths = [shape[at] for shape in known]
    exact = type(tensors) is list and len(known) == len(tensors) and None not in lengths
    return with_size(tuple(common), at, sum(size or 0 for size in lengths) if exact else None)


def selected(call: OpCall) -> Layout:
    shape, index = closed(call.first), closed(call.facts("index"))
    at = axis(shape, call.get("dim"))
    return None if shape is None or at is None else with_size(shape, at, index[0] if index else None)


def multiplied(call: OpCall) -> Layout:
    left, right = closed(call.first), closed(call.facts("other"))
    if not left or not right:
        return None
    agree(left[-1], right[-2 if len(right) > 1 else 0])
    batch = broadcast_all([TensorFacts(left[:-2]), TensorFacts(right[:-2])]) or ()
    return (*batch, *left[-2:-1], *right[1:][-1:])


def indexed(call: OpCall) -> Layout:
    """Slices, integers, None and `...`, with at most one tensor among slices."""
    shape, given = closed(call.first), call.get("indices")
    items = given if type(given) is list else [given]
    if shape is None or any(item is UNKNOWN or type(item) in (Many, list, bool, str) for item in items):
        return None
    tensors = [item for item in items if type(item) is TensorFacts]
    widths = [item.rank if type(item) is TensorFacts and item.dtype == "bool" else 1 for item in items]
    is_single = [type(item) is int or item is INT for item in items]
    if (
        None in widths
        or len(tensors) > 1
        or (tensors and (any(is_single) or tensors[0].dtype in (None, "uint8")))
    ):
        return None
    consumed = sum(
        width or 0 for item, width in zip(items, widths, strict=True) if item not in (None, Ellipsis)
    )
    if consumed > len(shape):
        raise Misfit
    result: list[int | None] = []
    at = 0
    for item, width, single in zip(items, widths, is_single, strict=True):
        if item is None:
            result.append(1)
            continue
        if item is Ellipsis:
            width = len(shape) - consumed
            result += shape[at : at + width]
        elif type(item) is slice:
            result.append(_sliced(shape[at], item))
        elif (
            type(item) is TensorFacts
            and (positions := (None,) if item.dtype == "bool" else closed(item)) is not None
        ):
            result += positions
        elif not single:
            return None
        at += width or 0
    return (*result, *shape[at:])


def _sliced(size: int | None, part: slice) -> int | None:
    if size is None or INT in (part.start, part.stop, part.step) or part.step == 0:
        return None
    return len(range(size)[part])
