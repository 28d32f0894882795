"""Works out what an op gives, without running it at its size.

The meta kernel gives the shapes. It skips most checks of dtypes, so the real kernel also runs, on operands
of one element each.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from tensorsight.core.error_texts import ErrorText
from tensorsight.worker.base import compat
from tensorsight.worker.base.calls import Call
from tensorsight.worker.hollow.storage import Layout

_PLANS_KEPT = 50_000
_plans: dict[Any, Plan | None] = {}


class Plan(NamedTuple):
    """`result` has a Layout for each new tensor, and an Operand for each that the op hands back."""

    result: Any
    largest: int


class Operand(NamedTuple):
    position: int


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    if type(value) in (list, tuple):
        return type(value)([mapped(item, change) for item in value])
    return change(value)


def leaves(value: Any) -> list[Any]:
    return [leaf for item in value for leaf in leaves(item)] if type(value) in (list, tuple) else [value]


def tensors_of(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, torch.Tensor)]


def plan_for(call: Call) -> Plan | None:
    """None if only the real kernel can answer: the call is wrong, or its shapes depend on values."""
    # An optimizer passes other numbers at each step, and they change no shape.
    elementwise = torch.Tag.pointwise in call.function.tags or compat.is_foreach(call.function)  # type: ignore[attr-defined]

    def key_of(value: Any) -> Any:
        kind = type(value)
        if issubclass(kind, torch.Tensor):
            return value.shape, value.stride(), value.dtype
        if issubclass(kind, list | tuple):
            return tuple(map(key_of, value))
        if kind.__name__ == "Generator" or (elementwise and kind is float):
            return kind
        return kind, value

    key = (call.function, key_of(call.args), key_of(tuple(call.kwargs.items())), torch.get_default_dtype())
    if key not in _plans:
        if len(_plans) > _PLANS_KEPT:
            _plans.clear()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            _plans[key] = _plan(call)
    return _plans[key]


def _plan(call: Call) -> Plan | None:
    meta = _changed(call, lambda _, value: _on_meta(value))
    if "device" in compat.parameter_names(call.function):
        meta.kwargs["device"] = torch.device("meta")
    operands = tensors_of((meta.args, list(meta.kwargs.values())))
    before = [operand.shape for operand in operands]
    try:
        result = meta.run()
    except NotImplementedError:
        # With no result, no shape is needed. Older releases lack meta kernels for fused optimizers.
        return Plan(None, 0) if compat.returns_nothing(call.function) else None
    except Exception:
        return None
    positions = {id(operand): at for at, operand in enumerate(operands)}
    resizes = before != [operand.shape for operand in operands]
    if resizes or any(item.layout != torch.strided for item in tensors_of(result)):
        return None
    try:
        dtypes = iter(_real_dtypes(call) if operands else ())
    except TypeError:
        return None

    def describe(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        layout = Layout.of(value)._replace(dtype=next(dtypes, value.dtype))
        return Operand(positions[id(value)]) if id(value) in positions else layout

    largest = max((math.prod(item.shape) for item in tensors_of(result)), default=0)
    return Plan(mapped(result, describe), largest)


def _real_dtypes(call: Call) -> list[torch.dtype]:
    """The dtypes of the results, or none if the op cannot be shrunk. A TypeError if it refuses its own."""
    sizes = compat.size_parameters(call.function)

    def shrunk(name: str, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return torch.zeros([min(size, 1) for size in value.shape], dtype=value.dtype, device="cpu")
        return min(value, 1) if name in sizes and type(value) is int else value

    # Some backward kernels trust their sizes, and would write out of bounds.
    if "backward" in str(call.function):
        return []
    try:
        return [item.dtype for item in tensors_of(_changed(call, shrunk).run())]
    except Exception as error:
        if ErrorText.ABOUT_DTYPES.found_in(error):
            raise TypeError from error
        return []


def _on_meta(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")
    return None if isinstance(value, torch.Generator) else value


def _changed(call: Call, change: Callable[[str, Any], Any]) -> Call:
    def argument(name: str, value: Any) -> Any:
        return mapped(value, lambda leaf: change(name, leaf))

    args = tuple(map(argument, compat.parameter_names(call.function), call.args))
    return Call(call.function, args, {name: argument(name, value) for name, value in call.kwargs.items()})
