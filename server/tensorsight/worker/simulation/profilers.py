"""Profilers and their markers. Only the CPU's work is there to be timed."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from tensorsight.worker.base.patches import Patch, answering, ignore, replace, wrap
from tensorsight.worker.simulation.machine import BeyondSimulation


class _Runtime:
    """What `torch.cuda.cudart()` gives."""

    cudaProfilerStart = cudaProfilerStop = answering(0)

    def __getattr__(self, name: str) -> NoReturn:
        raise BeyondSimulation(f"the program calls `{name}` in the CUDA runtime")


def patches() -> Iterator[Patch]:
    reason = "no profiler watches the simulated GPU"
    yield replace("torch.cuda:nvtx.range_push range_pop range_start range_end mark", answering(0), reason)
    yield replace("torch.cuda:profiler.start stop", ignore, reason)
    yield replace("torch.cuda:check_error", ignore, reason)
    yield replace("torch.cuda:cudart", _Runtime, reason)
    yield replace("torch.autograd.profiler:emit_nvtx.__enter__ __exit__", ignore, reason)
    yield wrap("torch.autograd.profiler:profile.__init__", _on_cpu, reason)


def _on_cpu(original: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
    if kwargs.pop("use_cuda", False) or kwargs.get("use_device") == "cuda":
        kwargs |= {"use_device": None, "use_cpu": True}
    original(*args, **kwargs)
