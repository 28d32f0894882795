"""Reads what a `forward` says of its inputs: annotations, shape comments, unpacking and einops patterns."""

from __future__ import annotations

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

_AXIS = r"[\w*]+"
_SHAPE = rf"[(\[]\s*({_AXIS}(?:\s*[,x×]\s+{_AXIS}|,{_AXIS})+)\s*[)\]]"  # noqa: RUF001


class ShapeHint(NamedTuple):
    """`axes` holds a name or a number for each dimension. `kind` is "float", "int" or "bool"."""

    axes: tuple[str, ...]
    kind: str | None = None


def source_of(value: Any) -> str:
    return _source_of(getattr(value, "__func__", value))


@cache
def _source_of(value: Any) -> str:
    try:
        return textwrap.dedent(inspect.getsource(value))
    except (OSError, TypeError, SyntaxError):
        return ""


def hints_for(forward: Any, name: str, is_first: bool) -> Iterator[ShapeHint]:
    text = source_of(forward)
    if typed := re.search(
        rf"\b{name}\s*:\s*[\"']?(?:\w+\.)?(Float|Int|Bool|Shaped|UInt)\w*\[[\w.]+,\s*[\"']([^\"']*)", text
    ):
        axes = tuple(axis.rpartition("=")[2].strip("#*") for axis in typed[2].split())
        yield ShapeHint(axes, {"Int": "int", "UInt": "int", "Bool": "bool"}.get(typed[1], "float"))
    remarks = [*re.findall(r"#.*", text), *(inspect.getdoc(forward) or "").splitlines()]
    for remark in remarks:
        said = re.search(
            rf"\b({name}{'|[Ii]nput' if is_first else ''})\b[^(\[]*(?:\(\w+\)[^(\[]*)?{_SHAPE}", remark
        )
        if said:
            yield ShapeHint(tuple(re.split(r"\s*,\s*|\s*[x×]\s+", said[2])))  # noqa: RUF001
    yield from _from_code(text, name)


def _from_code(text: str, name: str) -> Iterator[ShapeHint]:
    if unpacked := re.search(rf"(\w+(?:, *\w+)+) *= *{name}\.(?:shape|size\(\))(?![\w\[])", text):
        yield ShapeHint(tuple(re.split(r", *", unpacked[1])))
    if pattern := re.search(rf"(?:rearrange|reduce|repeat)\(\s*{name},\s*[\"']([^\"'.]*?)\s*->", text):
        yield ShapeHint(einops_axes(pattern[1]))


def einops_axes(pattern: str) -> tuple[str, ...]:
    """`b c (h p1) (w p2)` has the axes b, c, h and w."""
    return tuple(
        group.split()[0] if group.strip() else plain or "1"
        for group, plain in re.findall(r"\(([^)]*)\)|(\w+)", pattern)
    )


def members_read(source: str, name: str) -> tuple[list[str], list[str]]:
    """The attributes and the keys that some code reads from a config object."""
    attributes, keys = [], []
    try:
        tree = ast.parse(source)
    except SyntaxError:  # a method that cannot be dedented
        return [], []
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute | ast.Subscript) and ast.unparse(node.value) in (
            name,
            f"self.{name}",
        ):
            if isinstance(node, ast.Attribute):
                attributes.append(node.attr)
            elif isinstance(node.slice, ast.Constant) and isinstance(node.slice.value, str):
                keys.append(node.slice.value)
    return list(dict.fromkeys(attributes)), list(dict.fromkeys(keys))
