"""Reads a tensor's elements without the program, or any mode, noticing."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from tensorsight.worker.base.compat import raw_torch, transforms_are_active, without_dispatch_modes
from tensorsight.worker.hollow import is_hollow

_FLOATS = (torch.float32, torch.float16, torch.bfloat16, torch.float64)
_DTYPES = (*_FLOATS, torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool)


@contextmanager
def unobserved() -> Iterator[None]:
    """The functions here need it."""
    with raw_torch(), without_dispatch_modes():
        yield


def is_readable(tensor: torch.Tensor | None) -> bool:
    if tensor is None or type(tensor) not in (torch.Tensor, torch.nn.Parameter) or transforms_are_active():
        return False
    is_plain = tensor.layout == torch.strided and not tensor.is_nested and not tensor.is_meta
    if not is_plain or tensor.dtype not in _DTYPES or not tensor.numel():
        return False
    try:
        tensor.untyped_storage()
    except (RuntimeError, ValueError):  # what a transform has left behind
        return False
    return not is_hollow(tensor)


def non_finite_in(tensor: torch.Tensor | None) -> float | None:
    """NaN if it has one, or else an infinity that it has. It takes one pass and no memory."""
    if tensor is None or tensor.dtype not in _FLOATS or not is_readable(tensor):
        return None
    ends = map(float, tensor.detach().aminmax())
    return next((end for end in ends if not math.isfinite(end)), None)


def first_index(tensor: torch.Tensor, value: float) -> tuple[int, ...]:
    matches = tensor.isnan() if math.isnan(value) else tensor == value
    position, index = int(matches.flatten().byte().argmax()), []
    for size in reversed(tensor.shape):
        position, at = divmod(position, size)
        index.append(at)
    return tuple(reversed(index))


def element_of(operand: torch.Tensor, shape: torch.Size, index: tuple[int, ...]) -> float | None:
    """None if the operand does not broadcast to this shape."""
    fits = all(size in (1, other) for size, other in zip(operand.shape[::-1], shape[::-1], strict=False))
    if not fits or operand.dim() > len(shape) or not is_readable(operand):
        return None
    return float(operand.detach().expand(shape)[index])
