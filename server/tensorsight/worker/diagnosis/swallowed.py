"""Notices an error that a catch-all swallowed, after which the program did nothing more."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import torch

from tensorsight.core.evidence import Event
from tensorsight.core.ops import COPIES, MOVES, family
from tensorsight.worker.base.errors import notes_of
from tensorsight.worker.base.features import Feature, Run
from tensorsight.worker.base.patches import Patch, wrap
from tensorsight.worker.diagnosis.handlers import Tries, holds
from tensorsight.worker.recording.recorder import Observer, Op, Recorder

# What a teardown, or a last checkpoint, does to tensors.
_CLEAN_UP = MOVES | COPIES | family("detach data set_data grad set_grad get_rng_state")


class SwallowedErrors(Feature, Observer):
    """It holds the latest error that torch raised or whose traceback was printed, until work goes on."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._latest: Exception | None = None
        self._thread = threading.get_ident()

    def patches(self) -> Iterator[Patch]:
        yield wrap("traceback:print_exception format_exception", self._print, "the error may end the program")

    def start(self, on_removal: ExitStack) -> None:
        on_removal.enter_context(self.run.require(Recorder).observed_by(self))

    def saw_failure(self, error: Exception) -> None:
        # Its frames hold the very memory that the program will try to free.
        is_about_memory = isinstance(error, MemoryError | torch.cuda.OutOfMemoryError)
        if threading.get_ident() == self._thread:
            self._latest = None if is_about_memory else error

    def saw_op(self, op: Op) -> None:
        if self._latest is not None and op.node.op not in _CLEAN_UP:
            self._went_on()

    def saw_event(self, event: Event) -> None:
        if event.kind in ("forward", "backward", "step"):
            self._went_on()

    def fatal_error(self, has_failed: bool) -> Exception | None:
        """Ask once the program has reached its end. `has_failed` if its exit status says so."""
        error, code = self._latest, self.run.code
        caught = error.__traceback__ if error is not None else None
        if error is None or caught is None or caught.tb_frame.f_code.co_filename not in code.sources:
            return None
        frame = caught.tb_frame
        catch = Tries(frame.f_code.co_filename, caught.tb_lineno, code).catch_of(error)
        if catch is None:
            return None
        signs = catch.catches_all(), catch.prints_traceback()
        if has_failed:
            return error if any(signs) else None
        return error if all(signs) and holds(catch.statement, frame.f_lineno or 0) else None

    def _went_on(self) -> None:
        if self._latest is not None:
            notes_of(self._latest).outlived, self._latest = True, None

    def _print(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(error := sys.exc_info()[1], Exception):
            self.saw_failure(error)
        return original(*args, **kwargs)
