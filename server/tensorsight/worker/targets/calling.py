"""Runs a call as a user would: built on the CPU, moved to the device, forward, backward, and then varied."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any

import torch

from tensorsight.core.endings import CannotStart
from tensorsight.core.ops import Marker
from tensorsight.worker.base.calls import moved, tensors_in
from tensorsight.worker.base.compat import raw_torch
from tensorsight.worker.base.errors import CannotTrace, entries_of, is_raise
from tensorsight.worker.base.features import Run
from tensorsight.worker.diagnosis.exceptions import explain
from tensorsight.worker.recording.recorder import Recorder
from tensorsight.worker.targets.dimensions import Axis, Sizes, axes_of, name_dimensions
from tensorsight.worker.targets.loading import LazyModules
from tensorsight.worker.targets.scope import Scope

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
_ITEMS_READ = 3


def run_call(text: str, scope: Scope, run: Run, device: str) -> None:
    try:
        call = ast.parse(text.strip(), mode="eval").body
    except SyntaxError as error:
        raise CannotTrace(CannotStart("invalid", text, error.msg)) from None
    if not isinstance(call, ast.Call):
        raise CannotTrace(CannotStart("not a call", text))
    recorder, guessed = run.require(Recorder), run.request.guessed
    if guessed:
        run.trace.note_made_up("inputs")
    callee = _built(call.func, scope, run)
    collect = ast.Call(ast.Name("__collect__", ast.Load()), call.args, call.keywords)
    given: Arguments = scope.evaluate_given(collect, __collect__=lambda *args, **kwargs: (args, kwargs))
    for tensor in tensors_in(given) if guessed else ():
        recorder.node_of(tensor).guessed = True
        run.leave_unchecked("real inputs, since these were made up")
    module = moved(getattr(callee, "__self__", callee), device)
    given = moved(given, device, members=True)
    result = consumed(callee(*given[0], **given[1]))
    if isinstance(callee, type) and isinstance(result, torch.nn.Module):
        raise CannotTrace(CannotStart("only builds", text))
    run_backward(result)
    del result
    if isinstance(module, torch.nn.Module):
        with torch.no_grad():
            _vary(module, callee, given, run)


def consumed(result: Any) -> Any:
    """A generator runs none of its code until it is read."""
    return list(islice(result, _ITEMS_READ)) if inspect.isgenerator(result) else result


def run_backward(result: Any) -> None:
    outputs = [
        out
        for out in tensors_in(result)
        if out.is_floating_point() and out.requires_grad and not out.is_nested
    ]
    if outputs:
        torch.autograd.backward([output.sum() for output in outputs])


def _built(callee: ast.expr, scope: Scope, run: Run) -> Any:
    try:
        return scope.evaluate_given(callee)
    except Exception as error:
        # A name that is not found may be in a registry, once all that is imported has run.
        is_lookup = isinstance(error, LookupError | AttributeError) or is_raise(entries_of(error)[-1])
        if isinstance(error, CannotTrace) or not is_lookup or not run.require(LazyModules).fill_registries():
            raise
    return scope.evaluate_given(callee)


def _vary(module: torch.nn.Module, callee: Any, given: Arguments, run: Run) -> None:
    """In eval mode, with other batch sizes, and with each other dimension changed."""
    recorder, axes = run.require(Recorder), axes_of(list(tensors_in(given)))

    def call(sizes: Sizes) -> Any:
        args, kwargs = _resized(
            given, [axis._replace(size=sizes[axis.name]) for axis in axes if axis.name in sizes]
        )
        return callee(*args, **kwargs)

    # A class may have a `train` of its own that does something else.
    if not _passes(recorder, module.eval):
        return
    if not _passes(recorder, partial(call, {})):
        if run.request.guessed:
            run.assume("with these inputs it fails in eval mode, which was left out")
            return
        call({})
    with recorder.muting(), run.containment.around("dimension names"):
        name_dimensions(axes, call, run)
    for batch in [axis for axis in axes if axis.name == "B"]:
        for size in dict.fromkeys([batch.size + 1, 1]):
            if not _passes(recorder, partial(call, {"B": size})):
                _note_trial(run, callee, _resized(given, [batch._replace(size=size)]), batch, size)
                break


def _passes(recorder: Recorder, action: Callable[[], Any]) -> bool:
    try:
        with recorder.muting():
            action()
    except Exception:
        return False
    return True


def _note_trial(run: Run, callee: Any, given: Arguments, batch: Axis, size: int) -> None:
    """Record how it fails on another batch size. That need not be a fault, so the trace goes on."""
    recorder = run.require(Recorder)
    graph, tensors = recorder.graph, list(tensors_in(given))
    for tensor in (tensors[at] for at, _ in batch.places):
        source = recorder.node_of(tensor)
        with raw_torch():
            options = {"size": size, "batch_size": batch.size}
            graph.update(tensor, graph.make(Marker.BATCH, source.facts, (), (), (), options))
    try:
        callee(*given[0], **given[1])
    except Exception as error:
        with recorder.muting(), run.containment.around("trial"):
            run.trace.evidence.trials += filter(None, [explain(error, run, all_guessed=False).torch_failure])


def _resized(given: Arguments, axes: list[Axis]) -> Any:
    """The same arguments, with their values repeated or cut along some axes."""
    position = -1

    def resize(value: Any) -> Any:
        nonlocal position
        if type(value) in (tuple, list):
            return type(value)(map(resize, value))
        if type(value) is dict:
            return {key: resize(item) for key, item in value.items()}
        if not isinstance(value, torch.Tensor):
            position += sum(1 for _ in tensors_in(value))
            return value
        position += 1
        for axis in axes:
            for dim in (dim for at, dim in axis.places if at == position):
                value = value.index_select(
                    dim, torch.arange(axis.size, device=value.device) % value.shape[dim]
                )
        return value.detach().clone()

    return resize(given)
