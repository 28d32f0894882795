"""`torch.FloatTensor`, `torch.cuda.FloatTensor` and their like, which no mode is asked about."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

from tensorsight.worker.base.compat import raw_torch
from tensorsight.worker.base.patches import Patch, replace, wrap
from tensorsight.worker.simulation.machine import Machine
from tensorsight.worker.simulation.tags import CPU, Tag, mark, on_gpu, tag_of

_NAMES = "Float Double Half BFloat16 Long Int Short Char Byte Bool"
_REAL = {f"{name}Tensor": getattr(torch, f"{name}Tensor") for name in _NAMES.split()}


class LegacyType(type):
    dtype: torch.dtype
    is_cuda: bool
    machine: Machine

    def __call__(cls, *args: Any, device: Any = None) -> Any:
        machine = cls.machine
        tag = CPU if not cls.is_cuda else machine.current if device is None else machine.tag_for(device)
        return _built(machine, _REAL[cls.__name__](*args), args, tag)

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, _REAL[cls.__name__]) and on_gpu(tag_of(value)) == cls.is_cuda

    def __getattr__(cls, name: str) -> Any:
        return getattr(_REAL[cls.__name__], name)


def patches(machine: Machine) -> Iterator[Patch]:
    reason = "no mode is asked about the legacy types"
    for module in (torch, torch.cuda):
        for name, real in _REAL.items():
            details = {"dtype": real.dtype, "is_cuda": module is torch.cuda, "machine": machine}
            kind = LegacyType(name, (), {"__module__": module.__name__, **details})
            yield replace(f"{module.__name__}:{name}", kind, reason)
    yield wrap("torch:Tensor.__new__", partial(_new_tensor, machine), reason)
    yield wrap("torch:set_default_tensor_type", partial(_set_default, machine), reason)


def named(given: Any) -> Any:
    """The type that an argument of `Tensor.type` names, or None for a dtype."""
    if isinstance(given, str):
        module, _, name = given.rpartition(".")
        given = getattr({"torch": torch, "torch.cuda": torch.cuda}.get(module), name, None)
    # The real ones may have been taken before the simulation began.
    return (
        given if isinstance(given, type) and hasattr(given, "is_cuda") and given is not torch.Tensor else None
    )


def _built(machine: Machine, tensor: torch.Tensor, args: tuple[Any, ...], tag: Tag) -> torch.Tensor:
    if args and isinstance(args[0], torch.Tensor | torch.UntypedStorage | torch.TypedStorage):
        return tensor  # an alias
    if on_gpu(tag):
        machine.start()
        with raw_torch():
            tensor = tensor.clone()  # off NumPy's memory
    mark(tensor, tag)
    return tensor


def _new_tensor(
    machine: Machine, original: Callable[..., Any], kind: type, /, *args: Any, **kwargs: Any
) -> Any:
    on_default = kind is torch.Tensor and machine.legacy_default_is_cuda
    return _built(machine, original(kind, *args, **kwargs), args, machine.current if on_default else CPU)


def _set_default(machine: Machine, _original: Any, given: Any) -> None:
    kind = named(given) or torch.FloatTensor
    machine.legacy_default_is_cuda = kind.is_cuda
    machine.default_device = torch.device("cuda") if kind.is_cuda else None
    torch.set_default_dtype(kind.dtype)
