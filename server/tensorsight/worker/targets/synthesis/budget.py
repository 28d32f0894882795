"""Ends an attempt that costs so much that a smaller model should be looked for first."""

from __future__ import annotations

import math
import signal
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from tensorsight.core.ops import CONVOLUTIONS, QUERIES
from tensorsight.worker.base.calls import Call, name_of

_TICK_SECONDS = 0.1
_WEIGHTED = CONVOLUTIONS | {"linear"}
_PRODUCTS_PER_ELEMENT = 512


class Costly(BaseException):
    """No `except Exception` of the program's may catch it."""


class Counter(TorchFunctionMode):
    """Counts the ops that run, and bounds the elements that they compute."""

    def __init__(self, most_elements: float, deadline: float) -> None:
        super().__init__()
        self._deadline = deadline
        self.count, self.has_written, self._room = 0, False, most_elements

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if name_of(func) not in QUERIES:
            self.count += 1
            self.has_written = self.has_written or Call(func, args, kwargs or {}).writes_in_place()
            self._room -= _cost(func, args, result) if isinstance(result, torch.Tensor) else 0
            if self._room < 0 or time.monotonic() > self._deadline:
                raise Costly
        return result


def _cost(func: Any, args: Any, result: torch.Tensor) -> int:
    """An element of a wide layer's result counts several times."""
    weight = args[1] if name_of(func) in _WEIGHTED and args[1:] else None
    fan_in = math.prod(weight.shape[1:]) if isinstance(weight, torch.Tensor) else 0
    return int(result.numel() * (1 + fan_in // _PRODUCTS_PER_ELEMENT))


@contextmanager
def processor_time(seconds: float) -> Iterator[None]:
    """Bounds the evaluation of one expression, which may run no op at all. Windows has no such timer."""
    if sys.platform == "win32":
        yield
        return
    own_depth = _module_depth(sys._getframe()) + 1

    def tick(_number: int, frame: FrameType | None) -> None:
        nonlocal seconds
        # An import or a global's definition runs once, so it must not be left half done.
        if frame and _module_depth(frame) == own_depth:
            seconds -= _TICK_SECONDS
            if seconds < 0:
                raise Costly

    before = signal.signal(signal.SIGPROF, tick)
    signal.setitimer(signal.ITIMER_PROF, _TICK_SECONDS, _TICK_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)


def _module_depth(frame: FrameType) -> int:
    return sum(outer.f_code.co_name == "<module>" for outer, _ in traceback.walk_stack(frame))
