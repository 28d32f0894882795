"""Runs what the user asked for: a script, or one module class or function of a file."""

from __future__ import annotations

import inspect
import os
import sys

import torch

from tensorsight.core.endings import BadTarget
from tensorsight.core.trace import Trace, TraceRequest
from tensorsight.worker.diagnosis.endings import CannotTrace
from tensorsight.worker.recorder import Recorder
from tensorsight.worker.targets.loading import load_definitions, script_module
from tensorsight.worker.targets.running import run_call
from tensorsight.worker.targets.scope import Scope
from tensorsight.worker.targets.search import Search
from tensorsight.worker.targets.sites import Sites

# The rest of the time limit is for importing, and for an attempt that has begun.
_SHARE_FOR_SEARCH = 0.5


def run_target(request: TraceRequest, recorder: Recorder, trace: Trace) -> None:
    """For a name with no call, this only finds a call, and leaves it in the trace."""
    os.chdir(request.directory)
    sys.argv = [request.path, *request.arguments]
    if request.name is None and request.call is None:
        module = script_module(request)
        exec(recorder.code.compile(request.path), vars(module))
        return
    device = "cpu" if trace.device == "cpu" else "cuda"
    if request.call:
        trace.call = request.call
        run_call(
            request.call,
            Scope(load_definitions(request, recorder.code)),
            recorder,
            trace,
            device,
            request.guessed,
        )
        return
    with recorder.muting():
        _find_call(request, recorder, trace, device)


def _find_call(request: TraceRequest, recorder: Recorder, trace: Trace, device: str) -> None:
    scope, name = Scope(load_definitions(request, recorder.code)), request.name or ""
    target = scope.definitions.get(name) if scope.definitions.defines(name) else None
    if not callable(target):
        raise CannotTrace(BadTarget("not callable", name, os.path.basename(request.path)))
    if isinstance(target, type) and issubclass(target, torch.nn.Module):
        sites = Sites(recorder.code, request.root, request.path)
        found = Search(target, scope, sites, device).run(_SHARE_FOR_SEARCH * request.timeout)
        trace.call, trace.guesses = found.call, found.assumptions
        return
    try:
        inspect.signature(target).bind()
    except TypeError as error:
        raise CannotTrace(BadTarget("needs arguments", name, str(error))) from None
    trace.call = f"{name}()"
