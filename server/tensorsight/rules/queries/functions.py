"""The parts of a custom `autograd.Function`, read from its source."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.rules.context import Context, Site
from tensorsight.rules.queries import numbers
from tensorsight.static.syntax.tree import Function


def method_of(cls: ast.ClassDef, name: str) -> Function | None:
    return next((item for item in cls.body if isinstance(item, Function) and item.name == name), None)


def returns_of(function: Function) -> list[ast.expr]:
    """What each `return` of a function gives."""
    statements = numbers.own_statements(function)
    return [item.value for item in statements if isinstance(item, ast.Return) and item.value]


def parts_of(returned: ast.expr) -> list[ast.expr]:
    return returned.elts if isinstance(returned, ast.Tuple) else [returned]


def function_classes(context: Context) -> Iterator[tuple[Site, Function, Function]]:
    """Each custom Function in the file, with its forward and its backward."""
    for file, cls, base in context.usage.classes:
        if base == "torch.autograd.Function" and isinstance(cls, ast.ClassDef):
            forward, backward = method_of(cls, "forward"), method_of(cls, "backward")
            if forward and backward:
                yield Site(file, cls), forward, backward
