"""Looks past what was done alike to both operands, such as flattening them, to where their sizes part."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from tensorsight.core.evidence import Failure, Node
from tensorsight.core.ops import RESHAPES
from tensorsight.core.suspects import WrongSize
from tensorsight.rules.context import Context
from tensorsight.rules.fixes.sizes import resize_fixes
from tensorsight.rules.queries.failures import suspects
from tensorsight.rules.queries.places import is_in_module
from tensorsight.rules.queries.provenance import size_path
from tensorsight.rules.queries.sizes import size_origin
from tensorsight.rules.rule import Fault
from tensorsight.rules.shapes.shape_mismatch.reasons import Explanation, Reason
from tensorsight.rules.wording import note, op_title, shape_text


class _Axis(NamedTuple):
    tensor: Node
    dim: int

    @property
    def size(self) -> int:
        return (self.tensor.facts.shape or ())[self.dim] or 0


def by_common_steps(
    context: Context, failure: Failure, call: Node, suspect: WrongSize, operand: Node
) -> Iterator[Explanation]:
    start = own = _Axis(operand, suspect.dim)
    others = (
        _Axis(node, item.dim)
        for item, node in suspects(failure, WrongSize)
        if node is not operand and item.size == own.size
    )
    other = next(others, None)
    while other and (earlier := _step_back(own, other)):
        own, other = earlier
    origin = size_origin(context, *own)
    # Outside the model lies the data, which the model has to follow.
    if other is None or own == start or origin.span is None or not _is_in_model(context, origin.node):
        return
    shapes = [shape_text(side.tensor.facts.shape) for side in (own, other)]
    clash = f"{op_title(call)} gets {start.size} and needs {suspect.size}"
    message = f"this gives {shapes[0]} where the other side has {shapes[1]}, so {clash}"
    fixes = list(resize_fixes(context, origin, other.size))
    related = [note(size_origin(context, *other).stack, f"the size {other.size} comes from here")]
    fault = Fault(origin.span, message, f"{own.size} from here", related, fixes)
    yield Explanation(Reason.BEFORE_COMMON_STEPS, fault, weaker=not origin.hops)


def _is_in_model(context: Context, node: Node) -> bool:
    return node.layer is not None or any(is_in_module(context, context.site(span)) for span in node.stack)


def _step_back(*sides: _Axis) -> tuple[_Axis, _Axis] | None:
    """Through two merges that differ in one factor, or two slices that drop as much."""
    made = [_Axis(*size_path(*side)[-1]) for side in sides]
    if all(item.tensor.op in RESHAPES for item in made):
        first, second = map(_factors, made)
        pairs = [pair for pair in zip(first, second, strict=False) if pair[0].size != pair[1].size]
        return pairs[0] if len(pairs) == 1 and len(first) == len(second) > 1 else None
    if all(
        item.tensor.op == "getitem" and item.tensor.inputs[0].facts.rank == item.tensor.facts.rank
        for item in made
    ):
        whole = [_Axis(item.tensor.inputs[0], item.dim) for item in made]
        if whole[0].size - made[0].size == whole[1].size - made[1].size:
            return whole[0], whole[1]
    return None


def _factors(merged: _Axis) -> list[_Axis]:
    source = merged.tensor.inputs[0]
    axes = [_Axis(source, dim) for dim in range(merged.dim, source.facts.rank or 0)]
    runs = (axes[:count] for count in range(2, len(axes) + 1))
    return next((run for run in runs if math.prod(axis.size for axis in run) == merged.size), [])
