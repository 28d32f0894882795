"""Diagnoses each test that fails under pytest or unittest. What a test expects or catches is left alone."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from typing import Any

from tensorsight.core.endings import Completed, Halted, TestsFailed
from tensorsight.core.source import Span
from tensorsight.core.trace import Trace
from tensorsight.worker.base.errors import Diagnosis
from tensorsight.worker.base.features import Feature, Run
from tensorsight.worker.base.patches import Patch, wrap
from tensorsight.worker.diagnosis import diagnose
from tensorsight.worker.recording.caught import CaughtErrors
from tensorsight.worker.recording.recorder import Recorder

# Each takes replays, and a later one mostly repeats an earlier one.
_MOST_DIAGNOSED = 20


class FailingTests(Feature):
    """It is also pytest's plugin."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._places: dict[str, Span | None] = {}
        self._diagnoses: list[Diagnosis] = []

    def patches(self) -> Iterator[Patch]:
        yield wrap("pytest:PytestPluginManager.__init__", self._plug_in, "pytest catches each test's error")
        yield wrap("unittest:TestResult.addError addFailure", self._add_failure, "so does unittest")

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
        self._note(node.nodeid, call.excinfo.value)

    def _add_failure(self, original: Callable[..., None], result: Any, test: Any, err: Any) -> None:
        self._note(test.id(), err[1])
        original(result, test, err)

    def _note(self, test: str, error: BaseException) -> None:
        with self.run.containment.around("a failed test"):
            self._places[test] = next(iter(self.run.code.stack_of(error.__traceback__)), None)
            if len(self._diagnoses) < _MOST_DIAGNOSED:
                self._diagnoses.append(diagnose(error, self.run))

    def contribute(self, trace: Trace) -> None:
        diagnoses = list(self._diagnoses)
        if not diagnoses:
            return
        trace.failed_tests = dict(self._places)
        failures = {item.failure.stack: item.failure for item in reversed(diagnoses) if item.failure}
        trace.evidence.failures += reversed(failures.values())
        trace.evidence.overwrites += [overwrite for item in diagnoses for overwrite in item.overwrites]
        if isinstance(trace.ending, Completed) or (
            isinstance(trace.ending, Halted) and trace.ending.cause == "exit"
        ):
            first = next((item for item in diagnoses if item.failure or item.overwrites), diagnoses[0])
            trace.ending = TestsFailed(len(self._places), first.ending)
            trace.stopped_at = next(iter(first.stack), None)
