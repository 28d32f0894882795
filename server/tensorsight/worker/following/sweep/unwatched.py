"""Lets the program's code run at its own speed, and unheard, once its trace is handed in."""

from __future__ import annotations

import inspect
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from types import CodeType, FunctionType
from typing import Any

from torch.utils.data import ConcatDataset, Subset

from tensorsight.worker.base import compat, instrument
from tensorsight.worker.base.features import Feature
from tensorsight.worker.base.patcher import Patcher
from tensorsight.worker.base.patches import Patch, derive, replace
from tensorsight.worker.base.usercode import UserCode
from tensorsight.worker.guard.config_files import ConfigFiles
from tensorsight.worker.recording.recorder import Recorder

_STDOUT, _STDERR = 1, 2


@contextmanager
def unwatched(feature: Feature, datasets: Iterable[Any]) -> Iterator[None]:
    """The guard stays on."""
    if feature.run.find(ConfigFiles):  # it looks at each file that is opened
        feature.run.remove(ConfigFiles)
    with ExitStack() as undo:
        patcher = Patcher(type(feature).__name__, feature.boundary)
        undo.callback(patcher.undo)
        patcher.apply(_plain_code())
        patcher.apply(_plain_methods(datasets, feature.run.code))
        undo.enter_context(feature.run.require(Recorder).muting())
        undo.enter_context(compat.modes_set_to([]))
        undo.enter_context(compat.without_dispatch_modes())
        nowhere = undo.enter_context(open(os.devnull, "wb"))
        for stream in (_STDOUT, _STDERR):
            kept = os.dup(stream)
            undo.callback(os.close, kept)
            undo.callback(os.dup2, kept, stream)
            os.dup2(nowhere.fileno(), stream)
        yield


def _plain_code() -> Iterator[Patch]:
    reason = "the sweep records nothing, and cuts no loop"
    for name, idle in instrument.IDLE.items():
        # Every gate is true, so code that has a copy with no probes runs that.
        yield replace(f"builtins:{name}", bool if name == instrument.HEAT else idle, reason)
    yield derive("torch:from_numpy", inspect.unwrap, reason)
    yield derive(compat.LOADER_FETCH, inspect.unwrap, reason)


def _plain_methods(datasets: Iterable[Any], code: UserCode) -> Iterator[Patch]:
    """`__getitem__` has no such copy, and even idle probes would slow a small one by a quarter."""
    for method in {getattr(type(part), "__getitem__", None) for part in _parts(datasets)}:
        if type(method) is FunctionType and (source := code.sources.get(method.__code__.co_filename)):
            whole = compile(source.code, source.path, "exec", dont_inherit=True)
            twins = [item for item in _inside(whole) if _identity(item) == _identity(method.__code__)]
            if len(twins) == 1:
                target = f"{method.__module__}:{method.__qualname__}.__code__"
                yield replace(target, twins[0], "the sweep records nothing", holder=method)


def _parts(datasets: Iterable[Any]) -> Iterator[Any]:
    for dataset in datasets:
        if type(dataset) in (Subset, ConcatDataset):
            yield from _parts([dataset.dataset] if type(dataset) is Subset else dataset.datasets)
        else:
            yield dataset


def _inside(code: CodeType) -> Iterator[CodeType]:
    for item in code.co_consts:
        if type(item) is CodeType:
            yield from (item, *_inside(item))


def _identity(code: CodeType) -> tuple[object, ...]:
    return code.co_name, code.co_firstlineno, code.co_freevars
