"""Checks index values before an op runs.

On a GPU, a bad one is a device-side assert: it names no value, may surface at a later line, and
leaves the GPU unusable for the rest of the process.
"""

from __future__ import annotations

from collections.abc import Iterator
from numbers import Number
from typing import Any, NamedTuple

import torch

from tensorsight.core.ops import CLASS_LOSSES, INDEXING, family
from tensorsight.core.suspects import OutOfRange
from tensorsight.worker.base.calls import Call
from tensorsight.worker.base.compat import raw_torch, without_dispatch_modes
from tensorsight.worker.base.errors import notes_of
from tensorsight.worker.hollow import is_hollow

CHECKED = INDEXING | family("binary_cross_entropy multinomial bernoulli")
_ALONG_DIM = family(
    "gather scatter scatter_add scatter_reduce index_select index_add index_copy index_reduce"
)
_BY_SUBSCRIPT = family("getitem setitem index_put")
_INDEX_DTYPES = (torch.int64, torch.int32)
_LONGEST_TUPLE = 32


class _Bound(NamedTuple):
    """The values in a role must lie from `lowest` to `highest`, which dimension `dim` of an operand sets."""

    role: str
    values: torch.Tensor
    lowest: float
    highest: float
    dim: int | None = None


def check(op: str, call: Call) -> None:
    """Raise what the CPU raises for a value out of range, with the value and the bound attached."""
    try:
        with raw_torch():
            suspect = next(filter(None, map(_violation, _bounds(op, call))), None)
    except (AttributeError, IndexError, OverflowError, RuntimeError, TypeError, ValueError):
        return  # the call has another fault, which torch will name
    if suspect is None:
        return
    if "generator" in call.kwargs:  # it is on the GPU too
        call = call.changed({"generator": None})
    with torch.no_grad():
        tensors = call.tensors()
        if (
            len({tensor.device for tensor in tensors.values() if tensor.dim()}) > 1
            and op not in _BY_SUBSCRIPT
        ):
            return
        try:
            copies = {role: tensor.detach().to("cpu", copy=True) for role, tensor in tensors.items()}
            with without_dispatch_modes():  # an op on hollow tensors would not look at its indices
                call.changed(copies).run()
        except (IndexError, RuntimeError) as error:
            if suspect.role in tensors and _is_only_fault(call, tensors, suspect):
                notes_of(error).suspects = (suspect,)
            raise


def _is_only_fault(call: Call, tensors: dict[str, torch.Tensor], suspect: OutOfRange) -> bool:
    """With a wrong layout, values are out of range as a matter of course."""
    copies = {role: tensor.detach().to("cpu", copy=True) for role, tensor in tensors.items()}
    try:
        call.changed(copies | {suspect.role: torch.zeros_like(copies[suspect.role])}).run()
    except IndexError:
        return True  # another index is out of range too
    except (RuntimeError, ValueError):
        return False
    return True


def _violation(bound: _Bound) -> OutOfRange | None:
    if not bound.values.numel() or bound.values.is_meta or is_hollow(bound.values):
        return None
    low, high = (value.item() for value in torch.aminmax(bound.values.detach()))
    if bound.lowest <= low and high <= bound.highest:
        return None
    return OutOfRange(bound.role, low, high, bound.highest, bound.dim, len(bound.values.detach().unique()))


def _bounds(op: str, call: Call) -> Iterator[_Bound]:
    def given(position: int, *names: str, default: Any = None) -> tuple[str, Any]:
        if position < len(call.args):
            return str(position), call.args[position]
        return next(((name, call.kwargs[name]) for name in names if name in call.kwargs), ("", default))

    role, first = given(0, "input", "tensor")
    if op == "binary_cross_entropy":
        yield from (_Bound(*operand, 0.0, 1.0) for operand in ((role, first), given(1, "target")))
    elif op == "bernoulli" and not call.writes_in_place():
        yield _Bound(role, first, 0.0, 1.0)
    elif op == "multinomial":
        yield _Bound(role, first, 0.0, torch.finfo(first.dtype).max)
        yield _Bound(role, (first > 0).any(-1).long(), 1, 1)
    elif op in ("embedding", "embedding_bag") and first.dtype in _INDEX_DTYPES:
        yield _Bound(role, first, 0, len(given(1, "weight")[1]) - 1, 0)
    elif op == "one_hot":
        classes = given(1, "num_classes", default=-1)[1]
        yield _Bound(role, first, 0, classes - 1 if classes > 0 else float("inf"))
    elif op in CLASS_LOSSES:
        role, target = given(1, "target")
        if not target.is_floating_point() and not is_hollow(target):
            dim, ignored = int(first.dim() > 1), given(4, "ignore_index", default=-100)[1]
            yield _Bound(role, target[target != ignored], 0, first.shape[dim] - 1, dim)
    elif op in _BY_SUBSCRIPT:
        yield from _subscripts(first, *given(1, "indices"))
    elif op == "take":
        yield _Bound(*given(1, "index"), -first.numel(), first.numel() - 1)
    elif op in _ALONG_DIM or op in ("index_fill", "take_along_dim"):
        swapped = op == "take_along_dim"
        dim, index = given(1 + swapped, "dim")[1] % first.dim(), given(2 - swapped, "index", "indices")
        if index[1].dtype in _INDEX_DTYPES:
            yield _Bound(*index, 0 if op in _ALONG_DIM else -first.shape[dim], first.shape[dim] - 1, dim)


def _subscripts(tensor: torch.Tensor, role: str, index: Any) -> Iterator[_Bound]:
    # torch reads a short list that holds more than numbers as a tuple.
    is_tuple = isinstance(index, tuple) or (
        isinstance(index, list) and len(index) < _LONGEST_TUPLE and not all(map(_is_number, index))
    )
    parts = list(map(_as_index, index if is_tuple else (index,)))
    widths = [_width(part) for part in parts]
    dim = 0
    for at, part in enumerate(parts):
        if torch.is_tensor(part) and part.dtype in _INDEX_DTYPES:
            size = tensor.shape[dim]
            yield _Bound(f"{role}.{at}" if is_tuple else role, part, -size, size - 1, dim)
        dim += tensor.dim() - sum(widths) if part is Ellipsis else widths[at]


def _is_number(item: Any) -> bool:
    return isinstance(item, Number)


def _as_index(part: Any) -> Any:
    """torch sends a list, a range or a NumPy array to the GPU as a tensor, unchecked."""
    if isinstance(part, torch.Tensor) or not (
        isinstance(part, list | tuple | range) or getattr(part, "shape", None)
    ):
        return part
    values = torch.tensor(part, device="cpu")
    return values if values.dtype in (torch.bool, torch.uint8) else values.long()


def _width(part: Any) -> int:
    """How many dimensions one part of a subscript takes."""
    if torch.is_tensor(part) and part.dtype in (torch.bool, torch.uint8):
        return int(part.dim())
    return int(part is not None and part is not Ellipsis and type(part) is not bool)
