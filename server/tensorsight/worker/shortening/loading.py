"""Decides when to cut a loop that trains nothing, such as one that reads files.

What such a loop collects is the program's data, so it is cut only if it would not end in time.
"""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from typing import Any

from tensorsight.core.source import Span
from tensorsight.core.trace import LoadingCut
from tensorsight.worker.base.features import Run
from tensorsight.worker.recording.probes import Probes
from tensorsight.worker.recording.recorder import Recorder
from tensorsight.worker.shortening import skipping

# Shares of the time limit: to time a loop by, that the run may have used when it ends, and for one of
# unknown length.
_SHARE_TIMED, _SHARE_AT_END, _SHARE_IF_UNKNOWN = 1 / 30, 2 / 3, 1 / 3
_FIRST_ITERATIONS = 3
# Iterations this quick run in a row, with no look at the clock between them.
_QUICK_SECONDS, _ITERATIONS_BEFORE_ROWS, _LONGEST_ROW = 1e-4, 100, 128


class LoadingLoops:
    """`known_sizes` are those that tensors and arrays had before the first cut."""

    def __init__(self, run: Run) -> None:
        self.run, self.recorder, self._probes = run, run.require(Recorder), run.require(Probes)
        self.cuts: list[LoadingCut] = []
        self.known_sizes: set[int] = set()
        self.seconds_saved = 0.0
        self.began = time.monotonic()
        self.planned = {(cut.header, cut.items): cut.taken for cut in run.request.loading_cuts}

    def header(self, marker: str) -> str:
        """A fix moves a loop, and seldom changes its text."""
        place = self.run.code.place(marker)[0]
        return self.run.code.sources[place.path].text_of(place)

    def note_cut(self, marker: str, taken: int, left: int | None) -> None:
        if not self.cuts:
            shapes = (node.facts.shape or () for node in self.recorder.graph.nodes)
            self.known_sizes = {size for shape in shapes for size in shape if size} | self._probes.array_sizes
        cut = LoadingCut(self.header(marker), 0 if left is None else taken + left, taken)
        self.cuts.append(cut)
        self.planned.setdefault(cut[:2], taken)
        place: Span = self.run.code.place(marker)[0]
        how = "it is left early" if left is None else "its first iterations and its last run"
        where = f"{os.path.basename(place.path)}:{place.line}"
        self.run.assume(
            f"the loop at {where} is shortened, since it would not end in time: {how}", verb="cut"
        )


class Loading:
    """One execution of such a loop, from the end of its first iteration, which pays for warming up."""

    def __init__(self, loops: LoadingLoops, iterator: Iterator[Any], marker: str) -> None:
        self._loops, self._iterator = loops, iterator
        self._began = self._last = time.monotonic()
        self._taken, self._parameters = 1, loops.recorder.graph.parameter_count
        self._timed_by = self._began + _SHARE_TIMED * loops.run.request.time_budget
        self._planned = 0
        if loops.planned:
            left = self.left(1)
            self._planned = loops.planned.get((loops.header(marker), 0 if left is None else left + 1), 0)

    def left(self, taken: int) -> int | None:
        left = skipping.items_left(self._iterator, taken)
        return None if left is None or left >= skipping.ENDLESS else left

    def next_row(self, taken: int) -> int | None:
        """How many more iterations may run unwatched, or None to cut the loop now."""
        now = time.monotonic()
        if taken == self._planned or (now > self._timed_by and self._is_too_slow(taken, now)):
            return None
        is_quick = now - self._last < _QUICK_SECONDS * (taken - self._taken)
        self._last, self._taken = now, taken
        if not is_quick or taken < _ITERATIONS_BEFORE_ROWS:
            return 0
        return min(_LONGEST_ROW, self._planned - taken - 1) if self._planned > taken else _LONGEST_ROW

    def _is_too_slow(self, taken: int, now: float) -> bool:
        loops, spent = self._loops, now - self._began
        request, builds_model = loops.run.request, loops.recorder.graph.parameter_count != self._parameters
        if (
            taken < _FIRST_ITERATIONS
            or self._planned
            or builds_model
            or request.loop_budget >= request.time_budget
        ):
            return False
        left = self.left(taken)
        if left is None:
            ahead, is_slow = request.time_budget, spent > _SHARE_IF_UNKNOWN * request.time_budget
        else:
            ahead = spent / (taken - 1) * left
            is_slow = left > 1 and now - loops.began + ahead > _SHARE_AT_END * request.time_budget
        loops.seconds_saved += ahead * is_slow
        return is_slow
