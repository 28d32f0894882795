"""Chooses the rows that one `map` or `filter` gives to its function."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

# The time is looked at after this many rows, and then after each time as many again. With steps this wide,
# two runs rarely choose different rows.
_STEP = 16
# In parts of the budget: how long rows must have taken for the pace to be known.
_TIMED_ENOUGH = 1 / 32
_CLOCK_TOLERANCE = 4


class Sampler:
    """It follows all the shards of one call. A call is cut if it would take more than `allowance` seconds."""

    def __init__(self, rows: int, budget: float, allowance: float) -> None:
        self.rows, self.taken, self.is_cut = rows, 0, False
        self._budget, self._allowance = budget, allowance
        self._began: tuple[float, float] | None = None
        self._next_look = _STEP
        self._rows_before_cut = 0
        self._has_output = False
        self.taken_from_shard = 0
        # Where the rows of the latest batch lie in their shard.
        self._batch: Sequence[int] = ()

    def spent(self) -> float:
        """Tokenizers work on threads of their own. The clock counts too, for functions that wait."""
        processor, clock = self._began or (time.process_time(), time.monotonic())
        return max(time.process_time() - processor, (time.monotonic() - clock) / _CLOCK_TOLERANCE)

    def saved(self) -> float:
        return self.spent() * (self.rows - self.taken) / max(self.taken, 1)

    def batches(self, shard: Any, whole: Iterator[Any], size: int, only_full: bool) -> Iterator[Any]:
        """The batches of `whole` up to the cut, and then as many rows again, spread evenly over the rest."""
        self._began = self._began or (time.process_time(), time.monotonic())
        self.taken_from_shard = 0
        while not self._is_due() and (batch := next(whole, None)) is not None:
            self._take(range(self.taken_from_shard, self.taken_from_shard + len(batch)))
            yield batch
        if not self.is_cut:
            return
        # Rows are often sorted by label or by length, so the first ones do not stand for all.
        start, left = self.taken_from_shard, len(shard) - self.taken_from_shard
        count = max(self._rows_before_cut * len(shard) // self.rows, size if only_full else _STEP)
        count = min(count, left)
        count -= count % size if only_full else 0
        spread = [start + (left - 1) * at // max(count - 1, 1) for at in range(count)]
        for at in range(0, count, size):
            self._take(chosen := spread[at : at + size])
            yield shard[chosen]

    def watching(self, function: Callable[..., Any], index_at: int | None, offset: int) -> Callable[..., Any]:
        """The function, which gets each row's real index as its argument number `index_at`."""

        def call(*args: Any, **kwargs: Any) -> Any:
            given = list(args)
            if index_at is not None and self.is_cut:
                indices = [offset + at for at in self._batch]
                given[index_at] = indices if isinstance(given[index_at], list) else indices[0]
            result = function(*given, **kwargs)
            self._has_output = self._has_output or _has_rows(result)
            return result

        return call

    def _take(self, positions: Sequence[int]) -> None:
        self._batch = positions
        self.taken += len(positions)
        self.taken_from_shard += len(positions)

    def _is_due(self) -> bool:
        """Never before there is a row to repeat: a function that returns nothing is run for its effects."""
        if self.is_cut or self.taken < self._next_look or not self._has_output:
            return self.is_cut
        self._next_look = self.taken * _STEP
        is_timed = self.spent() >= _TIMED_ENOUGH * self._budget
        if is_timed and self.rows > 2 * self.taken and self.spent() + self.saved() > self._allowance:
            self.is_cut, self._rows_before_cut = True, self.taken
        return self.is_cut


def _has_rows(result: Any) -> bool:
    if not isinstance(result, Mapping):
        return hasattr(result, "__len__") and len(result) > 0
    # Not through `values()`, which would decode the images of a row that is passed on.
    columns = getattr(result, "data", result).values()
    return any(not isinstance(column, list) or column for column in columns)
