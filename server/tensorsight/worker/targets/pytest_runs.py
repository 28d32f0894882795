"""Gives each test that fails under pytest its diagnosis. What a test expects or catches is left alone."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from typing import Any

from tensorsight.core.endings import Completed, Halted, TestsFailed
from tensorsight.core.trace import Trace
from tensorsight.worker.base.errors import Diagnosis
from tensorsight.worker.base.features import Feature, Run
from tensorsight.worker.base.patches import Patch, wrap
from tensorsight.worker.diagnosis import diagnose
from tensorsight.worker.recording.caught import CaughtErrors
from tensorsight.worker.recording.recorder import Recorder

# Each takes replays, and a later one mostly repeats an earlier one.
_MOST_DIAGNOSED = 20


class PytestRuns(Feature):
    """It is also the plugin."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._failed: dict[str, Diagnosis | None] = {}

    def patches(self) -> Iterator[Patch]:
        yield wrap("pytest:PytestPluginManager.__init__", self._plug_in, "pytest catches each test's error")

    def _plug_in(self, original: Callable[[Any], None], manager: Any) -> None:
        original(manager)
        # pytest would compile the tests by itself, with no probes and no unsaved text.
        os.environ["PYTEST_ADDOPTS"] = f"{os.environ.get('PYTEST_ADDOPTS', '')} --assert=plain"
        manager.register(self)
        if self.run.find(CaughtErrors):
            self.run.remove(CaughtErrors)

    def pytest_runtest_logstart(self) -> None:
        # No test's steps follow from another's.
        self.run.require(Recorder).note_gap()

    def pytest_exception_interact(self, node: Any, call: Any) -> None:
        with self.run.containment.around("a failed test"):
            has_room = len(self._failed) < _MOST_DIAGNOSED
            self._failed[node.nodeid] = diagnose(call.excinfo.value, self.run) if has_room else None

    def contribute(self, trace: Trace) -> None:
        diagnoses = list(filter(None, self._failed.values()))
        if not diagnoses:
            return
        trace.failed_tests = list(self._failed)
        failures = {item.failure.stack: item.failure for item in reversed(diagnoses) if item.failure}
        trace.evidence.failures += reversed(failures.values())
        trace.evidence.overwrites += [overwrite for item in diagnoses for overwrite in item.overwrites]
        if trace.stopped_at is None and isinstance(trace.ending, Completed | Halted):
            first = next((item for item in diagnoses if item.failure or item.overwrites), diagnoses[0])
            trace.ending = TestsFailed(len(self._failed), first.ending)
            trace.stopped_at = next(iter(first.stack), None)
