"""Writes values as Python that makes their like, so that a module can be built and called again."""

from __future__ import annotations

import argparse
import dataclasses
import enum
import sys
from collections.abc import Callable, Mapping
from functools import partial
from types import FrameType, SimpleNamespace
from typing import Any

import torch

from tensorsight.worker.base.compat import raw_torch

_LONGEST = 600
_MOST_ITEMS = 64
_DEEPEST_CONSTRUCTOR = 24
_VARARGS, _VARKEYWORDS = 4, 8


class Unwritable(Exception):
    pass


def constructor_frame(module: torch.nn.Module) -> FrameType | None:
    """The outermost of the `__init__` methods that are running on a module."""
    frame: FrameType | None = sys._getframe(1)
    found = None
    for _ in range(_DEEPEST_CONSTRUCTOR):
        if frame is None:
            break
        code = frame.f_code
        if code.co_name == "__init__" and code.co_argcount:
            if frame.f_locals.get(code.co_varnames[0]) is not module:
                break
            found = frame
        frame = frame.f_back
    return found


def constructor_arguments(frame: FrameType) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """What a running `__init__` was given, without what equals its defaults."""
    code, values = frame.f_code, frame.f_locals
    count = code.co_argcount + code.co_kwonlyargcount
    names, extra = code.co_varnames[1:count], iter(code.co_varnames[count:])
    rest = tuple(values.get(next(extra), ())) if code.co_flags & _VARARGS else ()
    keywords = dict(values.get(next(extra), {})) if code.co_flags & _VARKEYWORDS else {}
    function = type(values[code.co_varnames[0]]).__init__
    positional = code.co_varnames[1 : code.co_argcount]
    defaults = dict(
        zip(reversed(positional), reversed(getattr(function, "__defaults__", None) or ()), strict=False)
    )
    defaults |= getattr(function, "__kwdefaults__", None) or {}
    leading = positional if rest else ()
    given = {name: values.get(name) for name in names if name not in leading}
    given = {
        name: value for name, value in given.items() if name not in defaults or value is not defaults[name]
    }
    return (*(values.get(name) for name in leading), *rest), given | keywords


class Renderer:
    """`local` gives what a name means where the text will be read. `built` gives a module's own text."""

    def __init__(self, local: Callable[[str], Any], built: Callable[[torch.nn.Module], str | None]) -> None:
        self._local = local
        self._built = built

    def arguments(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> str | None:
        try:
            with raw_torch():
                text = self._listed(args, kwargs)
        except (Unwritable, RecursionError, RuntimeError):
            return None
        return text if len(text) <= _LONGEST else None

    def name(self, value: Any) -> str:
        name, module = getattr(value, "__name__", ""), getattr(value, "__module__", None) or ""
        if name and self._local(name) is value:
            return name
        for home in ("torch.nn", "torch.nn.functional", "torch", module):
            if name and home != "__main__" and vars(sys.modules.get(home, torch)).get(name) is value:
                return name if home == "builtins" else f"{home}.{name}"
        raise Unwritable

    def _listed(self, args: Any, kwargs: Mapping[str, Any]) -> str:
        if len(args) + len(kwargs) > _MOST_ITEMS:
            raise Unwritable
        return ", ".join(
            [*map(self._text, args), *(f"{key}={self._text(item)}" for key, item in kwargs.items())]
        )

    def _text(self, value: Any) -> str:
        if isinstance(value, enum.Enum):
            return f"{self.name(type(value))}.{value.name}"
        if value is None or type(value) in (bool, int, float, str, torch.dtype):
            return (
                repr(value)
                if value == value and value not in (float("inf"), -float("inf"))
                else f"float('{value}')"
            )
        if isinstance(value, torch.Tensor):
            return _tensor(value)
        if type(value) in (tuple, torch.Size, list):
            items = self._listed(value, {})
            return f"[{items}]" if type(value) is list else f"({items}{',' * (len(value) == 1)})"
        if isinstance(value, dict) and len(value) <= _MOST_ITEMS:
            return f"{{{', '.join(f'{self._text(key)}: {self._text(item)}' for key, item in value.items())}}}"
        if isinstance(value, torch.nn.Module) and (text := self._built(value)):
            return text
        if type(value).__module__ == "numpy" and not getattr(value, "ndim", 1):
            return self._text(value.item())
        if isinstance(value, partial):
            return f"functools.partial({self._listed((value.func, *value.args), value.keywords)})"
        if isinstance(value, argparse.Namespace | SimpleNamespace):
            return f"types.SimpleNamespace({self._listed((), vars(value))})"
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            fields = (field for field in dataclasses.fields(value) if field.init)
            changed = {
                field.name: item
                for field in fields
                if (item := getattr(value, field.name)) is not field.default
            }
            return f"{self.name(type(value))}({self._listed((), changed)})"
        return self.name(value)


def _tensor(tensor: torch.Tensor) -> str:
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_meta:
        raise Unwritable
    sizes = ", ".join(map(str, tensor.shape)) or "()"
    if tensor.dtype == torch.bool:
        return f"torch.{'ones' if tensor.any() else 'zeros'}({sizes}, dtype=torch.bool)"
    dtype = "" if tensor.dtype in (torch.float32, torch.int64) else f", dtype={tensor.dtype}"
    if tensor.is_floating_point() or tensor.is_complex():
        return f"torch.randn({sizes}{dtype})"
    highest = max(int(tensor.max()), 0) if tensor.numel() else 0
    return f"torch.randint({highest + 1}, {tuple(tensor.shape)}{dtype})"
