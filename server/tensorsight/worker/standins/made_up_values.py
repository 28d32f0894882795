"""Tells a failure of the program from one that made-up data or weights may have caused."""

from __future__ import annotations

import re
from collections.abc import Set

import torch

from tensorsight.core.endings import Inconclusive
from tensorsight.core.evidence import Failure, Node
from tensorsight.core.ops import Marker, family
from tensorsight.core.suspects import SIZE_INDEPENDENT, FreedGraph, OutOfRange
from tensorsight.worker.base.calls import tensors_in
from tensorsight.worker.base.compat import raw_torch
from tensorsight.worker.base.errors import Diagnosis, notes_of

_SIZED_BY_VALUES = family("nonzero argwhere masked_select unique unique_consecutive bincount nms")
_RANGE_CHECKS = re.compile(r"loss|entropy|one_hot|embedding")


def reconsider(
    error: BaseException,
    diagnosis: Diagnosis,
    sides: Set[int] = frozenset(),
    class_counts: Set[int] = frozenset(),
) -> Diagnosis | None:
    """`sides` of images and `class_counts` are the sizes that were guessed."""
    if diagnosis.failure and _may_come_from_values(diagnosis.failure, error, sides, class_counts):
        return Diagnosis(Inconclusive(diagnosis.ending, "stand-in"), diagnosis.stack)
    return None


def _may_come_from_values(
    failure: Failure, error: BaseException, sides: Set[int], class_counts: Set[int]
) -> bool:
    call = failure.call
    if call is None or isinstance(error, torch.linalg.LinAlgError):
        return True
    if failure.has(FreedGraph) or (failure.has(*SIZE_INDEPENDENT) and not failure.has(OutOfRange)):
        return False
    if _has_guessed_size(call, sides, class_counts):
        return True
    if not failure.has(OutOfRange):
        return any(map(_is_sized_by_values, call.since_batch()))
    # Labels and pixels have their real range, so a loss that rejects the range would reject the real data.
    attempt = notes_of(error).attempt
    with raw_torch():
        finite = attempt and all(tensor.isfinite().all() for tensor in tensors_in(attempt.call.args))
    return not (finite and _RANGE_CHECKS.search(call.op))


def _is_sized_by_values(node: Node) -> bool:
    is_masking = node.op == "getitem" and any(index.facts.dtype == "bool" for index in node.inputs[1:])
    return is_masking or node.op in _SIZED_BY_VALUES or (node.op == "where" and len(node.inputs) == 1)


def _has_guessed_size(call: Node, sides: Set[int], class_counts: Set[int]) -> bool:
    entering = [node for node in call.since_batch() if node.op == Marker.BATCH] or call.since_batch()
    sizes = {size for node in entering for size in (node.facts.shape or ())[1:]}
    widths = {size for node in call.inputs for size in node.facts.shape or ()}
    return bool(sizes & sides or widths & class_counts)
