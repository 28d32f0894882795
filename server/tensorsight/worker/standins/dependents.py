"""Follows a value through the program's source by its names, in no order and with no scopes.

That errs towards "depends", which costs a finding and never blames the user.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping

from tensorsight.core.functions import Definition
from tensorsight.core.ops import family
from tensorsight.core.source import Span

_FILLS = family("append extend insert add update setdefault")


class Dependents:
    """The names whose values may depend on the expression at `origin`."""

    def __init__(self, trees: Mapping[str, ast.Module], origin: Span) -> None:
        self._trees = trees
        self._origins = set(self._calls_at(origin))
        self._names: set[str] = set()
        nodes = [node for tree in trees.values() for node in ast.walk(tree)]
        self._parameters = _parameters_by_name(nodes)
        while fresh := {name for node in nodes for name in self._affected_by(node)} - self._names:
            self._names |= fresh

    def include(self, span: Span) -> bool:
        """Whether the code on these lines reads one of them."""
        return any(self._reads(node) for node in self._on_lines(span))

    def _on_lines(self, span: Span) -> Iterator[ast.expr]:
        for node in ast.walk(self._trees[span.path]):
            if isinstance(node, ast.expr) and span.line <= node.lineno <= span.end_line:
                yield node

    def _calls_at(self, span: Span) -> Iterator[ast.AST]:
        return (node for node in self._on_lines(span) if isinstance(node, ast.Call))

    def _reads(self, *nodes: ast.AST | None) -> bool:
        parts = (part for node in nodes if node for part in ast.walk(node))
        return any(part in self._origins or _name(part) in self._names for part in parts)

    def _affected_by(self, node: ast.AST) -> Iterator[str]:
        match node:
            case ast.Assign() | ast.AugAssign() | ast.AnnAssign() | ast.NamedExpr():
                if self._reads(node.value):
                    yield from _written(node)
            case ast.For(iter=given) | ast.With(items=[given, *_]) if self._reads(given):
                yield from _written(node)
            case ast.Call(func=callee, args=args, keywords=keywords):
                if getattr(callee, "attr", None) in _FILLS and self._reads(*args):
                    yield from _written(node)
                parameters = self._parameters.get(_name(callee), ())
                yield from (name for name, item in zip(parameters, args, strict=False) if self._reads(item))
                yield from (item.arg for item in keywords if item.arg and self._reads(item.value))
            case ast.FunctionDef(name=name) if not name.startswith("__"):
                if self._reads(
                    *(part for part in ast.walk(node) if isinstance(part, ast.Return | ast.Yield))
                ):
                    yield name
            case ast.ClassDef(name=name):
                if any(
                    isinstance(part, ast.Attribute) and part.attr in self._names for part in ast.walk(node)
                ):
                    yield name


def _name(node: ast.AST) -> str:
    """Of a variable or an attribute, or else "". An item goes by the name of its container."""
    while isinstance(node, ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


def _written(node: ast.AST) -> Iterator[str]:
    for part in ast.walk(node):
        if isinstance(getattr(part, "ctx", None), ast.Store):
            yield from filter(None, [_name(part)])
        elif isinstance(part, ast.Attribute) and part.attr in _FILLS:
            yield from filter(None, [_name(part.value)])


def _parameters_by_name(nodes: list[ast.AST]) -> dict[str, list[str]]:
    """A class takes those of its `__init__`."""
    named = [(node.name, node) for node in nodes if isinstance(node, Definition)]
    for kind in (node for node in nodes if isinstance(node, ast.ClassDef)):
        named += [
            (kind.name, item)
            for item in kind.body
            if isinstance(item, Definition) and item.name == "__init__"
        ]
    return {
        name: [item.arg for item in node.args.posonlyargs + node.args.args if item.arg not in ("self", "cls")]
        for name, node in named
    }
