"""Watches custom autograd Functions: each is one op, and what its backward returns is recorded."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

from tensorsight.core.evidence import Gradients, Node
from tensorsight.core.ops import Marker
from tensorsight.core.trace import Trace
from tensorsight.worker.base import compat
from tensorsight.worker.base.calls import Call, tensors_in
from tensorsight.worker.base.features import Feature, Run
from tensorsight.worker.base.patches import Patch, wrap
from tensorsight.worker.recording.recorder import Recorder

_APPLICATION = "_tensorsight_application"


class FunctionWatcher(Feature):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._recorder = run.require(Recorder)
        self._recorded: dict[Node, Gradients] = {}

    def patches(self) -> Iterator[Patch]:
        yield wrap("torch.autograd:Function.apply", self._apply, "no mode is asked about a custom Function")
        yield wrap(compat.FUNCTION_BACKWARD, self._run_backward, "records the gradients that it returns")

    def contribute(self, trace: Trace) -> None:
        trace.evidence.gradients += self._recorded.values()

    def _apply(self, original: Callable[..., Any], kind: type, /, *args: Any, **kwargs: Any) -> Any:
        recorder = self._recorder
        result = recorder.record(
            Marker.FUNCTION, Call(partial(original, kind), args, kwargs), name=kind.__name__
        )
        with compat.raw_torch():
            output = next((tensor for tensor in tensors_in(result) if tensor.grad_fn is not None), None)
            if output is not None and isinstance(output.grad_fn, compat.FunctionContext):
                needing = (isinstance(item, torch.Tensor) and item.requires_grad for item in args)
                expected = tuple(
                    recorder.node_of(item) if needs else None
                    for item, needs in zip(args, needing, strict=True)
                )
                setattr(output.grad_fn, _APPLICATION, (recorder.node_of(output), expected))
        return result

    def _run_backward(self, original: Callable[..., Any], context: Any, /, *gradients: Any) -> Any:
        recorder, result = self._recorder, original(context, *gradients)
        function, expected = getattr(context, _APPLICATION, (None, ()))
        code = getattr(inspect.unwrap(compat.function_class(context).backward), "__code__", None)
        if function and function not in self._recorded and code and code.co_filename in recorder.code.sources:
            given = result if isinstance(result, tuple) else (result,)
            returned = tuple(
                recorder.node_of(item) if isinstance(item, torch.Tensor) else None for item in given
            )
            with compat.raw_torch():
                incoming = tuple(item is not None and _may_be_nonzero(item) for item in gradients)
            last_line = max(line or 0 for _, _, line in code.co_lines())
            place = recorder.code.sources[code.co_filename].line_span(last_line).start
            self._recorded[function] = Gradients(function, place, expected, returned, incoming)
        return result


def _may_be_nonzero(gradient: torch.Tensor) -> bool:
    return gradient.is_sparse or compat.is_batched(gradient) or bool(gradient.any())
