"""Does a position's output depend on the later inputs that it is trained to predict?"""

from __future__ import annotations

from functools import partial
from itertools import product

import torch

from tensorsight.core.evidence import Node
from tensorsight.core.experiments import (
    is_bidirectional,
)
from tensorsight.core.ops import family
from tensorsight.worker.following.experiments.questions.design import (
    ATTENTION,
    FEWEST_KINDS,
    Experiment,
    Tensors,
    Variants,
    first_output,
    split,
)
from tensorsight.worker.following.experiments.subjects import Subject

_FEWEST_PAIRS = 8
_OVER_TIME = ATTENTION | family("conv1d group_norm instance_norm")


def experiment(subject: Subject) -> Experiment | None:
    """A model must be causal if its target at each position is its input at the next one."""
    loss = subject.loss
    # The program may weigh the positions itself, as for a prompt that is read both ways.
    if loss is None or loss.node.option("reduction") == "none":
        return None
    for less, time, (at, given) in product((0, 1), (1, 0), enumerate(subject.tensors)):
        if not _is_next_step(given, loss.target, time, less):
            continue
        leading, before = tuple(given.shape[:2]), set(loss.node.ancestry())
        fits = partial(_has_positions, leading)
        output = first_output(subject, fits)
        if output is not None and (subject.outputs[output] in before):
            rows = list(range(min(leading[1 - time], 2)))
            vary, witness = partial(_vary_future, at, time), (("loss", loss.node),)
            return Experiment("future", at, output, 1 - time, rows, vary, _reads_positions, witness)
    return None


def _has_positions(leading: tuple[int, ...], shape: tuple[int | None, ...]) -> bool:
    return shape[:2] == leading or (len(shape) == 2 and shape[0] == leading[0] * leading[1])


def _reads_positions(node: Node) -> bool:
    # A convolution that is padded on both sides is causal once the right end is cut off.
    is_trimming = node.op == "getitem" and node.inputs[0].op == "conv1d"
    return node.op in _OVER_TIME or is_bidirectional(node) or is_trimming


def _is_next_step(given: torch.Tensor, target: torch.Tensor, time: int, less: int) -> bool:
    """The target has `less` positions than the input, and that of the first position counts."""
    if given.dim() < 2 or given.is_floating_point() != target.is_floating_point() or given.shape[time] < 3:
        return False
    shape, length = list(given.shape), given.shape[time]
    shape[time] -= less
    if target.numel() != torch.Size(shape).numel() or target.device != given.device:
        return False
    wanted, following = target.reshape(shape).narrow(time, 0, length - 1), given.narrow(time, 1, length - 1)
    counted = torch.ones_like(wanted, dtype=torch.bool) if wanted.is_floating_point() else wanted >= 0
    values = wanted[counted]
    if len(values) < _FEWEST_PAIRS or not (
        counted.select(time, 0).all() and (values == following[counted]).all()
    ):
        return False
    return len(values.unique()) >= FEWEST_KINDS


def _vary_future(at: int, time: int, tensors: Tensors) -> Variants:
    given = tensors[at]
    first = torch.zeros(given.shape[:2], dtype=torch.bool, device=given.device)
    first.select(time, 0).fill_(True)
    return split(tensors, at, first, ~first, lambda output: output.reshape(*first.shape, -1)[first])
