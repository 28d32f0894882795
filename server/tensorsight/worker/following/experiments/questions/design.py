"""What an experiment is: it splits the inputs into an own part and another, and watches some outputs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch

from tensorsight.core.evidence import Node
from tensorsight.core.experiments import (
    FUSED_ATTENTION,
    Question,
)
from tensorsight.core.facts import FLOAT_DTYPES
from tensorsight.worker.following.experiments.subjects import Subject

Tensors = list[torch.Tensor]
ATTENTION = FUSED_ATTENTION | {"softmax"}
# An input with fewer different values shows nothing.
FEWEST_KINDS = 4


class Variants(NamedTuple):
    """`watched` picks from the output what `other` must leave as `plain` has it."""

    plain: Tensors
    own: Tensors
    other: Tensors
    watched: Callable[[torch.Tensor], torch.Tensor]


@dataclass(frozen=True)
class Experiment:
    """`vary` gets the inputs, less the samples that are not among the `rows` along `axis`, or all of them.

    `can_blame` says whether a leak at an op is a fault, and not a design. `witness` shows that none is meant.
    """

    question: Question
    input: int
    output: int
    axis: int
    rows: list[int]
    vary: Callable[[Tensors], Variants | None]
    can_blame: Callable[[Node], bool]
    witness: tuple[tuple[str, Node], ...] = ()


def split(
    tensors: Tensors,
    at: int,
    own: torch.Tensor,
    other: torch.Tensor,
    watched: Callable[[torch.Tensor], torch.Tensor],
) -> Variants:
    given = tensors[at]
    places = torch.arange(given.numel(), device=given.device).reshape(given.shape)
    if given.is_floating_point():
        changed = given + ((places.sin() + 1.5) * given.abs().mean()).to(given.dtype)
    else:
        # Ids that it has are valid. The lowest and the highest are the likeliest to mean padding.
        ids = given.unique()[1:-1]
        first, second = ids[places % len(ids)], ids[(places + 1) % len(ids)]
        changed = torch.where(given == first, second, first)

    def with_change(where: torch.Tensor) -> Tensors:
        where = where.reshape(*where.shape, *[1] * (given.dim() - 2))
        return [*tensors[:at], torch.where(where, changed, given), *tensors[at + 1 :]]

    return Variants(tensors, with_change(own), with_change(other), watched)


def first_output(subject: Subject, fits: Callable[[tuple[int | None, ...]], bool]) -> int | None:
    floats = (at for at, node in enumerate(subject.outputs) if node.facts.dtype in FLOAT_DTYPES)
    return next((at for at in floats if fits(subject.outputs[at].facts.shape or ())), None)


def has_rows(size: int, shape: tuple[int | None, ...]) -> bool:
    return shape[:1] == (size,)
