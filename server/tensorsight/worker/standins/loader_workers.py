"""Runs a DataLoader's workers in this process, so that probes see the Dataset."""

from __future__ import annotations

import multiprocessing
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any

from torch.utils.data import DataLoader

from tensorsight.core.evidence import Event, Node, Stack
from tensorsight.core.facts import TensorFacts
from tensorsight.core.ops import Marker
from tensorsight.worker.base import compat
from tensorsight.worker.base.errors import CudaInWorker
from tensorsight.worker.base.features import Feature, Run
from tensorsight.worker.base.patches import Patch, wrap
from tensorsight.worker.recording.recorder import Observer, Op, Recorder
from tensorsight.worker.recording.watchers.loaders import LoaderWatcher, loader_of


class InProcessLoaders(Feature):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._recorder, self._loaders = run.require(Recorder), run.require(LoaderWatcher)

    def patches(self) -> Iterator[Patch]:
        yield wrap(compat.LOADER_ITERATOR, _iterate, "starts no worker processes")
        yield wrap(compat.LOADER_NEXT, self._next_batch, "a Dataset behaves as it would in a worker")

    def _next_batch(self, original: Callable[..., Any], iterator: Any) -> Any:
        loader, recorder = loader_of(iterator), self._recorder
        if loader is None or not loader.num_workers:
            return original(iterator)
        # A worker may start CUDA for itself, if its parent has not.
        uses, watched = _CudaUses(), _forks(loader) and recorder.graph.has_used_cuda()
        try:
            with _as_worker(loader), recorder.observed_by(uses) if watched else nullcontext():
                return original(iterator)
        finally:
            if uses.places:
                self._refuse(loader, uses.places)

    def _refuse(self, loader: DataLoader, places: list[Stack]) -> None:
        built = Node(Marker.LOADER, TensorFacts(), self._loaders.built_at(loader))
        for stack in dict.fromkeys(places):
            self._recorder.note_event(Event("worker_cuda", stack, (built,)))
        raise CudaInWorker(places[0]) from None


class _CudaUses(Observer):
    def __init__(self) -> None:
        self.places: list[Stack] = []

    def saw_op(self, op: Op) -> None:
        if any(node.facts.device not in ("cpu", "meta", None) for _, node in op.results):
            # Past the first, only the ops that bring more onto the GPU are places to change.
            if not self.places or all(node.facts.device == "cpu" for _, node in op.operands):
                self.places.append(op.stack)


def _iterate(_original: Any, loader: DataLoader) -> Any:
    with _as_worker(loader):
        if loader.num_workers and loader.worker_init_fn:
            loader.worker_init_fn(0)
        iterator = compat.single_process_iterator(loader)
    fetcher = compat.fetcher_of(iterator)
    fetcher.collate_fn = partial(_collate_outside_worker, fetcher.collate_fn)
    return iterator


def _collate_outside_worker(collate: Callable[[Any], Any], samples: Any) -> Any:
    """In a worker, torch would collate into shared memory."""
    with compat.as_loader_worker(None):
        return collate(samples)


def _as_worker(loader: DataLoader) -> Any:
    return compat.as_loader_worker(loader.dataset) if loader.num_workers else nullcontext()


def _forks(loader: DataLoader) -> bool:
    context = loader.multiprocessing_context or multiprocessing
    method = context.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
    return bool(method == "fork")
