"""Notes the errors that a program outlived, since what they skipped has not been checked."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

from tensorsight.core.endings import Completed, Raised
from tensorsight.core.source import Span
from tensorsight.core.trace import Trace, Unchecked
from tensorsight.worker.base.errors import describe
from tensorsight.worker.base.features import Feature, Run
from tensorsight.worker.base.patches import Patch, wrap
from tensorsight.worker.recording.recorder import Observer, Op, Recorder

_MOST_PLACES = 2
_LONGEST_MESSAGE = 100


class CaughtErrors(Feature, Observer):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._unwinding: BaseException | None = None
        self._errors: dict[Span, str] = {}
        self._in_thread: tuple[Raised, Span] | None = None

    @staticmethod
    def applies(run: Run) -> bool:
        """Around a class or a function, the errors that are caught are those of our own trials."""
        return not (run.request.name or run.request.call)

    def patches(self) -> Iterator[Patch]:
        yield wrap("threading:excepthook", self._thread_failed, "a thread's error ends only that thread")

    def start(self, on_removal: ExitStack) -> None:
        on_removal.enter_context(self.run.require(Recorder).observed_by(self))

    def saw_failure(self, error: Exception) -> None:
        self._settle()
        self._unwinding = error

    def saw_op(self, op: Op) -> None:
        if self._unwinding is not None:
            self._settle()

    def contribute(self, trace: Trace) -> None:
        self._settle()
        if self._in_thread and isinstance(trace.ending, Completed):
            trace.ending, trace.stopped_at = self._in_thread
        reported = {trace.stopped_at, *(span for item in trace.evidence.failures for span in item.stack)}
        outlived = [Unchecked(what, place) for place, what in self._errors.items() if place not in reported]
        trace.unchecked[:0] = outlived[:_MOST_PLACES]

    def _settle(self) -> None:
        """Its traceback is whole by now, and keeping it would keep the program's tensors."""
        error, self._unwinding = self._unwinding, None
        if error is not None:
            self._note(error, "was caught")

    def _thread_failed(self, original: Callable[[Any], None], failure: Any) -> None:
        if isinstance(failure.exc_value, Exception):
            self._note(failure.exc_value, "ended its thread")
            for place in self.run.code.stack_of(failure.exc_traceback)[:1]:
                self._in_thread = self._in_thread or (describe(failure.exc_value), place)
        original(failure)

    def _note(self, error: BaseException, outcome: str) -> None:
        """One that a library caught before it reached the program is that library's own business."""
        for place in self.run.code.stack_of(error.__traceback__)[:1]:
            raised = describe(error)
            text = f"`{raised.error}: {raised.message[:_LONGEST_MESSAGE]}`"
            where = f"{os.path.basename(place.path)}:{place.line}"
            self._errors.setdefault(place, f"what follows {where}, where {text} {outcome}")
