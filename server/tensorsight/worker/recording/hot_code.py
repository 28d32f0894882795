"""Lets code that runs again and again, and never leads to an op, run without its probes."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack

from tensorsight.core.evidence import Stack
from tensorsight.core.source import Span
from tensorsight.worker.base import instrument
from tensorsight.worker.base.features import Feature, Run
from tensorsight.worker.base.patches import Patch, replace
from tensorsight.worker.recording.recorder import Observer, Recorder

_RUNS_WITH_PROBES = 100


class HotCode(Feature, Observer):
    """Code that does lead to an op gets its probes back for good, from its next iteration or call."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._recorder = run.require(Recorder)
        self._hot: set[str] = set()
        self._runs: Counter[str] = Counter()
        self._op_places: defaultdict[str, set[Span]] = defaultdict(set)

    def patches(self) -> Iterator[Patch]:
        reason = "probes make plain Python many times slower"
        yield replace(f"builtins:{instrument.HOT}", self._hot, reason)
        yield replace(f"builtins:{instrument.HEAT}", self._heat, reason)

    def start(self, on_removal: ExitStack) -> None:
        on_removal.enter_context(self._recorder.observed_by(self))

    def saw_stack(self, stack: Stack) -> None:
        for place in stack:
            self._op_places[place.path].add(place)
        for gate in list(self._hot):
            if any(_is_within(place, self.run.code.place(gate)[0]) for place in stack):
                self._hot.discard(gate)

    def _heat(self, gate: str) -> bool:
        if not self._recorder.muted:
            runs = self._runs[gate] = self._runs[gate] + 1
            if runs == _RUNS_WITH_PROBES:
                with self.run.containment.around(self):
                    span = self.run.code.place(gate)[0]
                    if not any(_is_within(place, span) for place in list(self._op_places[span.path])):
                        self._hot.add(gate)
        return False


def _is_within(place: Span, code: Span) -> bool:
    """By lines, since code with no probes has no finer positions."""
    return place.path == code.path and place.line <= code.end_line and code.line <= place.end_line
