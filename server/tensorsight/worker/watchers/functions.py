"""Watches custom autograd Functions: each is one op, and what its backward returns is recorded."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from tensorsight.core.evidence import Gradients, Node
from tensorsight.core.ops import Marker
from tensorsight.worker import compat
from tensorsight.worker.calls import Call, tensors_in
from tensorsight.worker.patches import Patch
from tensorsight.worker.recorder import Recorder

_APPLICATION = "_tensorsight_application"


class FunctionWatcher:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._recorded: set[Node] = set()

    def patches(self) -> list[Patch]:
        return [
            Patch(torch.autograd.Function, "apply", self._apply),
            Patch(*compat.FUNCTION_BACKWARD, self._run_backward),
        ]

    def _apply(self, original: Callable[..., Any], kind: type, /, *args: Any, **kwargs: Any) -> Any:
        recorder = self._recorder
        result = recorder.record(
            Marker.FUNCTION, Call(partial(original, kind), args, kwargs), name=kind.__name__
        )
        with compat.raw_torch():
            output = next((tensor for tensor in tensors_in(result) if tensor.grad_fn is not None), None)
            if output is not None and isinstance(output.grad_fn, compat.FUNCTION_BACKWARD[0]):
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
            self._recorded.add(function)
            given = result if isinstance(result, tuple) else (result,)
            returned = tuple(
                recorder.node_of(item) if isinstance(item, torch.Tensor) else None for item in given
            )
            with compat.raw_torch():
                incoming = tuple(
                    item is not None and (item.is_sparse or bool(item.any())) for item in gradients
                )
            last_line = max(line or 0 for _, _, line in code.co_lines())
            place = recorder.code.sources[code.co_filename].line_span(last_line).start
            recorder.evidence.gradients.append(Gradients(function, place, expected, returned, incoming))
        return result
