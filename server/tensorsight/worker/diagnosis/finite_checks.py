"""Recognises a run that ended because the program, or a library, met a NaN or an infinity."""

from __future__ import annotations

import ast
import math

from tensorsight.core.error_texts import ErrorText
from tensorsight.core.ops import family
from tensorsight.core.suspects import OutOfRange
from tensorsight.worker.base.errors import Diagnosis, notes_of
from tensorsight.worker.base.features import Feature, Run
from tensorsight.worker.diagnosis.clues.frames import frames_of
from tensorsight.worker.recording.numerics.checks import FiniteChecks
from tensorsight.worker.recording.numerics.reading import non_finite_in, unobserved

_TESTS = family("isnan isinf isfinite")


class FailedFiniteChecks(Feature):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._checks = run.require(FiniteChecks)

    def reconsider(self, error: BaseException, diagnosis: Diagnosis) -> Diagnosis | None:
        checks, attempt, failure = self._checks, notes_of(error).attempt, diagnosis.failure
        if checks.has_ended or not diagnosis.stack:
            return None
        with unobserved():
            operands = attempt.call.tensors().values() if attempt else ()
            # An op that fails on shapes or dtypes would do so for any values.
            is_about_values = not failure or not failure.suspects or failure.has(OutOfRange)
            spoiled = [item for item in operands if is_about_values and math.isnan(non_finite_in(item) or 0)]
            if spoiled or ErrorText.NOT_FINITE.found_in(error) or self._is_under_test(error):
                read = checks.births.last_read if checks.births else ()
                checks.note(
                    "check", checks.births_of(spoiled) or checks.births_of(operands) or read, diagnosis.stack
                )
        return None

    def _is_under_test(self, error: BaseException) -> bool:
        paths = (frame.path for frame in frames_of(error, self.run.code)[:1])
        tests = (node.test for path in paths for node in path if isinstance(node, ast.If | ast.Assert))
        names = (getattr(node, "attr", getattr(node, "id", "")) for test in tests for node in ast.walk(test))
        return not _TESTS.isdisjoint(names)
