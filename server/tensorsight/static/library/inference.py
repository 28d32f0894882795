"""Infers an op's results from the table, and when it is certain to fail, what would fix it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from tensorsight.core import suspects
from tensorsight.core.facts import TensorFacts
from tensorsight.core.ops import BROADCASTING, LOSSES
from tensorsight.core.shapes import other_orders, other_ranks, product
from tensorsight.core.suspects import Suspect
from tensorsight.static.library.dtypes import device_of
from tensorsight.static.library.shapes import with_size
from tensorsight.static.library.signature import Layout, Misfit, OpCall, Open, Several, closed

_Change = (
    suspects.WrongDevice | suspects.WrongDtype | suspects.WrongSize | suspects.WrongRank | suspects.WrongAxes
)


def infer(call: OpCall) -> tuple[list[TensorFacts], Several | None]:
    """The facts of each output, without its gradient state. Raises Misfit."""
    device, dtype, shape = device_of(call), call.op.dtype(call), call.op.shape(call)
    if not isinstance(shape, Several):
        return [facts_with(shape, dtype, device)], None
    dtypes = [dtype, "int64"] if call.op.indices else [dtype] * len(shape.shapes)
    return [facts_with(each, kind, device) for each, kind in zip(shape.shapes, dtypes, strict=True)], shape


def facts_with(shape: Layout, dtype: str | None, device: str | None) -> TensorFacts:
    if isinstance(shape, Open):
        known = any(size is not None for size in shape.tail)
        return TensorFacts(shape.tail if known else None, dtype, device, None, known)
    return TensorFacts(shape, dtype, device)


def find_suspects(call: OpCall) -> tuple[Suspect, ...]:
    """As the worker's replay does: change one thing, and ask the table again."""
    tensors = dict(_tensors(call.values))
    devices = [
        suspects.WrongDevice(role, other.device)
        for role in tensors
        for other in tensors.values()
        if other.device
    ]
    if not _passes(call, {}, device_of):
        return _passing(call, tensors, devices, device_of)
    swapped = {"0": call.values.get("1"), "1": call.values.get("0")}
    if call.name in LOSSES and {"0", "1"} <= tensors.keys() and _passes(call, swapped, infer):
        return (suspects.Swapped("0"),)
    if not _passes(call, {}, call.op.dtype):
        dtypes = dict.fromkeys([*(facts.dtype for facts in tensors.values()), "float32", "int64", "bool"])
        changes = [suspects.WrongDtype(role, dtype) for role in tensors for dtype in dtypes if dtype]
        return _passing(call, tensors, changes, call.op.dtype)
    return (*_passing(call, tensors, _reshapes(call, tensors), call.op.shape), *_options(call))


def _tensors(values: dict[str, Any]) -> Iterator[tuple[str, TensorFacts]]:
    for role, value in values.items():
        if type(value) is TensorFacts:
            yield role, value
        elif type(value) is list:
            yield from ((f"{role}.{at}", item) for at, item in enumerate(value) if type(item) is TensorFacts)


def _reshapes(call: OpCall, tensors: dict[str, TensorFacts]) -> Iterator[_Change]:
    numbers = [value for value in call.values.values() if type(value) is int]
    sizes = dict.fromkeys([*(size for facts in tensors.values() for size in facts.shape or ()), *numbers])
    for role, facts in tensors.items():
        if (shape := closed(facts)) is not None:
            yield from (suspects.WrongRank(role, other) for other in other_ranks(shape))
            # An unknown size would fit anywhere.
            orders = (
                order
                for order in other_orders(shape)
                if all(shape[at] or at == n for n, at in enumerate(order))
            )
            yield from (suspects.WrongAxes(role, order) for order in orders)
        for dim, size in enumerate(facts.shape or ()):
            wanted = (other for other in sizes if other and size and other > (call.name in BROADCASTING))
            yield from (suspects.WrongSize(role, dim, other) for other in wanted if other != size)


def _options(call: OpCall) -> Iterator[Suspect]:
    total, sizes = product(closed(call.first) or (None,)), call.sizes(1) or ()
    for at, size in enumerate(sizes if call.name in ("view", "reshape") else ()):
        tail = product((call.first.shape or ())[1:]) if -1 in sizes else None
        rest = product(sizes[:at] + sizes[at + 1 :])
        wanted = tail or (total // rest if total and rest and rest > 0 else None)
        role = f"1.{at}" if type(call.values.get("1")) is list else str(at + 1)
        if wanted and size != -1 and "1" in call.values and _passes(call, {role: wanted}, call.op.shape):
            yield suspects.WrongOption(role, wanted)


def _passing(
    call: OpCall, tensors: dict[str, TensorFacts], changes: Iterable[_Change], rule: Any
) -> tuple[Suspect, ...]:
    found = []
    for suspect in dict.fromkeys(changes):
        facts, group = tensors[suspect.role], suspect.role.partition(".")[0]
        new = _changed(facts, suspect)
        twins = [
            role for role, other in tensors.items() if other == facts and role.partition(".")[0] == group
        ]
        if any(_passes(call, dict.fromkeys(roles, new), rule) for roles in ([suspect.role], twins)):
            found.append(suspect)
    return tuple(found)


def _changed(facts: TensorFacts, suspect: _Change) -> TensorFacts:
    shape = facts.shape or ()
    match suspect:
        case suspects.WrongDevice():
            return facts._replace(device=suspect.device)
        case suspects.WrongDtype():
            return facts._replace(dtype=suspect.dtype)
        case suspects.WrongSize():
            return facts._replace(shape=with_size(shape, suspect.dim, suspect.size))
        case suspects.WrongRank():
            return facts._replace(shape=suspect.shape)
        case suspects.WrongAxes():
            return facts._replace(shape=tuple(shape[at] for at in suspect.order))


def _passes(call: OpCall, changes: dict[str, Any], rule: Any) -> bool:
    values = dict(call.values)
    for role, value in changes.items():
        name, _, position = role.partition(".")
        if position:
            value = [value if at == int(position) else item for at, item in enumerate(values[name])]
        values[name] = value
    changed = replace(call, values=values)
    try:
        result = rule(changed)
    except (Misfit, IndexError):  # the table takes a weight to have its layer's rank
        return False
    if rule is call.op.shape and call.name in BROADCASTING:
        return any(type(facts) is TensorFacts and facts.shape == result for facts in changed.operands)
    return True
