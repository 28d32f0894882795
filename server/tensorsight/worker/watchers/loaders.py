"""Runs DataLoaders in this process, so that probes see the Dataset, and marks the batches they make."""

from __future__ import annotations

import linecache
import multiprocessing
import re
import traceback
from collections.abc import Callable, Container
from contextlib import nullcontext
from functools import partial
from itertools import cycle, islice
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch.utils.data import DataLoader, Subset, default_collate

from tensorsight.core.evidence import Event, Node, Stack
from tensorsight.core.facts import TensorFacts
from tensorsight.core.ops import Marker
from tensorsight.core.suspects import UnevenSample
from tensorsight.worker import compat
from tensorsight.worker.calls import SUSPECTS, Call, tensors_in
from tensorsight.worker.patches import Patch
from tensorsight.worker.recorder import ATTEMPT, Recorder
from tensorsight.worker.simulation.machine import FORKED

# Set on a data set that holds only noise.
STAND_IN = "tensorsight_stand_in"
_DISTINCT_SAMPLES = 24


class CudaInWorker(RuntimeError):
    """What a forked worker would have raised, at `stack`."""

    def __init__(self, stack: Stack) -> None:
        super().__init__(FORKED)
        self.stack = stack


class LoaderWatcher:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._stacks: WeakKeyDictionary[DataLoader, Stack] = WeakKeyDictionary()

    def patches(self) -> list[Patch]:
        return [
            Patch(DataLoader, "__init__", self._build),
            Patch(*compat.LOADER_ITERATOR, self._iterate),
            Patch(*compat.LOADER_NEXT, self._next_batch),
            Patch(torch, "from_numpy", self._from_numpy),
        ]

    def _from_numpy(self, original: Callable[..., Any], array: Any, /) -> Any:
        return self._recorder.record("from_numpy", Call(original, (array,), {}))

    def _build(self, original: Callable[..., None], loader: DataLoader, /, *args: Any, **kwargs: Any) -> None:
        original(loader, *args, **kwargs)
        self._stacks[loader] = self._recorder.here()

    def _iterate(self, _original: Any, loader: DataLoader) -> Any:
        with _as_worker(loader):
            if loader.num_workers and loader.worker_init_fn:
                loader.worker_init_fn(0)
            iterator = compat.single_process_iterator(loader)
        fetcher = compat.fetcher_of(iterator)
        if fetcher.collate_fn is default_collate and _is_stand_in(loader.dataset):
            fetcher.dataset = _Repeating(loader.dataset)
        fetcher.collate_fn = partial(self._collate, loader, fetcher.collate_fn)
        iterator.tensorsight_loader = loader
        return iterator

    def _next_batch(self, original: Callable[..., Any], iterator: Any) -> Any:
        loader, recorder = iterator.tensorsight_loader, self._recorder
        # A worker may start CUDA for itself, if its parent has not.
        watched = _forks(loader) and recorder.graph.has_used_cuda()
        uses = recorder.cuda_uses = [] if watched else None
        try:
            with _as_worker(loader):
                return original(iterator)
        except (IndexError, KeyError) as error:
            if _is_about_the_position(error, recorder.code.sources):
                vars(error).pop(ATTEMPT, None)
                recorder.note_attempt(error, Marker.FETCH, Call(len, (), {}))
            raise
        finally:
            recorder.cuda_uses = None
            if uses:
                self._refuse(loader, uses)

    def _refuse(self, loader: DataLoader, uses: list[Stack]) -> None:
        built = Node(Marker.LOADER, TensorFacts(), self._stacks.get(loader, ()))
        for stack in dict.fromkeys(uses):
            self._recorder.note_event(Event("worker_cuda", stack, (built,)))
        raise CudaInWorker(uses[0]) from None

    def _note_uneven(self, error: Exception, loader: DataLoader) -> None:
        recorder = self._recorder
        recorder.note_attempt(error, Marker.COLLATE, Call(len, (), {}))
        node = getattr(error, ATTEMPT).node
        node.op, node.stack = Marker.COLLATE, self._stacks.get(loader, ())
        setattr(error, SUSPECTS, (UnevenSample("0", recorder.last_sample),))

    def _collate(self, loader: DataLoader, collate: Callable[..., Any], samples: Any) -> Any:
        recorder, graph = self._recorder, self._recorder.graph
        # In a worker, torch would collate into shared memory.
        try:
            with compat.as_loader_worker(None):
                batch = collate(samples)
        except (RuntimeError, TypeError, ValueError) as error:
            if collate is default_collate:
                self._note_uneven(error, loader)
            raise
        recorder.samples.clear()
        if loader.batch_size is None or loader not in self._stacks:
            return batch
        options = {"size": len(samples), "batch_size": loader.batch_size}
        for tensor in tensors_in(batch):
            source = recorder.node_of(tensor)
            with compat.raw_torch():
                node = graph.make(
                    Marker.BATCH, source.facts, self._stacks[loader], (source,), ("0",), options, view=True
                )
                graph.update(tensor, node)
        return batch


class _Repeating:
    """Fills a batch with a few samples over again. Transforming more noise would show nothing new."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def __getitem__(self, index: Any) -> Any:
        return self._dataset[index]

    def __getitems__(self, indices: Any) -> list[Any]:
        samples = [self._dataset[index] for index in islice(indices, _DISTINCT_SAMPLES)]
        return list(islice(cycle(samples), len(indices)))


def _is_stand_in(dataset: Any) -> bool:
    return (
        _is_stand_in(dataset.dataset)
        if type(dataset) is Subset
        else STAND_IN in getattr(dataset, "__dict__", ())
    )


def _as_worker(loader: DataLoader) -> Any:
    return compat.as_loader_worker(loader.dataset) if loader.num_workers else nullcontext()


def _forks(loader: DataLoader) -> bool:
    context = loader.multiprocessing_context or multiprocessing
    method = context.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
    return bool(loader.num_workers) and method == "fork"


def _is_about_the_position(error: Exception, own: Container[str]) -> bool:
    """Whether the line of `__getitem__` that failed was looking up the index that it was given."""
    for frame, line in traceback.walk_tb(error.__traceback__):
        code = frame.f_code
        if code.co_name == "__getitem__" and code.co_argcount == 2 and code.co_filename in own:
            name = code.co_varnames[1]
            is_subscript = re.search(rf"\[{name}[],]", linecache.getline(code.co_filename, line))
            return bool(is_subscript) and (
                isinstance(error, IndexError) or error.args == (frame.f_locals[name],)
            )
    return False
