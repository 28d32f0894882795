"""What torch says of the simulated GPU's memory, of which none is ever taken."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import product
from typing import Any

from tensorsight.worker.base import compat
from tensorsight.worker.base.patches import Patch, answering, ignore, replace

CAPACITY = 80 * 2**30
_COUNTS = "memory_allocated max_memory_allocated memory_reserved max_memory_reserved"
_RESETS = "empty_cache reset_peak_memory_stats reset_accumulated_memory_stats"
_EVENTS = "num_alloc_retries num_ooms num_sync_all_streams num_device_alloc num_device_free"
_MEASURES = """allocation segment active inactive_split allocated_bytes reserved_bytes active_bytes
    inactive_split_bytes requested_bytes"""
_POOLS, _METRICS = ("all", "large_pool", "small_pool"), ("current", "peak", "allocated", "freed")


class _Pool:
    id = (0, 0)
    __init__ = ignore


def patches() -> Iterator[Patch]:
    reason, all_free = "no memory is held on the simulated GPU", answering((CAPACITY, CAPACITY))
    for names, answer in {_RESETS: ignore, _COUNTS: answering(0), "memory_stats": _flat_stats}.items():
        yield replace(f"torch.cuda:{names}", answer, reason)
        yield replace(f"torch:accelerator.{names}", answer, reason, "torch<2.9")
    answers: list[tuple[str, Any, str]] = [
        ("torch.cuda:mem_get_info", all_free, ""),
        ("torch:accelerator.get_memory_info", all_free, "torch<2.10"),
        ("torch:accelerator.empty_host_cache", ignore, "torch<2.13"),
        ("torch.cuda:reset_max_memory_allocated reset_max_memory_cached", ignore, ""),
        ("torch.cuda:set_per_process_memory_fraction", ignore, ""),
        ("torch.cuda:get_per_process_memory_fraction", answering(1.0), "torch<2.6"),
        ("torch.cuda:device_memory_used", answering(0), "torch<2.6"),
        ("torch.cuda:memory_stats_as_nested_dict", _nested_stats, ""),
        ("torch.cuda:memory_summary list_gpu_processes", answering(""), ""),
        ("torch.cuda:memory_snapshot", lambda *_args, **_kwargs: [], ""),
        ("torch.cuda:get_allocator_backend", answering("native"), ""),
        ("torch.cuda:MemPool", _Pool, "torch<2.5"),
        ("torch.cuda:use_mem_pool", answering(nullcontext()), "torch<2.5"),
        (compat.ALLOCATOR_CONTROLS, ignore, ""),
        (compat.ALLOCATOR_SNAPSHOT, lambda *_args, **_kwargs: {"segments": [], "device_traces": [[]]}, ""),
    ]
    yield from (replace(target, answer, reason, absent) for target, answer, absent in answers)


def _flat_stats(*_args: Any, **_kwargs: Any) -> dict[str, int]:
    """Each release adds keys, so those that are not listed read as 0 too."""
    keys = map(".".join, product(_MEASURES.split(), _POOLS, _METRICS))
    return defaultdict(int, dict.fromkeys((*_EVENTS.split(), *keys), 0))


def _nested_stats(*_args: Any, **_kwargs: Any) -> dict[str, Any]:
    measures = {name: {pool: dict.fromkeys(_METRICS, 0) for pool in _POOLS} for name in _MEASURES.split()}
    return {**dict.fromkeys(_EVENTS.split(), 0), **measures}
