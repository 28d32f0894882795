"""cuDNN, NCCL and the attention kernels, as a program sees them. The CPU's kernels do the work."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from functools import partial

import torch

from tensorsight.worker.base import compat
from tensorsight.worker.base.patches import REMOVED, Patch, answering, replace
from tensorsight.worker.base.usercode import UserCode

_CUDA, _CUDNN, _NCCL = "12.8", 91_000, (2, 27, 3)


def patches(code: UserCode) -> Iterator[Patch]:
    yield replace("torch.backends.cudnn:m.is_acceptable", answering(False), "the CPU's kernels do the work")
    reason, wanted = "the CPU may have no other kernel for what CUDA's take", [True]
    yield replace(compat.SET_MATH_ATTENTION, partial(wanted.__setitem__, 0), reason)
    yield replace(compat.GET_MATH_ATTENTION, partial(wanted.__getitem__, 0), reason)
    if not torch.backends.cuda.is_built():
        reason = "a program that finds a GPU takes it that torch was built for one"
        # torch's own module, `m`, goes on seeing the truth.
        yield replace("torch.backends.cudnn:is_available", answering(True), reason)
        yield replace("torch.backends.cudnn:version", answering(_CUDNN), reason)
        yield replace("torch.cuda.nccl:version", answering(_NCCL), reason)
        yield replace("torch.version:__dict__[cuda]", REMOVED, reason)
        yield replace("torch.version:__dict__[__getattr__]", partial(_version_of, code), reason)


def _version_of(code: UserCode, name: str) -> str | None:
    """A library would go on to load its own build for that release."""
    if name != "cuda":
        raise AttributeError(f"module 'torch.version' has no attribute {name!r}")
    return _CUDA if code.called_directly(sys._getframe(1)) else None
