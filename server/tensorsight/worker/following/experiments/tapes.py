"""Keeps the result of each op of one call, and finds where three such calls stop keeping inputs apart."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode

from tensorsight.core.evidence import Layer, Stack
from tensorsight.core.ops import QUERIES
from tensorsight.worker.base.calls import name_of, tensors_in
from tensorsight.worker.base.compat import raw_torch
from tensorsight.worker.recording.numerics.reading import is_readable
from tensorsight.worker.recording.recorder import Recorder

_MOST_ELEMENTS = 2**24


class Step(NamedTuple):
    """`sources` are the positions of the steps that made its operands."""

    op: str
    stack: Stack
    layer: Layer | None
    sources: tuple[int, ...]
    value: torch.Tensor | None


class Tape(TorchFunctionMode):
    """Only what is computed from the inputs is on it. `end` is the position of the output."""

    def __init__(self, recorder: Recorder, inputs: list[torch.Tensor]) -> None:
        super().__init__()
        self._recorder, self._elements = recorder, 0
        # The tensors are kept so that their ids are never reused.
        self._made: dict[int, tuple[int, torch.Tensor]] = {}
        self.steps: list[Step] = []
        self.end = -1
        with raw_torch():
            for tensor in inputs:
                self._add(Step("input", (), None, (), None), tensor)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, op = func(*args, **(kwargs or {})), name_of(func)
        given = () if op in QUERIES else tensors_in((args, kwargs))
        if sources := tuple(self._made[id(item)][0] for item in given if id(item) in self._made):
            recorder = self._recorder
            step = Step(op, recorder.code.stack(sys._getframe(1)), recorder.layers[-1], sources, None)
            with raw_torch():
                for tensor in tensors_in(args[0] if op == "setitem" else result):
                    self._add(step, tensor)
        return result

    def end_at(self, output: torch.Tensor) -> None:
        self.end = self._made[id(output)][0]
        self._made.clear()

    def _add(self, step: Step, tensor: torch.Tensor) -> None:
        self._made[id(tensor)] = len(self.steps), tensor
        self._elements += tensor.numel()
        if self._elements > _MOST_ELEMENTS:
            raise MemoryError("the tape is full")
        self.steps.append(step._replace(value=tensor.clone() if is_readable(tensor) else None))


class Reach(NamedTuple):
    """The elements of a step's `value` that moved with the `own` inputs, and with the `other` ones."""

    op: str
    value: torch.Tensor
    own: torch.Tensor
    other: torch.Tensor


def first_to_mix(
    plain: Tape,
    own: Tape,
    other: Tape,
    is_mixed: Callable[[Reach], bool],
    noise: float,
    through: frozenset[str],
) -> Step | None:
    """The earliest op that the output's mixing goes back to, and whose own operands are not mixed.

    The search also goes `through` these ops where their results are mixed only in part.
    """
    tapes = plain, own, other
    if len({(tape.end, *(step.op for step in tape.steps)) for tape in tapes}) > 1:
        return None  # the values chose another path

    @cache
    def verdict(at: int) -> bool | None:
        values: list[Any] = [tape.steps[at].value for tape in tapes]
        if any(value is None for value in values) or len({value.shape for value in values}) > 1:
            return None
        first, *changed = (value.double() for value in values)
        moved = (~torch.isclose(item, first, noise, noise / 1000, equal_nan=True) for item in changed)
        return is_mixed(Reach(plain.steps[at].op, first, *moved))

    pending, firsts = [plain.end] if verdict(plain.end) else [], []
    for at in pending:
        sources = plain.steps[at].sources
        followed = (
            item for item in dict.fromkeys(sources) if verdict(item) or plain.steps[item].op in through
        )
        pending += [source for source in followed if source not in pending]
        if verdict(at) and all(verdict(source) is False for source in sources):
            firsts.append(at)
    return plain.steps[min(firsts)] if firsts else None
