"""Runs the target of a request."""

from __future__ import annotations

import ast
import inspect
import os
import sys

import torch

from tensorsight.core.cell_order import tree_in_order
from tensorsight.core.endings import CannotStart
from tensorsight.worker.base.errors import CannotTrace
from tensorsight.worker.base.features import Run
from tensorsight.worker.recording.recorder import Recorder
from tensorsight.worker.targets.calling import run_call
from tensorsight.worker.targets.commands import run_command
from tensorsight.worker.targets.idle_files import nothing_ran
from tensorsight.worker.targets.loading import LazyModules, load_definitions, script_module
from tensorsight.worker.targets.scope import Scope
from tensorsight.worker.targets.synthesis.attempts import Attempts
from tensorsight.worker.targets.synthesis.search import Search
from tensorsight.worker.targets.synthesis.sites import Sites

# The rest of the time limit is for importing, and for an attempt that has begun.
_SHARE_FOR_SEARCH = 0.5


def run_target(run: Run) -> None:
    """For a name with no call, this only finds a call, and leaves it in the trace."""
    request = run.request
    os.chdir(request.directory)
    sys.argv = [request.path, *request.arguments]
    run.trace.command_lines = [request.arguments]
    device = "cpu" if run.trace.device == "cpu" else "cuda"
    if request.command:
        run_command(run)
    elif request.call:
        run.trace.call = request.call
        run_call(request.call, Scope(load_definitions(run)), run, device)
    elif request.name is not None:
        _find_call(request.name, run, device)
    else:
        module = script_module(request)
        exec(run.code.compile(request.path, _reordered_cells(run)), vars(module))
        with run.containment.around("idle files"):
            if ending := nothing_ran(run):
                raise CannotTrace(ending)


def _reordered_cells(run: Run) -> ast.Module | None:
    path, order = run.request.path, run.request.cell_order
    if order is None:
        return None
    run.trace.reordered = path
    for note in order.notes:
        run.assume(note)
    return tree_in_order(run.code.read(path), order.numbers)


def _find_call(name: str, run: Run, device: str) -> None:
    request, trace = run.request, run.trace
    with run.require(Recorder).muting():
        scope = Scope(load_definitions(run))
        target = scope.definitions.get(name) if scope.definitions.defines(name) else None
    if not callable(target):
        raise CannotTrace(CannotStart("not callable", name, os.path.basename(request.path)))
    if not (isinstance(target, type) and issubclass(target, torch.nn.Module)):
        try:
            inspect.signature(target).bind()
        except TypeError as error:
            if isinstance(target, type) or getattr(target, "__name__", None) != name:
                raise CannotTrace(CannotStart("needs arguments", name, str(error))) from None
        else:
            trace.call = f"{name}()"
            return
    with Attempts(run, scope, device) as attempts:
        sites = Sites(run.code, request.root, request.path)
        search = Search(target, attempts, sites, run.require(LazyModules).fill_registries)
        found = search.run(_SHARE_FOR_SEARCH * request.timeout)
    trace.call, trace.guesses, trace.unavoidable = str(found.case.call), found.assumptions, found.is_at_fault
