"""Shows the work that follows a run, and lets Ctrl-C end that work without losing the report."""

from __future__ import annotations

import signal
import threading
import time
from typing import Any

from tensorsight.cli import terminal
from tensorsight.cli.outcome import counted
from tensorsight.engine.results import TraceReport

_SECONDS_BEFORE_FIRST_LINE, _SECONDS_BETWEEN_LINES = 1, 3


class FollowUpProgress:
    def __init__(self, output: terminal.ProgramOutput) -> None:
        self.cancel = threading.Event()
        self._output = output
        self._due, self._remark = 0.0, ""
        self._handler: Any = None

    def begin(self, report: TraceReport) -> None:
        self._due = time.monotonic() + _SECONDS_BEFORE_FIRST_LINE
        self._remark = f" ({counted(report.count, 'finding')} so far; Ctrl-C reports now)"
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            self._handler = signal.signal(signal.SIGINT, self._interrupt)

    def tell(self, message: str) -> None:
        if time.monotonic() >= self._due:
            self._output.end_line()
            terminal.tell(f"{message}{self._remark} ...")
            self._due, self._remark = time.monotonic() + _SECONDS_BETWEEN_LINES, ""

    def end(self) -> None:
        """From here on Ctrl-C ends the command at once."""
        if self._handler:
            signal.signal(signal.SIGINT, self._handler)
            self._handler = None

    def _interrupt(self, *_signal: object) -> None:
        self.cancel.set()
        self.end()
