"""What `instrument` looks for in a syntax tree: plain Python, and checks such as `step % 100 == 0`."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

from tensorsight.core.ops import family

REPEATED = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp, ast.Lambda)
_TORCH_NAMES = family("torch nn F backward zero_grad cuda forward")
# What these define or declare outlasts one run through the code.
_LASTING = frozenset({ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Global, ast.Nonlocal})
_HANDING_OUT = frozenset({ast.Return, ast.Yield})
_COUNTER_PARTS = (ast.Name, ast.Attribute, ast.Constant, ast.BinOp, ast.Add, ast.Sub, ast.Mult, ast.Load)
_Node = TypeVar("_Node", bound=ast.AST)


class _NotPlain(Exception):
    pass


class Part(NamedTuple):
    """Where an expression is held: in a node's fields, or in a list."""

    holder: Any
    key: str | int

    def get(self) -> ast.expr:
        expression: ast.expr = self.holder[self.key]
        return expression

    def set(self, expression: ast.expr) -> None:
        self.holder[self.key] = expression


def repeated_parts(node: ast.expr) -> list[Part]:
    """The expressions that a comprehension evaluates for each item, or a lambda for each call."""
    parts = [Part(vars(node), name) for name in ("elt", "key", "value", "body") if name in node._fields]
    for at, generator in enumerate(getattr(node, "generators", ())):
        parts += [Part(vars(generator), "iter")] * (at > 0)
        parts += [Part(generator.ifs, position) for position in range(len(generator.ifs))]
    return [part for part in parts if not isinstance(part.get(), ast.Constant | ast.Starred)]


def plain_copy(nodes: list[_Node], hands_out_samples: bool) -> list[_Node] | None:
    """None for code that must always keep its probes."""
    refused = _LASTING | _HANDING_OUT if hands_out_samples else _LASTING

    def copied(value: Any) -> Any:
        kind: Any = type(value)
        if kind is list:
            return [copied(item) for item in value]
        if not isinstance(value, ast.AST) or not (fields := vars(value)):
            return value
        if kind in refused or (fields.get("id") or fields.get("attr")) in _TORCH_NAMES:
            raise _NotPlain
        twin = kind.__new__(kind)
        vars(twin).update(fields, **{name: copied(fields[name]) for name in kind._fields if name in fields})
        return twin

    try:
        return [copied(node) for node in nodes]
    except (_NotPlain, RecursionError):
        return None


def remainders(test: ast.expr) -> Iterator[tuple[ast.AST, int]]:
    """Each `count % period` of an `if`, with the remainder that it waits for. -1 is the highest."""
    match test:
        case ast.BoolOp(values=parts):
            yield from (found for part in parts for found in remainders(part))
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            yield from remainders(operand)
        case ast.Compare(left=ast.BinOp() as left, ops=[ast.Eq() | ast.NotEq()], comparators=[wanted]):
            highest = ast.BinOp(left.right, ast.Sub(), ast.Constant(1))
            if isinstance(wanted, ast.Constant) and type(wanted.value) is int:
                yield from ((node, wanted.value) for node, _ in remainders(left))
            elif ast.dump(wanted) == ast.dump(highest):
                yield from ((node, -1) for node, _ in remainders(left))
        case ast.BinOp(op=ast.Mod(), left=count):
            if all(isinstance(part, _COUNTER_PARTS) for part in ast.walk(count)):
                yield test, 0
