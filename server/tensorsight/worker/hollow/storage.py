"""Makes tensors that take no memory, and marks the storages whose values are made up."""

from __future__ import annotations

import mmap
import sys
from typing import Any, NamedTuple

import torch

from tensorsight.worker.base.storage import notes_on

_HOLLOW, _CLEARED = "_tensorsight_hollow", "_tensorsight_cleared"
# Without MAP_NORESERVE, Linux refuses a mapping that is larger than its memory. Python names it from 3.13.
_UNRESERVED = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)
# Reading a private page that was never written costs nothing, where reading a shared one allocates it.
_MAPPING: dict[str, Any] = {} if sys.platform == "win32" else {"flags": mmap.MAP_PRIVATE | _UNRESERVED}
_SMALLEST_MAPPING = 2**14
# Taken before the simulation patches it to tag its results as on the CPU.
_from_buffer = torch.frombuffer


class Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype

    @staticmethod
    def of(tensor: torch.Tensor) -> Layout:
        return Layout(tuple(tensor.shape), tensor.stride(), tensor.dtype)


def allocate(layout: Layout) -> torch.Tensor:
    """Zeros that take no memory until they are written."""
    shape, strides, dtype = layout
    last = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    length = 0 if 0 in shape else (last + 1) * dtype.itemsize
    if length < _SMALLEST_MAPPING:
        memory = torch.zeros(length, dtype=torch.uint8, device="cpu")
    else:
        try:
            memory = _from_buffer(mmap.mmap(-1, length, **_MAPPING), dtype=torch.uint8)
        except (OSError, OverflowError) as error:
            raise MemoryError(f"no address space for a tensor of {length} bytes") from error
    return torch.empty(0, dtype=dtype, device="cpu").set_(memory.untyped_storage(), 0, shape, strides)


def is_hollow(value: object) -> bool:
    """Whether a tensor or a storage holds values that were never computed, or that come from such."""
    return _HOLLOW in notes_on(value)


def was_cleared(tensor: torch.Tensor) -> bool:
    return bool(notes_on(tensor).get(_CLEARED))


def mark(tensor: torch.Tensor, cleared: bool = False) -> None:
    notes_on(tensor).update({_HOLLOW: True, _CLEARED: cleared})
