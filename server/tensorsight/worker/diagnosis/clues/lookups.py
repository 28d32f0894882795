"""Errors about a name: an attribute, a key, a variable or a parameter that is not there."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

import torch

from tensorsight.core.error_texts import ErrorText
from tensorsight.core.evidence import Lookup
from tensorsight.worker.base.errors import text_of
from tensorsight.worker.diagnosis.clues.frames import UNKNOWN, Frame

_MOST_NAMES = 1500
_LOOKING_UP = ("__getattr__", "__getitem__", "__missing__", "__getattribute__")


class Missed(NamedTuple):
    """`frame` counts from the innermost. `subjects` are the holder and then the key, as written there."""

    lookup: Lookup
    frame: int
    subjects: list[ast.expr]


def missed_by(error: BaseException, frames: list[Frame]) -> Missed | None:
    text = text_of(error)
    if isinstance(error, NameError):
        quoted = (match[1] for match in ErrorText.QUOTED_WORD.findall(text))
        name = getattr(error, "name", None) or next(quoted, "")
        known = [*frames[0].locals, *frames[0].entry.tb_frame.f_globals]
        return Missed(Lookup("variable", name, _names(known)), 0, [])
    if isinstance(error, TypeError):
        return _of_parameter(text, frames)
    # A config object or a module raises a few frames below the line that asked it.
    for at in reversed(range(len(frames))):
        if at == 0 or frames[at - 1].code.co_name in _LOOKING_UP:
            nodes = [node for part in frames[at].failing for node in ast.walk(part)]
            for lookup, subjects in _failed_lookups(error, frames[at], nodes):
                return Missed(lookup, at, subjects)
    return None


def _failed_lookups(
    error: BaseException, frame: Frame, nodes: list[ast.AST]
) -> Iterator[tuple[Lookup, list[ast.expr]]]:
    for node in nodes:
        if isinstance(node, ast.Attribute) and isinstance(error, AttributeError) and node.attr == error.name:
            holder = frame.value_of(node.value)
            if holder is UNKNOWN or type(holder) is type(error.obj):
                keys = error.obj if isinstance(error.obj, Mapping) else ()
                lookup = Lookup("attribute", node.attr, _names([*keys, *dir(error.obj)]))
                yield lookup._replace(of_tensors=hasattr(torch.Tensor, node.attr)), [node.value]
        elif isinstance(node, ast.Subscript) and isinstance(error, KeyError):
            holder, key = frame.value_of(node.value), frame.value_of(node.slice)
            is_table = isinstance(holder, Mapping | torch.nn.ModuleDict) or hasattr(type(holder), "columns")
            if is_table and isinstance(key, str) and key not in holder:
                yield Lookup("key", key, _names(holder)), [node.value, node.slice]


def _of_parameter(text: str, frames: list[Frame]) -> Missed | None:
    """The function never began, so the innermost frame is its caller's."""
    if not (found := ErrorText.WRONG_PARAMETERS.findall(text)):
        return None
    function = found[0][1].rpartition(".")[2]
    name = next((match[1] for match in ErrorText.QUOTED_WORD.findall(text)), "")
    calls = (
        (frame, node)
        for frame in frames
        for part in frame.failing
        for node in ast.walk(part)
        if isinstance(node, ast.Call)
    )
    callees = (_function_named(function, frame.value_of(call.func)) for frame, call in calls)
    known = next((inspect.getfullargspec(callee) for callee in callees if callee), None)
    names = _names([*known.args, *known.kwonlyargs]) if known else ()
    kind: Any = {"missing": "argument", "got an unexpected": "keyword"}.get(found[0][2], "arguments")
    return Missed(Lookup(kind, name, tuple(item for item in names if item != "self")), 0, [])


def _function_named(name: str, callee: Any) -> Any:
    """The function itself, or the `__init__` or `forward` that the call leads to."""
    for found in (callee, inspect.getattr_static(callee, name, None)):
        if inspect.isfunction(inner := getattr(found, "__func__", found)) and inner.__name__ == name:
            return inspect.unwrap(inner)
    return None


def _names(found: Iterable[Any]) -> tuple[str, ...]:
    names = (name for name in found if isinstance(name, str) and not name.startswith("__"))
    return tuple(islice(dict.fromkeys(names), _MOST_NAMES))
