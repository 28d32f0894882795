"""Works out why a run stopped, and which operands are to blame. It leaves the program's state as it was."""

from __future__ import annotations

from collections.abc import Callable

from tensorsight.core.endings import Completed, InternalError, NothingRan
from tensorsight.worker.base import compat, log
from tensorsight.worker.base.errors import Diagnosis, EndsTrace
from tensorsight.worker.base.features import Run
from tensorsight.worker.diagnosis.exceptions import explain
from tensorsight.worker.recording.recorder import Recorder


def diagnose_call(
    action: Callable[[], object], run: Run, caught: type[BaseException] = BaseException
) -> Diagnosis:
    """Call the program's code, and say how that ended. An error of the diagnosis itself gets out."""
    try:
        # An exception may leave the program's own modes on.
        with log.timed("ran", "the program"), compat.modes_set_to(compat.active_modes()):
            action()
    except (caught, EndsTrace) as error:
        return diagnose(error, run)
    return Diagnosis(Completed())


def diagnose(error: BaseException, run: Run) -> Diagnosis:
    """The outermost feature that may have caused the error has the last word."""
    with log.timed("diagnosed", type(error).__name__), run.require(Recorder).muting():
        found = explain(error, run, run.request.guessed)
        if not isinstance(found.ending, Completed | NothingRan | InternalError):
            for feature in reversed(run.features.values()):
                with run.containment.around(type(feature).__name__):
                    if other := feature.reconsider(error, found):
                        return other
        return found
