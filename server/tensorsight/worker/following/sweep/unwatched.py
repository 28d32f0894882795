"""Lets the program's code run at its own speed, and unheard, once its trace is handed in."""

from __future__ import annotations

import inspect
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from tensorsight.worker.base import compat, instrument
from tensorsight.worker.base.features import Feature
from tensorsight.worker.base.patcher import Patcher
from tensorsight.worker.base.patches import Patch, replace
from tensorsight.worker.recording.recorder import Recorder

_STDOUT, _STDERR = 1, 2


@contextmanager
def unwatched(feature: Feature) -> Iterator[None]:
    """The guard stays on."""
    with ExitStack() as undo:
        patcher = Patcher(type(feature).__name__, feature.boundary)
        undo.callback(patcher.undo)
        patcher.apply(_plain_code())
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
    yield replace("torch:from_numpy", inspect.unwrap(torch.from_numpy), reason)
