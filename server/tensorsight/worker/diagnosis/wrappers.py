"""Finds operands of the user's own tensor classes whose sizes contradict each other."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

from tensorsight.core.source import Span
from tensorsight.core.suspects import InconsistentWrapper, Suspect
from tensorsight.worker.base.calls import Call
from tensorsight.worker.base.usercode import UserCode


def find_suspects(call: Call, code: UserCode) -> tuple[Suspect, ...]:
    operands = {**{str(at): value for at, value in enumerate(call.args)}, **call.kwargs}
    for role, value in operands.items():
        if type(value) is torch.Tensor or not hasattr(type(value), "__torch_function__"):
            continue
        try:
            size, sized_at = _answer(value.size, code)
            shape, shaped_at = _answer(lambda value=value: value.shape, code)  # type: ignore[misc]
        except Exception:
            continue
        if size != shape:
            places = tuple(dict.fromkeys(filter(None, (sized_at, shaped_at))))
            return (InconsistentWrapper(role, type(value).__name__, shape, size, places),)
    return ()


def _answer(ask: Callable[[], Any], code: UserCode) -> tuple[tuple[int, ...], Span | None]:
    """The sizes that it gives, and the line of the user's code that returned them, if one did."""
    returns: list[Span] = []

    def watch(frame: FrameType, event: str, _value: Any) -> None:
        if event == "return" and frame.f_code.co_filename in code.sources:
            returns.append(code.sources[frame.f_code.co_filename].line_span(frame.f_lineno))

    sys.setprofile(watch)
    try:
        answer = ask()
    finally:
        sys.setprofile(None)
    return tuple(map(int, answer)), returns[-1] if returns else None
