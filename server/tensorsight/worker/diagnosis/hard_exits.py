"""Diagnoses the error whose handler ends the process with `os._exit`, as distributed programs' often do."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator

from tensorsight.worker.base.features import Feature, Run
from tensorsight.worker.base.patches import Patch, wrap
from tensorsight.worker.diagnosis import diagnose


class HardExits(Feature):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._pid = os.getpid()

    def patches(self) -> Iterator[Patch]:
        yield wrap("os:_exit", self._exit, "no exception would tell why the program ended")

    def _exit(self, original: Callable[[int], None], status: int) -> None:
        error = sys.exc_info()[1]
        is_programs = os.getpid() == self._pid and self.run.code.called_directly(sys._getframe(1))
        if status and is_programs and isinstance(error, Exception):
            self.run.stop(diagnose(error, self.run))
        original(status)
