"""Tells Tensorsight's own errors from the program's, and keeps them away from it."""

from __future__ import annotations

import os
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from types import GeneratorType, TracebackType
from typing import Any, NoReturn

import torch

from tensorsight.core.endings import InternalError
from tensorsight.worker.base import WORKER_FOLDER, log
from tensorsight.worker.base.errors import EndsTrace, entries_of, instruction_at, internal_error, is_raise

_OUR_FOLDER = os.path.join(os.path.dirname(WORKER_FOLDER), "")
# This code stands in for nothing, so even a call that fails here is none of the program's doing.
_BOOKKEEPING = tuple(
    os.path.join(WORKER_FOLDER, *part.split("/"))
    for part in (
        "recording/recorder.py",
        "recording/graph.py",
        "recording/probes.py",
        "recording/watchers/",
        "targets/synthesis/",
    )
)
_CALLS_AND_ITERATIONS = ("CALL", "PRECALL", "FOR_ITER", "GET_ITER", "GET_YIELD", "SEND", "YIELD", "IMPORT")
_FORWARDS_ARGUMENTS = "CALL_FUNCTION_EX"
# These strike whichever code happens to be running, or are raised on purpose.
_NEVER_OURS = (RecursionError, MemoryError, torch.cuda.OutOfMemoryError, EndsTrace)


class Containment:
    """`errors` has the first error of each feature or step. `switch_off` is given what failed."""

    def __init__(self, user_files: Container[str], switch_off: Callable[[object], None]) -> None:
        self.errors: dict[str, InternalError] = {}
        self._user_files, self._switch_off = user_files, switch_off

    def module_at_fault(self, error: BaseException) -> str | None:
        """Ours, or None if the error is the program's, or torch's, or raised on purpose, or in doubt."""
        if isinstance(error, _NEVER_OURS) or not isinstance(error, Exception):
            return None
        for entry in reversed(entries_of(error)):
            frame = entry.tb_frame
            if frame.f_code.co_filename in self._user_files:
                break
            if frame.f_code.co_filename.startswith(_OUR_FOLDER):
                module = frame.f_globals["__name__"].removeprefix("tensorsight.worker.")
                return module if _is_our_mistake(error, entry) else None
        return None

    def check(self, error: Exception) -> None:
        """Return if the program may see this error, and else end the trace."""
        if module := self.module_at_fault(error):
            self.end_trace(module, error)

    def contain(self, owner: object, error: Exception) -> None:
        """Note our error, and go on without `owner`: a feature, an observer, or the name of a step."""
        if isinstance(error, _NEVER_OURS):
            raise error
        self._note(owner, error)
        self._switch_off(owner)

    def end_trace(self, owner: object, error: Exception) -> NoReturn:
        """For our error in something that the program cannot do without."""
        raise EndsTrace(self._note(owner, error)) from error

    @contextmanager
    def around(self, owner: object) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.contain(owner, error)

    def _note(self, owner: object, error: Exception) -> InternalError:
        name = owner if isinstance(owner, str) else type(owner).__name__
        if name not in self.errors:
            self.errors[name] = internal_error(error, name)
            log.note("failed", f"{name}: {type(error).__name__}")
        return self.errors[name]


class Contained:
    """An object's methods, which give None where they would have raised."""

    def __init__(self, owner: object, containment: Containment) -> None:
        self._owner, self._containment = owner, containment

    def __getattr__(self, name: str) -> Callable[..., Any]:
        owner, containment, method = self._owner, self._containment, getattr(self._owner, name)

        def call(*args: Any) -> Any:
            try:
                return method(*args)
            except Exception as error:
                containment.contain(owner, error)
                return None

        setattr(self, name, call)
        return call


class Watched:
    """The original that a watcher's patch calls. It keeps the outcome, in case the watcher then fails."""

    __slots__ = ("error", "has_run", "original", "result")

    def __init__(self, original: Callable[..., Any]) -> None:
        self.original, self.has_run = original, False
        self.error: BaseException | None = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        self.has_run = True
        try:
            self.result = self.original(*args, **kwargs)
        except BaseException as error:
            self.error = error
            raise
        return self.result


class Boundary:
    """Where the errors of one feature's patches would cross into the program."""

    def __init__(self, feature: object, containment: Containment, only_watches: bool) -> None:
        self.only_watches = only_watches
        self._feature, self._containment = feature, containment

    def end_trace(self, error: Exception) -> NoReturn:
        self._containment.end_trace(self._feature, error)

    def check(self, error: Exception) -> None:
        self._containment.check(error)

    def can_recover(self, error: Exception, original: object, args: tuple[Any, ...]) -> bool:
        """Whether a watcher failed by itself. A generator that it has used up cannot be passed on."""
        if not isinstance(original, Watched) or error is original.error or isinstance(error, _NEVER_OURS):
            return False
        return original.has_run or not any(type(item) is GeneratorType and not item.gi_frame for item in args)

    def recover(self, error: Exception, call: Watched, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Do as the original does. If that rejects the arguments too, the watcher is not at fault."""
        if not call.has_run:
            try:
                call(*args, **kwargs)
            except Exception as rejection:
                rejection.__context__ = None  # or the diagnosis would follow it to our frame
                raise
        self._containment.contain(self._feature, error)
        if call.error:
            raise call.error
        return call.result


def _is_our_mistake(error: Exception, innermost: TracebackType) -> bool:
    """Where we stand in for torch or Python, a call or an iteration fails as it would without us."""
    if is_raise(innermost):
        return isinstance(error, AssertionError)
    instruction = instruction_at(innermost)
    if innermost.tb_frame.f_code.co_filename.startswith(_BOOKKEEPING):
        return instruction != _FORWARDS_ARGUMENTS
    return innermost.tb_next is None and not instruction.startswith(_CALLS_AND_ITERATIONS)
