"""What `torch.cuda` and `torch.accelerator` answer on the simulated machine."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any, NoReturn

import torch

from tensorsight.core.endings import NeedsGpu
from tensorsight.worker.base import compat
from tensorsight.worker.base.errors import EndsTrace
from tensorsight.worker.base.patches import Patch, answering, rebind, replace
from tensorsight.worker.simulation.machine import BeyondSimulation, Machine
from tensorsight.worker.simulation.tags import mark, on_gpu, tag_name, tag_of

_MEMORY = 80 * 2**30
_MEMORY_COUNTS = "memory_allocated max_memory_allocated memory_reserved max_memory_reserved"
_MEMORY_RESETS = "empty_cache reset_peak_memory_stats reset_accumulated_memory_stats"


class _UnknownProperty(EndsTrace, AttributeError):
    """`hasattr` and a default of `getattr` catch it."""


class _Properties:
    name, major, minor, total_memory = "Simulated GPU", 8, 0, _MEMORY
    multi_processor_count, max_threads_per_multi_processor, warp_size = 108, 2048, 32
    clock_rate, memory_clock_rate, memory_bus_width = 1_410_000, 1_593_000, 5120
    L2_cache_size, shared_memory_per_block, shared_memory_per_multiprocessor = 40 * 2**20, 49_152, 167_936
    is_integrated = is_multi_gpu_board = 0
    gcnArchName, uuid = name, "00000000-0000-0000-0000-000000000000"

    def __getattr__(self, name: str) -> NoReturn:
        raise _UnknownProperty(NeedsGpu(f"the simulated CUDA device has no property `{name}`"))


_PROPERTIES = _Properties()
_RealGenerator: Any = torch.Generator


class _Stream:
    """Stands for a stream, and for an event on one."""

    cuda_stream = stream_id = device_index = 0

    def __init__(self, *_args: Any, **_kwargs: Any) -> None:
        self.device = torch.device("cuda", 0)

    def __enter__(self) -> _Stream:
        return self

    def _ignore(self, *_args: Any, **_kwargs: Any) -> None:
        return None

    __exit__ = synchronize = wait = wait_stream = wait_event = record = _ignore

    def record_event(self, event: Any = None) -> Any:
        return event or _Stream()

    def query(self) -> bool:
        return True

    def is_capturing(self) -> bool:
        return False

    def elapsed_time(self, _end: Any) -> float:
        return 1.0


class _Graph:
    """A class, since libraries name it in annotations that are evaluated."""

    def __init__(self, *_args: Any, **_kwargs: Any) -> None:
        _needs_driver()


def patches(machine: Machine) -> Iterator[Patch]:
    reason = "answers for the simulated GPU"
    # Ops run one after another here, so there is nothing to wait for, and no memory is held on a GPU.
    nothing, memory = answering(None), answering((_MEMORY, _MEMORY))
    # Names in `torch.cuda`, names in `torch.accelerator`, and the releases that lack the latter.
    answers: list[tuple[Any, str, str, str]] = [
        (answering(True), "is_available is_bf16_supported", "is_available", "torch<2.6"),
        (lambda: machine.count_gpus(), "device_count", "device_count", "torch<2.6"),
        (lambda: machine.current, "current_device", "current_device_index current_device_idx", "torch<2.6"),
        (machine.select, "set_device", "set_device_index set_device_idx", "torch<2.6"),
        (answering(torch.device("cuda")), "", "current_accelerator", "torch<2.6"),
        (_Stream, "Stream Event current_stream default_stream", "current_stream", "torch<2.6"),
        (nothing, "synchronize set_stream", "synchronize set_stream", "torch<2.6"),
        (nothing, _MEMORY_RESETS, _MEMORY_RESETS, "torch<2.9"),
        (answering(0), _MEMORY_COUNTS, _MEMORY_COUNTS, "torch<2.9"),
        (answering(defaultdict(int)), "memory_stats", "memory_stats", "torch<2.9"),
        (memory, "mem_get_info", "get_memory_info", "torch<2.10"),
    ]
    for answer, in_cuda, in_accelerator, absent in answers:
        yield from (replace(f"torch.cuda:{name}", answer, reason) for name in in_cuda.split())
        yield replace(f"torch:accelerator.{in_accelerator}", answer, reason, absent)
    only_in_cuda = {
        "init ipc_collect set_rng_state_all set_sync_debug_mode set_per_process_memory_fraction": nothing,
        "reset_max_memory_allocated reset_max_memory_cached": nothing,
        "is_current_stream_capturing": answering(False),
        "get_device_properties": answering(_PROPERTIES),
        "get_device_name": answering(_PROPERTIES.name),
        "get_device_capability": answering((_PROPERTIES.major, _PROPERTIES.minor)),
        "memory_summary": answering(""),
        "stream": answering(nullcontext()),
        "get_rng_state": lambda *_args, **_kwargs: torch.get_rng_state(),
        "get_rng_state_all": lambda: [torch.get_rng_state() for _ in range(machine.count_gpus())],
        "set_rng_state": _set_rng_state,
        "initial_seed": torch.initial_seed,
        "nvtx.range_push range_pop mark": answering(0),
    }
    yield from (replace(f"torch.cuda:{names}", answer, reason) for names, answer in only_in_cuda.items())
    yield replace(compat.CUDA_DEVICE_EXCHANGES, machine.select, reason)
    yield replace("torch:Tensor.record_stream", nothing, reason)
    yield replace("torch.backends.cudnn:m.is_acceptable", answering(False), "the CPU's kernels do the work")
    yield replace("torch:Generator", _generator_type(machine), "a generator has a simulated device too")
    reason = "only a real driver can do this"
    yield replace(compat.CUDA_START, _needs_driver, reason)
    yield replace("torch.cuda:CUDAGraph", _Graph, reason)
    yield replace(
        "torch.nn.parallel.comm:scatter gather broadcast broadcast_coalesced", _needs_driver, reason
    )
    for module in ("random", "memory"):
        yield rebind(f"torch.cuda.{module}:", "it has the same functions as `torch.cuda`")


def _set_rng_state(new_state: torch.Tensor, *_args: Any, **_kwargs: Any) -> None:
    """All devices draw from the CPU's generator, which has no use for the state of a real GPU's."""
    if new_state.shape == torch.get_rng_state().shape:
        torch.set_rng_state(new_state)


def _needs_driver(*_args: Any, **_kwargs: Any) -> NoReturn:
    raise BeyondSimulation("the program calls into the CUDA driver")


def _generator_type(machine: Machine) -> type:
    class AnyGenerator(type(_RealGenerator)):  # type: ignore[misc]
        def __instancecheck__(cls, value: Any) -> bool:
            return isinstance(value, _RealGenerator)

    class Generator(_RealGenerator, metaclass=AnyGenerator):
        def __new__(cls, device: Any = "cpu") -> Any:
            tag = machine.tag_for(device)
            if not on_gpu(tag):
                return _RealGenerator(device)
            generator = super().__new__(cls)
            mark(generator, tag)
            return generator

        @property
        def device(self) -> torch.device:
            return torch.device(tag_name(tag_of(self)))

    return Generator
