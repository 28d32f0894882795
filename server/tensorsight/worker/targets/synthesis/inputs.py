"""Searches for inputs that a module accepts: best first, by how far each attempt gets."""

from __future__ import annotations

import heapq
import inspect
import math
import re
import time
from collections.abc import Callable, Iterator
from itertools import count, permutations
from typing import Any, NamedTuple

import torch
from torch import nn

from tensorsight.core.error_texts import ErrorText
from tensorsight.worker.targets.synthesis import source_hints
from tensorsight.worker.targets.synthesis.proposals import BATCH, Input, Proposer

TOO_COSTLY = "it computes too much"
_MOST_ATTEMPTS = 250
_MOST_RESIZES = 12
_LARGEST_INPUT = 2**22
Inputs = tuple[Input, ...]


class Result(NamedTuple):
    """`progress` counts the ops that ran. `error` is None if the module ran to its end."""

    text: str
    progress: int
    error: str | None


def search(
    module: nn.Module, sizes: dict[str, Any], attempt: Callable[[str], Result], deadline: float
) -> Result:
    parameters, source = _required(module), source_hints.source_of(module.forward)
    members = [_members(source, parameter.name) for parameter in parameters]
    # Each member of an object or a dict is searched for like an input of its own.
    parts = [
        part
        for parameter, (_, names) in zip(parameters, members, strict=True)
        for part in [inspect.Parameter(name, parameter.kind) for name in names] or [parameter]
    ]
    proposer = Proposer(module, sizes)
    options = [proposer.for_parameter(part, at == 0) for at, part in enumerate(parts)]

    def text_of(inputs: Inputs) -> str:
        texts, given = iter(item.text for item in inputs), []
        for parameter, (holder, names) in zip(parameters, members, strict=True):
            text = (
                f"{holder}({', '.join(f'{name}={next(texts)}' for name in names)})" if names else next(texts)
            )
            given.append(f"{parameter.name}={text}" if parameter.kind is parameter.KEYWORD_ONLY else text)
        return ", ".join(given)

    order, start = count(), tuple(own[0] for own in options)
    queue: list[tuple[int, int, int, Inputs]] = [(0, 0, 0, start)]
    seen, best = set[Inputs](), None
    while queue and len(seen) < _MOST_ATTEMPTS and (best is None or time.monotonic() < deadline):
        inputs = heapq.heappop(queue)[-1]
        if inputs in seen:
            continue
        seen.add(inputs)
        result = attempt(text_of(inputs))
        if result.error in (None, TOO_COSTLY):
            return result
        assert result.error
        is_further = best is None or result.progress > best.progress
        # A resize of a resize that got nowhere would only wander.
        resizes = (
            list(_resizes(inputs, result.error))[:_MOST_RESIZES]
            if is_further or _is_proposed(inputs, options)
            else []
        )
        changes = list(_changes(inputs, options)) if is_further else []
        for rank, candidate in (
            *enumerate(changes),
            *((2 + at + 20 * (not is_further), item) for at, item in enumerate(resizes)),
        ):
            heapq.heappush(queue, (-result.progress, rank, next(order), candidate))
        best = result if is_further else best
    assert best
    return best


def _required(module: nn.Module) -> list[inspect.Parameter]:
    parameters = list(inspect.signature(module.forward).parameters.values())
    required = [
        item for item in parameters if item.default is item.empty and item.kind is not item.VAR_KEYWORD
    ]
    named = [item for item in required if item.kind is not item.VAR_POSITIONAL]
    # Where all are optional, the first is still the input.
    return named or required or [item for item in parameters[:1] if item.default is None]


def _members(source: str, name: str) -> tuple[str, list[str]]:
    """What a parameter is, if it is read as an object or a dict, and the names of its members."""
    is_replaced = re.search(rf"\b{name}(, \w+)* = |\b{name}: .*Tensor", source)
    attributes, keys = source_hints.members_read(source, name) if source and not is_replaced else ([], [])
    own = [
        item
        for item in attributes
        if not hasattr(torch.Tensor, item) and not hasattr(list, item) and not hasattr(dict, item)
    ]
    return ("types.SimpleNamespace", own) if own else ("dict", [key for key in keys if key.isidentifier()])


def _is_proposed(inputs: Inputs, options: list[list[Input]]) -> bool:
    return all(item in own for item, own in zip(inputs, options, strict=True))


def _changes(inputs: Inputs, options: list[list[Input]]) -> Iterator[Inputs]:
    """Another proposal for one input, or for all the tensors at once, the likeliest of each first."""
    for rank in range(max(map(len, options), default=0)):
        for at, own in enumerate(options):
            if rank < len(own):
                yield (*inputs[:at], own[rank], *inputs[at + 1 :])
                yield tuple(own[rank] if item == inputs[at] else item for item in inputs)


def _resizes(inputs: Inputs, error: str) -> Iterator[Inputs]:
    """An error names a size that it got and one that it wanted. Try each way that an input may set one."""
    named = (int(found[0]) for found in ErrorText.NUMBER.findall(error))
    numbers = list(dict.fromkeys(number for number in named if 0 < number < 2**24))[:6]
    pairs = list(permutations(numbers, 2))
    for way in (_equal, _shared, _area, _offset):
        for got, wanted in pairs:
            for item in dict.fromkeys(inputs):
                for shape in way(item.shape, got, wanted, len(inputs)):
                    if min(shape) > 0 and math.prod(shape) <= _LARGEST_INPUT and shape != item.shape:
                        changed, at = item._replace(shape=shape), inputs.index(item)
                        yield tuple(changed if other == item else other for other in inputs)
                        if inputs.count(item) > 1:
                            yield (*inputs[:at], changed, *inputs[at + 1 :])


Shapes = Iterator[tuple[int, ...]]


def _equal(shape: tuple[int, ...], got: int, wanted: int, _count: int) -> Shapes:
    if got in shape[1:] and got != BATCH and wanted not in shape:
        yield (shape[0], *(wanted if size == got else size for size in shape[1:]))


def _shared(shape: tuple[int, ...], got: int, wanted: int, inputs: int) -> Shapes:
    """Inputs that are joined each give a part of the size."""
    for dim in {1, len(shape) - 1} if inputs > 1 and len(shape) > 1 else ():
        if shape[dim] * inputs == got and wanted % inputs == 0:
            yield (*shape[:dim], wanted // inputs, *shape[dim + 1 :])


def _area(shape: tuple[int, ...], got: int, wanted: int, _count: int) -> Shapes:
    """A flattened image grows with the square of its side."""
    side = shape[-1] * math.sqrt(wanted / got) if len(shape) == 4 and min(got, wanted) > 8 else 0.5
    if side.is_integer():
        yield (*shape[:2], int(side), int(side))


def _offset(shape: tuple[int, ...], got: int, wanted: int, _count: int) -> Shapes:
    """A size is an input's plus something else, such as a label's embedding or a class token."""
    for dim in dict.fromkeys((1, len(shape) - 1)) if len(shape) > 1 else ():
        if shape[dim] < got and min(got, wanted) > BATCH:
            yield (*shape[:dim], shape[dim] + wanted - got, *shape[dim + 1 :])
