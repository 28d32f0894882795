"""Does one sample's output depend on the others?"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch

from tensorsight.core.evidence import Node
from tensorsight.core.experiments import (
    FUSED_ATTENTION,
    SEQUENCE_LAYERS,
    SOFTMAXES,
    is_over_everything,
)
from tensorsight.core.ops import CASTS, MOVES, Marker
from tensorsight.worker.following.experiments.questions.design import (
    Experiment,
    Tensors,
    Variants,
    first_output,
    has_rows,
)
from tensorsight.worker.following.experiments.subjects import Subject

_ROWS = 3


def experiment(subject: Subject) -> Experiment | None:
    first, node = subject.tensors[0], subject.inputs[0]
    if first.dim() < 2 or (size := len(first)) < 2:
        return None
    output = first_output(subject, partial(has_rows, size))
    # With two axes of that size, either may be the samples.
    square = [at for at, item in enumerate(subject.tensors) if item.shape[:2] == (size, size)]
    if output is None or not all(_is_stacked(subject.inputs[at]) for at in square):
        return None
    can_blame: Callable[[Node], bool] = partial(_mixes_by_accident, size)
    if not _is_loaded(node, size):
        # The rows may be a sequence or a graph, unless each gets one result for all of the second axis.
        shape = subject.outputs[output].facts.shape or ()
        if len(shape) > 2 or first.shape[1] in (1, *shape):
            return None
        can_blame = partial(_runs_along, tuple(first.shape[:2]))
    rows = list(range(_ROWS if size > _ROWS else 2))
    return Experiment("samples", 0, output, 0, rows, _vary_samples, can_blame)


def _is_loaded(node: Node, size: int) -> bool:
    def keeps_rows(at: Node) -> bool:
        return (at.facts.shape or ())[:1] == (size,) and at.op != Marker.BATCH

    batches = (at for at in node.ancestry(keeps_rows) if at.op == Marker.BATCH)
    return any(at.option("size") == size and (at.facts.shape or ())[:1] == (size,) for at in batches)


def _is_stacked(node: Node) -> bool:
    while node.op in CASTS | MOVES and node.inputs:
        node = node.inputs[0]
    return node.op == Marker.BATCH and [(at.op, at.option("1")) for at in node.inputs] == [("stack", 0)]


def _mixes_by_accident(size: int, node: Node) -> bool:
    """A mean over `dim=0`, batch norm and a product of all pairs mix samples on purpose."""
    shape, before = node.facts.shape or (), node.inputs[0].facts.shape or () if node.inputs else ()
    if node.op in ("view", "reshape"):
        # Groups of samples, as for a minibatch deviation, have no axis of the batch's size.
        return shape[:1] != before[:1] and size in shape[:2]
    if node.op in SOFTMAXES | {"normalize"}:
        # One score for each sample is a ranking, or a weight of the samples.
        return size in shape and any(length != 1 for length in shape[1:])
    return node.op in SEQUENCE_LAYERS | FUSED_ATTENTION or is_over_everything(node)


def _runs_along(leading: tuple[int, ...], node: Node) -> bool:
    shape = node.inputs[0].facts.shape or () if node.op in SEQUENCE_LAYERS else ()
    return len(shape) == 3 and shape[:2] == leading


def _vary_samples(tensors: Tensors) -> Variants:
    """The last sample is watched, since it comes after the others if they are read as a sequence."""
    size = len(tensors[0])

    def ordered(rows: list[int]) -> Tensors:
        return [item[rows] if item.shape[:1] == (size,) else item for item in tensors]

    own, other = ordered([*range(size - 1), size - 2]), ordered([size - 1] * size)
    return Variants(tensors, own, other, partial(_last_row, size))


def _last_row(size: int, output: torch.Tensor) -> torch.Tensor:
    if len(output) != size:
        raise ValueError("its rows are not the samples")
    return output[-1]
