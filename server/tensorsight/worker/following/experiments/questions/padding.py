"""Does a model that is given a padding mask still read the padding?"""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import product

import torch

from tensorsight.core.evidence import Node
from tensorsight.core.experiments import (
    is_given,
)
from tensorsight.core.ops import CONVOLUTIONS, RECURRENT, family
from tensorsight.worker.following.experiments.questions.design import (
    ATTENTION,
    FEWEST_KINDS,
    Experiment,
    Tensors,
    Variants,
    first_output,
    has_rows,
    split,
)
from tensorsight.worker.following.experiments.subjects import Subject

_SMEARING = (CONVOLUTIONS | RECURRENT) | family("roll flip unfold cumsum interpolate stft")


def experiments(subject: Subject) -> Iterator[Experiment]:
    masks = [at for at, name in _names(subject).items() if "mask" in name or "pad" in name]
    for (at, given), held in product(enumerate(subject.tensors), masks):
        mask = subject.tensors[held]
        if at in masks or given.dim() < 2 or mask.dim() < 2 or mask.device != given.device:
            continue
        # A padding mask has the samples first, also for an input that has time first.
        sizes = (mask.shape[0], mask.shape[-1])
        if mask.numel() == sizes[0] * sizes[1] and given.shape[:2] in (sizes, sizes[::-1]):
            if found := _experiment(subject, at, held, axis=int(given.shape[:2] != sizes)):
                yield found


def _experiment(subject: Subject, at: int, held: int, axis: int) -> Experiment | None:
    given = subject.tensors[at].transpose(0, axis)
    mask = subject.tensors[held].reshape(given.shape[:2])
    output = first_output(subject, lambda shape: has_rows(len(given), shape[axis:]))
    if output is None or not _marks_ends(mask) or len(given[:2].unique()) < FEWEST_KINDS:
        return None
    # With two inputs of one shape, only their padding says which one a mask is for.
    is_alone = sum(item.shape[:2] == subject.tensors[at].shape[:2] for item in subject.tensors) <= 2 - axis
    filled = _constant_side(given, mask)
    value = _short_side(mask) if filled is None and is_alone else filled
    if value is None:
        return None
    # Unless it is clearly a padding token, attention that is given no mask may be meant to read it.
    node, is_clear = subject.inputs[held], filled is not None and not given.is_floating_point()
    # The longest row too, since a model may cut its inputs to that. Along two axes, nothing is cut.
    rows = range(len(given)) if axis else [int((mask == value).sum(1).argmin()), _most_padded(mask == value)]
    vary, can_blame = partial(_vary_padding, at, held, value, axis), partial(_should_mask, node, is_clear)
    return Experiment("padding", at, output, axis, list(rows), vary, can_blame, (("mask", node),))


def _should_mask(mask: Node, is_clear: bool, node: Node) -> bool:
    if node.op not in ATTENTION or not (is_clear or is_given(node, mask)):
        return False
    # These smear the padding into its neighbours, which no mask undoes, and which most models accept.
    return not any(earlier.op in _SMEARING or "pool" in earlier.op for earlier in node.since_batch())


def _names(subject: Subject) -> dict[int, str]:
    """What the model calls each tensor."""
    call, named = subject.call, dict(subject.call.kwargs)
    if len(subject.tensors) < 2:
        return {}
    with suppress(TypeError, ValueError):
        named |= inspect.signature(subject.module.forward).bind_partial(*call.args).arguments
    for value in call.args:
        named |= value if isinstance(value, dict) else {}
    places = {id(tensor): at for at, tensor in enumerate(subject.tensors)}
    return {places[id(value)]: str(name).lower() for name, value in named.items() if id(value) in places}


def _marks_ends(mask: torch.Tensor) -> bool:
    """Whether each row has zeros and ones, and changes from one to the other at most once."""
    ones = mask == 1
    return bool((ones | (mask == 0)).all() and (ones[:, 1:] != ones[:, :-1]).sum(1).max() == 1)


def _constant_side(given: torch.Tensor, mask: torch.Tensor) -> int | None:
    """Which of 0 and 1 marks the positions at which the input is always the same."""
    sides = {value: given[mask == value] for value in (0, 1)}
    return next(
        (value for value, items in sides.items() if len(items) > 1 and (items == items[0]).all()), None
    )


def _short_side(mask: torch.Tensor) -> int | None:
    """Which of 0 and 1 begins no row, and is missing from the longest."""
    first = int(mask[0, 0])
    return 1 - first if (mask[:, 0] == first).all() and (mask[:, -1] == first).any() else None


def _most_padded(padding: torch.Tensor) -> int:
    """Of the rows with two positions to attend to."""
    counts = padding.sum(1)
    return int(counts.masked_fill(counts > padding.shape[1] - 2, 0).argmax())


def _vary_padding(at: int, held: int, value: int, axis: int, tensors: Tensors) -> Variants | None:
    padding = tensors[held].reshape(tensors[at].transpose(0, axis).shape[:2]) == value
    row = _most_padded(padding)
    if not 0 < padding[row].sum() <= padding.shape[1] - 2:
        return None
    chosen = (torch.arange(len(padding), device=padding.device) == row)[:, None]
    real = chosen & ~padding

    def watched(output: torch.Tensor) -> torch.Tensor:
        rows = output.transpose(0, axis)
        return rows[real] if rows.shape[:2] == real.shape else rows[row]

    own, other = real.transpose(0, axis), (chosen & padding).transpose(0, axis)
    # If all padding is alike, attention to it alone is the same for every query, and nothing seems mixed.
    varied = split(tensors, at, own, other, watched).other
    return split(varied, at, own, other, watched)
