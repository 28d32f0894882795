"""CUDA graphs. A capture notes each kernel with its tensors, and a replay runs them on the same memory."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch

from tensorsight.worker.base import compat
from tensorsight.worker.base.calls import Call, tensors_in
from tensorsight.worker.base.patches import Patch, answering, ignore, replace
from tensorsight.worker.base.storage import notes_on
from tensorsight.worker.simulation.tags import CPU, tag_of

_capturing: list[CUDAGraph] = []


def is_capturing() -> bool:
    return bool(_capturing)


class _Kernel(NamedTuple):
    call: Call
    made: list[torch.Tensor]
    written: list[torch.Tensor]

    @property
    def is_on_cpu(self) -> bool:
        """Such an op runs during the capture, and is no part of the graph."""
        return all(tag_of(tensor) == CPU for tensor in (*self.made, *self.written))


class CUDAGraph:
    register_generator_state = enable_debug_mode = instantiate = ignore
    pool = answering((0, 0))

    def __init__(self, *_args: Any, **_kwargs: Any) -> None:
        self._kernels: list[_Kernel] = []
        # What was there before the capture and is written in it, with its values then.
        self._overwritten: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._own_memory: set[int] = set()
        self._capture = ExitStack()

    def reset(self) -> None:
        self._kernels, self._overwritten, self._own_memory = [], [], set()

    def capture_begin(self, *_args: Any, **_kwargs: Any) -> None:
        self.reset()
        _capturing.append(self)
        self._capture.callback(_capturing.remove, self)
        self._capture.enter_context(compat.dispatch_mode(self._note))

    def capture_end(self) -> None:
        """The kernels had to run to give their shapes, but a real capture leaves all values as they were."""
        self._capture.close()
        with compat.raw_torch(), torch.no_grad():
            while self._overwritten:
                tensor, values = self._overwritten.pop()
                if tag_of(tensor) != CPU:
                    tensor.copy_(values)
            self._kernels = [kernel for kernel in self._kernels if not kernel.is_on_cpu]

    def replay(self) -> None:
        with compat.raw_torch(), torch.inference_mode(), torch.autocast("cpu", enabled=False):
            for call, made, _ in self._kernels:
                for tensor, values in zip(made, tensors_in(call.run()), strict=False):
                    tensor.copy_(values)

    def _note(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if compat.only_makes_view(op):
            return compat.run_op(op, args, kwargs)
        with compat.raw_torch():
            call = Call(op, args, kwargs)
            # Aliases keep the shapes of this moment, and are unknown to autograd.
            kept = call.changed({role: tensor.data for role, tensor in call.tensors().items()})
            written = list(tensors_in(compat.written_arguments(op, kept.args, kept.kwargs)))
            self._overwritten += [
                (tensor, tensor.clone()) for tensor in written if id(notes_on(tensor)) not in self._own_memory
            ]
            result = compat.run_op(op, args, kwargs)
            made = [] if written else [tensor.data for tensor in tensors_in(result)]
            self._own_memory.update(id(notes_on(tensor)) for tensor in made)
            self._kernels.append(_Kernel(kept, made, written))
        return result


class _Capture:
    def __init__(self, cuda_graph: CUDAGraph, *_args: Any, **_kwargs: Any) -> None:
        self.cuda_graph = cuda_graph

    def __enter__(self) -> None:
        self.cuda_graph.capture_begin()

    def __exit__(self, *_error: object) -> None:
        self.cuda_graph.capture_end()


def patches() -> Iterator[Patch]:
    answers = {
        "CUDAGraph": CUDAGraph,
        "graph": _Capture,
        "graph_pool_handle": answering((0, 0)),
        "is_current_stream_capturing": is_capturing,
        "make_graphed_callables": lambda callables, *_args, **_kwargs: callables,
    }
    for name, answer in answers.items():
        yield replace(f"torch.cuda:{name}", answer, "graphs are captured and replayed on the CPU")
