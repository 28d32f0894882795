"""Searches for inputs that a module accepts: best first, by how far each attempt gets."""

from __future__ import annotations

import heapq
import inspect
import math
import re
import time
from collections.abc import Callable, Iterator
from itertools import count, islice, permutations

import torch

from tensorsight.core.error_texts import ErrorText
from tensorsight.worker.targets.synthesis import source_hints
from tensorsight.worker.targets.synthesis.attempts import TOO_COSTLY, Progress, Result
from tensorsight.worker.targets.synthesis.call_text import CallText
from tensorsight.worker.targets.synthesis.proposals import BATCH, Input, Proposer

# Of processor time, so that a busy machine finds the same call.
_SECONDS = 4
_MOST_ATTEMPTS = 400
_MOST_RESIZES = 20
_MOST_OPTIONAL = 6
_LARGEST_INPUT = 2**22
_SMALL_SIDES = (4, 8, 16)
_OMITTED = Input("text")
Inputs = tuple[Input, ...]


def search(
    callee: str, proposer: Proposer, literals: dict[str, str], attempt: Callable[[CallText], Result]
) -> Result:
    """`literals` are values that are settled, by name."""
    source = source_hints.source_of(proposer.forward)
    required, optional = _parameters(proposer.forward, literals)
    parameters = required + optional
    members = [("", []) if item in optional else _members(source, item.name) for item in parameters]
    # Each member of an object or a dict is searched for like an input of its own.
    parts = [
        part
        for parameter, (_, names) in zip(parameters, members, strict=True)
        for part in [inspect.Parameter(name, parameter.kind) for name in names] or [parameter]
    ]
    options = [
        [Input("text", literal=literals[part.name])]
        if part.name in literals
        else [_OMITTED] * (part in optional) + proposer.for_parameter(part, at == 0)
        for at, part in enumerate(parts)
    ]

    def call_with(inputs: Inputs) -> CallText:
        texts, given = iter(item.text for item in inputs), []
        for parameter, (holder, names) in zip(parameters, members, strict=True):
            text = (
                f"{holder}({', '.join(f'{name}={next(texts)}' for name in names)})" if names else next(texts)
            )
            if parameter.kind is parameter.VAR_POSITIONAL and text.startswith("["):
                text = text[1:-1]
            is_named = parameter.kind is parameter.KEYWORD_ONLY or parameter in optional
            given += [f"{parameter.name}={text}" if is_named else text] * bool(text)
        return CallText(callee, ", ".join(given))

    order, deadline = count(), time.thread_time() + _SECONDS
    queue: list[tuple[Progress, int, int, Inputs]] = [((), 0, 0, tuple(own[0] for own in options))]
    seen, errors, best = set[Inputs](), set[tuple[Progress, str]](), None
    while queue and len(seen) < _MOST_ATTEMPTS and (best is None or time.thread_time() < deadline):
        inputs = heapq.heappop(queue)[-1]
        if inputs in seen:
            continue
        seen.add(inputs)
        result = attempt(call_with(inputs))
        if result.error == TOO_COSTLY:
            smaller = (
                attempt(call_with(_shrunk(inputs, side)))
                for side in _SMALL_SIDES
                if _shrunk(inputs, side) != inputs
            )
            return next((other for other in smaller if other.error is None), result)
        if result.error is None:
            return result
        assert result.error
        is_further = best is None or result.progress > best.progress
        # Where two inputs are wrong for one op, putting one right changes only the error.
        kind = result.progress, ErrorText.NUMBER.without(result.error)
        is_new = kind not in errors
        errors.add(kind)
        # A resize of a resize that got nowhere would only wander.
        may_resize = is_new or _is_proposed(inputs, options)
        resizes = islice(dict.fromkeys(_resizes(inputs, result.error)), _MOST_RESIZES) if may_resize else ()
        changes = _changes(inputs, options) if is_new else ()
        behind = tuple(-step for step in result.progress)
        for rank, candidate in (
            *((at + 30 * (not is_further), item) for at, item in enumerate(changes)),
            *((2 + at + 20 * (not is_further), item) for at, item in enumerate(resizes)),
        ):
            heapq.heappush(queue, (behind, rank, next(order), candidate))
        best = result if is_further else best
    assert best
    return best


def _parameters(
    forward: Callable[..., object], literals: dict[str, str]
) -> tuple[list[inspect.Parameter], list[inspect.Parameter]]:
    """Those that must be given, and those that may turn out to be needed."""
    parameters = list(inspect.signature(forward).parameters.values())
    required = [
        item for item in parameters if item.default is item.empty and item.kind is not item.VAR_KEYWORD
    ]
    named = [item for item in required if item.kind is not item.VAR_POSITIONAL]
    # Where all are optional, the first is still the input.
    required = named or required or [item for item in parameters[:1] if item.default is None]
    others = [item for item in parameters if item not in required and item.default is not item.empty]
    unset = [item for item in others if item.default is None][:_MOST_OPTIONAL]
    return required, [item for item in others if item.name in literals or item in unset]


def _members(source: str, name: str) -> tuple[str, list[str]]:
    """What a parameter is, if it is read as an object or a dict, and the names of its members."""
    is_replaced = re.search(rf"(?m)^\s*(\w+, )*{name}(, \w+)* = |\b{name}: [\w.]*Tensor", source)
    attributes, keys = source_hints.members_read(source, name) if source and not is_replaced else ([], [])
    own = [
        item
        for item in attributes
        if not hasattr(torch.Tensor, item) and not hasattr(list, item) and not hasattr(dict, item)
    ]
    return ("types.SimpleNamespace", own) if own else ("dict", [key for key in keys if key.isidentifier()])


def _shrunk(inputs: Inputs, side: int) -> Inputs:
    """With no map or clip longer than this along any side."""
    return tuple(
        item._replace(shape=(*item.shape[:2], *(min(size, side) for size in item.shape[2:])))
        if len(item.shape) > 3
        else item
        for item in inputs
    )


def _is_proposed(inputs: Inputs, options: list[list[Input]]) -> bool:
    return all(item in own for item, own in zip(inputs, options, strict=True))


def _changes(inputs: Inputs, options: list[list[Input]]) -> Iterator[Inputs]:
    """Another proposal for one input, or for all the tensors at once, the likeliest of each first."""
    for rank in range(max(map(len, options), default=0)):
        for at, own in enumerate(options):
            if rank < len(own):
                yield (*inputs[:at], own[rank], *inputs[at + 1 :])
                if inputs[at].kind != "text":
                    yield tuple(own[rank] if item == inputs[at] else item for item in inputs)
        # One input is often the like of another.
        for (at, item), (_, other) in permutations(enumerate(inputs), 2) if rank == 1 else ():
            if item.shape and other.shape:
                yield (*inputs[:at], item._replace(shape=other.shape), *inputs[at + 1 :])


def _resizes(inputs: Inputs, error: str) -> Iterator[Inputs]:
    """An error names a size that it got and one that it wanted. Try each way that an input may set one."""
    named = (int(found[0]) for found in ErrorText.NUMBER.findall(error))
    numbers = list(dict.fromkeys(number for number in named if 0 < number < 2**24))[:6]
    pairs = list(permutations(numbers, 2))
    for way in (_equal, _channels, _shared, _area, _sides, _offset):
        for got, wanted in pairs:
            for item in dict.fromkeys(inputs):
                for shape in way(item.shape, got, wanted, len(inputs)):
                    if min(shape) > 0 and math.prod(shape) <= _LARGEST_INPUT and shape != item.shape:
                        changed = item._replace(shape=shape)
                        yield tuple(changed if other == item else other for other in inputs)
                        for at in (at for at, other in enumerate(inputs) if other == item):
                            yield (*inputs[:at], changed, *inputs[at + 1 :])


Shapes = Iterator[tuple[int, ...]]


def _equal(shape: tuple[int, ...], got: int, wanted: int, _count: int) -> Shapes:
    if got in shape[1:] and got != BATCH and wanted not in shape:
        yield (shape[0], *(wanted if size == got else size for size in shape[1:]))


def _channels(shape: tuple[int, ...], got: int, wanted: int, _count: int) -> Shapes:
    """Only one of the axes that have the size."""
    for dim in dict.fromkeys((1, len(shape) - 1)) if len(shape) > 1 else ():
        if shape[dim] == got != BATCH and wanted != BATCH:
            yield (*shape[:dim], wanted, *shape[dim + 1 :])


def _sides(shape: tuple[int, ...], got: int, wanted: int, _count: int) -> Shapes:
    """A map that is scaled on its way to where it has to fit."""
    if len(shape) > 2 and min(got, wanted) > BATCH and all(side * wanted % got == 0 for side in shape[2:]):
        yield (*shape[:2], *(side * wanted // got for side in shape[2:]))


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
