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
    for (at, given), (held, name) in product(enumerate(subject.tensors), _names(subject).items()):
        mask, leading = subject.tensors[held], given.shape[:2]
        if (
            at == held
            or given.dim() < 2
            or mask.device != given.device
            or not ("mask" in name or "pad" in name)
        ):
            continue
        if mask.shape[:1] + mask.shape[-1:] != leading or mask.numel() != leading.numel():
            continue
        mask, output = mask.reshape(leading), first_output(subject, partial(has_rows, leading[0]))
        if output is None or not _marks_ends(mask) or len(given[0].unique()) < FEWEST_KINDS:
            continue
        # With two inputs of one shape, only their padding says which one a mask is for.
        is_alone = (
            len(subject.tensors) == 2 or sum(item.shape[:2] == leading for item in subject.tensors) <= 2
        )
        filled = _constant_side(given, mask)
        value = _short_side(mask) if filled is None and is_alone else filled
        if value is None:
            continue
        # Unless it is clearly a padding token, attention that is given no mask may be meant to read it.
        node, is_clear = subject.inputs[held], filled is not None and not given.is_floating_point()
        # The longest row too, since a model may cut its inputs to that.
        rows = [int((mask == value).sum(1).argmin()), _most_padded(mask == value)]
        vary, can_blame = partial(_vary_padding, at, held, value), partial(_should_mask, node, is_clear)
        yield Experiment("padding", at, output, 0, rows, vary, can_blame, (("mask", node),))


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


def _vary_padding(at: int, held: int, value: int, tensors: Tensors) -> Variants | None:
    padding = tensors[held].reshape(tensors[at].shape[:2]) == value
    row = _most_padded(padding)
    if not 0 < padding[row].sum() <= padding.shape[1] - 2:
        return None
    chosen = (torch.arange(len(padding), device=padding.device) == row)[:, None]
    real = chosen & ~padding

    def watched(output: torch.Tensor) -> torch.Tensor:
        return output[real] if output.shape[:2] == real.shape else output[row]

    # If all padding is alike, attention to it alone is the same for every query, and nothing seems mixed.
    varied = split(tensors, at, real, chosen & padding, watched).other
    return split(varied, at, real, chosen & padding, watched)
