"""Tells a failure of the program from one that a shortened loop or a stand-in may have caused."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

import torch

from tensorsight.core import endings
from tensorsight.core.error_texts import ErrorText
from tensorsight.core.evidence import Failure, Node
from tensorsight.core.ops import Marker, family
from tensorsight.core.suspects import (
    FreedGraph,
    InconsistentWrapper,
    NoCudaKernel,
    OutOfRange,
    WrongDevice,
    WrongDtype,
)
from tensorsight.worker.calls import tensors_in
from tensorsight.worker.compat import raw_torch
from tensorsight.worker.diagnosis.endings import Diagnosis
from tensorsight.worker.recorder import ATTEMPT, Recorder
from tensorsight.worker.standins import StandIns
from tensorsight.worker.standins.placeholders import Placeholder
from tensorsight.worker.watchers.loops import LoopWatcher

_JOINS = family("cat concat concatenate stack vstack hstack dstack column_stack pad_sequence")
_FROM_PYTHON = family("tensor as_tensor asarray from_numpy unseen new_tensor")
_SIZED_BY_VALUES = family("nonzero argwhere masked_select unique unique_consecutive bincount nms")
_NAMED_SLICE = re.compile(r"\[.*([A-Za-z_]\w*\s*:|:\s*[A-Za-z_])")
_RANGE_CHECKS = re.compile(r"loss|entropy|one_hot|embedding")


def reconsider(
    found: Diagnosis, error: BaseException, recorder: Recorder, loops: LoopWatcher, stand_ins: StandIns
) -> Diagnosis:
    ending = found.ending
    if isinstance(ending, endings.Completed):
        return found
    if other := _placeholder_in(error, ending, stand_ins.imports.missing):
        return Diagnosis(other, found.stack)
    if isinstance(error, NameError) and stand_ins.imports.starred:
        return Diagnosis(
            endings.Inconclusive(ending, "star import", ", ".join(stand_ins.imports.starred)), found.stack
        )
    if (
        found.failure
        and stand_ins.has_made_up_values
        and _may_come_from_values(found.failure, error, stand_ins)
    ):
        return Diagnosis(endings.Inconclusive(ending, "stand-in"), found.stack)
    if not loops.cuts or isinstance(ending, endings.NeedsGpu) or isinstance(error, ImportError):
        return found
    if (found.failure or found.overwrites) and not _may_come_from_cut(found, recorder, loops):
        return found
    return Diagnosis(endings.AfterShortenedLoop(ending, loops.seconds_saved), found.stack)


def _placeholder_in(
    error: BaseException, ending: endings.Ending, missing: Iterable[str]
) -> endings.Ending | None:
    attempt = getattr(error, ATTEMPT, None)
    arguments = [*attempt.call.args, *attempt.call.kwargs.values()] if attempt else []
    parts = (part for item in arguments for part in (item if type(item) in (list, tuple) else [item]))
    if found := [part for part in parts if isinstance(part, Placeholder)]:
        return endings.Inconclusive(ending, "placeholder", repr(found[0]))
    if ErrorText.MISSING_PACKAGE_USED.found_in(error):
        return endings.Inconclusive(ending, "missing package", ", ".join(missing))
    return (
        endings.Inconclusive(ending, "inert package")
        if ErrorText.INERT_PACKAGE_USED.found_in(error)
        else None
    )


def _is_about_kinds(failure: Failure) -> bool:
    return failure.has(WrongDevice, WrongDtype, NoCudaKernel, InconsistentWrapper)


def _may_come_from_values(failure: Failure, error: BaseException, stand_ins: StandIns) -> bool:
    call = failure.call
    if call is None or isinstance(error, torch.linalg.LinAlgError):
        return True
    if failure.has(FreedGraph) or (_is_about_kinds(failure) and not failure.has(OutOfRange)):
        return False
    if any(map(_is_sized_by_values, _history(call))) or _has_guessed_size(call, stand_ins):
        return True
    if not failure.has(OutOfRange):
        return False
    # Labels and pixels have their real range, so a loss that rejects the range would reject the real data.
    attempt = getattr(error, ATTEMPT, None)
    with raw_torch():
        finite = attempt and all(tensor.isfinite().all() for tensor in tensors_in(attempt.call.args))
    return not (finite and _RANGE_CHECKS.search(call.op))


def _is_sized_by_values(node: Node) -> bool:
    is_masking = node.op == "getitem" and any(index.facts.dtype == "bool" for index in node.inputs[1:])
    return is_masking or node.op in _SIZED_BY_VALUES or (node.op == "where" and len(node.inputs) == 1)


def _has_guessed_size(call: Node, stand_ins: StandIns) -> bool:
    entering = [node for node in _history(call) if node.op == Marker.BATCH] or _history(call)
    sizes = {size for node in entering for size in (node.facts.shape or ())[1:]}
    widths = {size for node in call.inputs for size in node.facts.shape or ()}
    return bool(sizes & stand_ins.guessed_sides or widths & stand_ins.guessed_class_counts)


def _may_come_from_cut(ending: Diagnosis, recorder: Recorder, loops: LoopWatcher) -> bool:
    failure = ending.failure
    if failure is None or failure.has(FreedGraph):
        return loops.has_cut_training
    call = failure.call
    if call is None or not call.inputs or failure.has(OutOfRange):
        return True
    history = list(_history(call))
    if _is_about_kinds(failure):
        # A list that stayed empty becomes a float tensor.
        return any(0 in (node.facts.shape or ()) for node in history)
    # A node that was there before the first cut has a shape that the whole run has too.
    old = set(recorder.graph.nodes[: loops.nodes_before_cuts])
    batches = [node for node in recorder.graph.nodes if node.op == Marker.BATCH]
    batch_sizes = {(node.option("size"),) for node in batches}
    fresh = (node for node in history if node not in old and (node.facts.shape or ())[:1] not in batch_sizes)
    if any(_is_collected(node, recorder) for node in fresh):
        return True
    has_passed = any(node.stack == call.stack and node.layer is call.layer for node in old)
    # An op that passed before the cut needs a reason to fail now, and a short last batch is one.
    short = {(node.option("size"),) for node in batches if node.option("size") != node.option("batch_size")}
    return has_passed and not any((node.facts.shape or ())[:1] in short for node in history)


def _is_collected(node: Node, recorder: Recorder) -> bool:
    """Whether its size may depend on how many rounds have run."""
    if node.op in _JOINS:
        places = [part.stack for part in node.inputs]
        grows = any(earlier.stack == node.stack for earlier in _history(node) if earlier is not node)
        return grows or (node.layer is None and (len(places) < 2 or len(set(places)) < len(places)))
    if node.op == "getitem" and node.layer is None and node.stack:
        place = node.stack[0]
        return bool(_NAMED_SLICE.search(recorder.code.sources[place.path].line(place.line)))
    return node.op in _FROM_PYTHON and node.facts.shape != ()


def _history(node: Node) -> Iterator[Node]:
    return node.ancestry(lambda earlier: earlier.op not in (Marker.BATCH, Marker.PARAMETER))
