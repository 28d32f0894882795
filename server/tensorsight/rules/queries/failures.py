"""Sorts failures by the property that is to blame, and finds their suspects."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Literal, TypeVar

from tensorsight.core.evidence import Failure, Node
from tensorsight.core.ops import CLASS_LOSSES, CONVERSIONS, INDEXING, LOSSES, MOVES, Marker
from tensorsight.core.source import Span
from tensorsight.core.suspects import (
    NotContiguous,
    OutOfRange,
    Suspect,
    Swapped,
    WrongAxes,
    WrongDevice,
    WrongDtype,
    WrongOption,
    WrongRank,
    WrongSize,
)
from tensorsight.rules.context import Context
from tensorsight.rules.queries.provenance import producer

Kind = Literal["device", "values", "order", "dtype", "shape", "other"]

_Kind = TypeVar("_Kind", bound=Suspect)


def kind_of(failure: Failure) -> Kind:
    op = failure.call.op if failure.call else ""
    if failure.has(WrongDevice):
        return "device"
    if op in CONVERSIONS:
        return "other"
    # A NaN is outside every range, and has a rule of its own.
    if any(isinstance(item, OutOfRange) and math.isnan(item.lowest) for item in failure.suspects):
        return "other"
    if failure.has(OutOfRange) and (op in INDEXING or op == "binary_cross_entropy"):
        return "values"
    # `x @ w` with its operands exchanged may pass by accident; a loss's cannot.
    if (
        failure.has(Swapped)
        and (op in INDEXING or op.endswith("_loss"))
        and not _is_prediction_first(failure)
    ):
        return "order"
    if failure.has(WrongDtype):
        return "dtype"
    return "shape" if failure.has(NotContiguous, WrongRank, WrongAxes, WrongSize, WrongOption) else "other"


def _is_prediction_first(failure: Failure) -> bool:
    if failure.call is None or failure.call.op not in LOSSES or len(failure.call.inputs) < 2:
        return False
    first, second = (node.facts for node in failure.call.inputs[:2])
    has_classes = (
        failure.call.op in CLASS_LOSSES and second.rank is not None and (first.rank or 0) > second.rank
    )
    return has_classes or bool(first.requires_grad and not second.requires_grad)


def failures_of(context: Context, kind: Kind) -> Iterator[tuple[Failure, Node]]:
    for failure in context.evidence.failures:
        if failure.call and kind_of(failure) == kind:
            yield failure, failure.call


def suspects(failure: Failure, kind: type[_Kind]) -> Iterator[tuple[_Kind, Node]]:
    """The suspects of one kind, each with its tensor."""
    for suspect in failure.suspects:
        if isinstance(suspect, kind) and failure.call and (operand := failure.call.operand(suspect.role)):
            yield suspect, operand


def symptom(failure: Failure) -> Span | None:
    return failure.stack[0] if failure.stack else None


def stray_operand(failure: Failure) -> tuple[Node, Node] | None:
    """In a mixture of devices: the operand that is out of place, and one that is where it belongs."""
    operands = [node for node in (failure.call.inputs if failure.call else ()) if node.facts.device]
    on_gpu = [node for node in operands if node.facts.device != "cpu"]
    if kind_of(failure) != "device" or not on_gpu:
        return None
    home = next((node for node in on_gpu if node.op == Marker.PARAMETER), on_gpu[0])
    others = [node for node in operands if node.facts.device != home.facts.device]
    # A 0-dim tensor on the CPU is mostly allowed.
    return (min(others, key=lambda node: node.facts.shape == ()), home) if others else None


def weights_in_use(context: Context) -> Iterator[tuple[Node, Node, Failure | None]]:
    """Each trainable parameter that an op used, with that op, and the failure if it was on another device."""
    for failure, call in failures_of(context, "device"):
        if (found := stray_operand(failure)) and (weight := producer(found[0])).op == Marker.PARAMETER:
            yield weight, call, failure
    seen = set()
    for node in context.evidence.nodes:
        for weight in (
            node.inputs if node.layer and node.grad_enabled and node.facts.requires_grad is not False else ()
        ):
            if weight.op != Marker.PARAMETER and weight.op in MOVES and weight.inputs:
                weight = weight.inputs[0]
            if (
                weight.op == Marker.PARAMETER
                and weight.facts.requires_grad is not False
                and weight.parameter_id not in seen
            ):
                seen.add(weight.parameter_id)
                yield weight, node, None
