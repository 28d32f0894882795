"""Runs a slow `map` or `filter` that is in no cache on a sample, and repeats the results."""

from __future__ import annotations

import importlib
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from tensorsight.core.endings import Inconclusive, Raised
from tensorsight.core.evidence import Failure
from tensorsight.core.ops import Marker
from tensorsight.core.suspects import SIZE_INDEPENDENT, FreedGraph, OutOfRange, WrongSize
from tensorsight.core.trace import Trace
from tensorsight.worker.base.errors import Diagnosis
from tensorsight.worker.base.features import Feature, Run
from tensorsight.worker.base.patches import Patch, wrap
from tensorsight.worker.standins import made_up_values
from tensorsight.worker.standins.hf_datasets.sampling import Sampler

_DATASET = "datasets.arrow_dataset:Dataset"
# In parts of the loop budget: what all calls together may take, and what one may take after that.
_FOR_ALL, _FOR_EACH = 2, 0.25
# In bytes. Longer strings are texts, which would take long to count.
_LONGEST_LABEL = 64


class SampledMaps(Feature):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._sampler: Sampler | None = None
        # The arguments of the shard whose rows `datasets` is about to iterate over.
        self._starting: dict[str, Any] | None = None
        self._spent = self._saved = 0.0
        # Sizes that the whole data would have made different: lengths, and counts of distinct values.
        self._doubtful_sizes: set[int] = set()

    def patches(self) -> Iterator[Patch]:
        reason = "a trace reads only a few batches of the result"
        yield wrap(f"{_DATASET}.map", self._map, reason)
        yield wrap(f"{_DATASET}._map_single", self._map_shard, reason)
        yield wrap(f"{_DATASET}.iter __iter__", self._iterate, reason)

    def contribute(self, trace: Trace) -> None:
        trace.seconds_saved += self._saved

    def reconsider(self, error: BaseException, diagnosis: Diagnosis) -> Diagnosis | None:
        if not self._saved or not isinstance(diagnosis.ending, Raised):
            return None
        failure = diagnosis.failure
        if (
            failure
            and not self._may_come_from_sample(failure)
            and not made_up_values.reconsider(error, diagnosis)
        ):
            return None
        return Diagnosis(Inconclusive(diagnosis.ending, "shortened loop"), diagnosis.stack)

    def _may_come_from_sample(self, failure: Failure) -> bool:
        call = failure.call
        if call is None or failure.has(OutOfRange) or call.op in (Marker.LOAD_STATE_DICT, Marker.FETCH):
            return True
        if failure.has(FreedGraph, *SIZE_INDEPENDENT):
            return False
        misfits = [item for item in failure.suspects if isinstance(item, WrongSize)]
        sizes = [size for node in call.inputs for size in node.facts.shape or ()] if not misfits else []
        for item in misfits:
            operand = call.operand(item.role)
            sizes += [item.size, *((operand and operand.facts.shape) or ())[item.dim :][:1]]
        return not self._doubtful_sizes.isdisjoint(sizes)

    def _map(self, original: Callable[..., Any], dataset: Any, /, *args: Any, **kwargs: Any) -> Any:
        budget, outer = self.run.request.loop_budget, self._sampler
        allowance = max(_FOR_ALL * budget - self._spent, _FOR_EACH * budget)
        sampler = self._sampler = Sampler(len(dataset), budget, allowance)
        try:
            result = original(dataset, *args, **kwargs)
        finally:
            self._sampler = outer
        self._spent += sampler.spent()
        if sampler.is_cut:
            self._note(sampler, dataset, result)
        return result

    def _map_shard(self, original: Callable[..., Iterator[Any]], /, **job: Any) -> Iterator[Any]:
        """`datasets` gets here only for what its cache lacks."""
        sampler, function = self._sampler, job["function"]
        if sampler is None or inspect.iscoroutinefunction(function):
            yield from original(**job)
            return
        index_at = -1 - bool(job["with_rank"]) if job["with_indices"] else None
        job["function"] = sampler.watching(function, index_at, job.get("offset", 0))
        self._starting = job
        for rank, is_done, content in original(**job):
            is_partial = is_done and sampler.is_cut and 0 < sampler.taken_from_shard < len(job["shard"])
            yield rank, is_done, _filled(content, job, sampler.taken_from_shard) if is_partial else content

    def _iterate(self, original: Callable[..., Any], shard: Any, /, *args: Any, **kwargs: Any) -> Any:
        whole, job = original(shard, *args, **kwargs), self._starting
        if job is None or self._sampler is None or sys._getframe(2).f_code.co_name != "_map_single":
            return whole
        self._starting = None
        size = args[0] if job["batched"] else 1
        return self._sampler.batches(shard, whole, size, job["batched"] and job["drop_last_batch"])

    def _note(self, sampler: Sampler, source: Any, result: Any) -> None:
        self._saved += sampler.saved()
        if len(result) != sampler.rows:
            self._doubtful_sizes.add(len(result))
        self._doubtful_sizes.update(_incomplete_counts(source.data.table, result.data.table))
        place = next(iter(self.run.code.stack(sys._getframe(1))), None)
        where = f" at {os.path.basename(place.path)}:{place.line}" if place else ""
        self.run.assume(
            f"the `map` or `filter`{where} is in no cache, so its results for a sample are repeated",
            verb="cut",
        )
        self.run.trace.note_made_up("amount")
        self.run.leave_unchecked("the rows that `map` and `filter` skipped")


def _filled(sample: Any, job: dict[str, Any], taken: int) -> Any:
    """As long as the whole result would be, if each row gives as many as these did. No data is copied."""
    if job["cache_file_name"]:
        # The same call, made again, would take it for the whole.
        with suppress(OSError):
            os.remove(job["cache_file_name"])
    if not len(sample):
        return sample
    rows = len(job["shard"])
    rows -= rows % job["batch_size"] if job["batched"] and job["drop_last_batch"] else 0
    length = len(sample) * rows // taken
    copies = [sample.data.table.combine_chunks()] * -(-length // len(sample))
    table = importlib.import_module("pyarrow").concat_tables(copies).slice(0, length)
    return type(sample)(table, info=sample.info, split=sample.split, fingerprint=job["new_fingerprint"])


def _incomplete_counts(source: Any, result: Any) -> Iterator[int]:
    """How many values each column of labels has, unless it has all. A program may size its head by that."""
    for name in result.column_names:
        count = _count_labels(result[name])
        if count and not (name in source.column_names and count == _count_labels(source[name])):
            yield count


def _count_labels(column: Any) -> int | None:
    types = importlib.import_module("pyarrow").types
    is_name = types.is_string(column.type) and column.nbytes <= _LONGEST_LABEL * len(column)
    return len(column.unique()) if is_name or types.is_integer(column.type) else None
