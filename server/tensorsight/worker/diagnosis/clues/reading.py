"""Which expressions a raising line depends on. This is syntax alone."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tensorsight.core.evidence import Aspect
from tensorsight.core.ops import family

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

# What a condition asks of a tensor, by the attribute or function that it asks with.
_ASPECTS: dict[str, Aspect] = {
    **dict.fromkeys(family("dtype is_floating_point is_complex type"), "dtype"),
    **dict.fromkeys(family("shape size ndim dim numel len ndimension"), "shape"),
    **dict.fromkeys(family("device is_cuda"), "device"),
    **dict.fromkeys(family("min max any all item unique sum isnan isfinite isinf"), "values"),
    **dict.fromkeys(family("isinstance is_tensor"), "kind"),
}
_ASSERTING = family("_assert _check _check_value _check_type _check_index")


class Read(NamedTuple):
    """An expression, what is asked of it, and the expressions that it is compared with."""

    node: ast.expr
    aspect: Aspect | None = None
    rivals: tuple[ast.expr, ...] = ()


def is_path(node: ast.AST) -> bool:
    """A name, with any attributes and simple subscripts. Reading it again has no effect."""
    match node:
        case ast.Attribute(value=owner):
            return is_path(owner)
        case ast.Subscript(value=owner, slice=ast.Constant() | ast.UnaryOp(operand=ast.Constant())):
            return is_path(owner)
        case ast.Subscript(value=owner, slice=key):
            return is_path(owner) and is_path(key)
    return isinstance(node, ast.Name)


def reads_in(
    node: ast.AST, aspect: Aspect | None = None, rivals: tuple[ast.expr, ...] = ()
) -> Iterator[Read]:
    """The paths in an expression, from left to right."""
    match node:
        case ast.Attribute(value=owner, attr=name) if name in _ASPECTS:
            yield from reads_in(owner, _ASPECTS[name], rivals)
            # Its owner may be no tensor, as in `self.size`.
            yield from [Read(node, aspect, rivals)] if is_path(node) else ()
        case ast.Subscript(value=ast.Attribute(attr="shape") as sizes):
            yield from reads_in(sizes, aspect, rivals)
        case ast.Name(id="self"):
            pass
        case ast.expr() if is_path(node):
            yield Read(node, aspect, rivals)
        case ast.Compare(left=left, comparators=others):
            sides = (left, *others)
            for side in sides:
                yield from reads_in(side, aspect, tuple(other for other in sides if other is not side))
        case ast.Call(func=callee, args=args, keywords=keywords):
            asked = _ASPECTS.get(getattr(callee, "id", None) or getattr(callee, "attr", ""))
            if isinstance(callee, ast.Attribute):
                yield from reads_in(callee.value, asked or aspect, rivals if asked else ())
            for given in (*args, *keywords):
                yield from reads_in(given, asked or aspect, rivals if asked else ())
        case _:
            for child in ast.iter_child_nodes(node):
                yield from reads_in(child, aspect)


def condition_of(path: list[ast.AST]) -> list[ast.expr] | None:
    """The tests that led to a `raise` or an assertion, the nearest first. None if the line is neither.

    `path` leads from the module down to that line.
    """
    at, statement = next(
        (at, node) for at, node in reversed(list(enumerate(path))) if isinstance(node, ast.stmt)
    )
    match statement:
        case ast.Assert(test=test):
            return [test]
        case ast.Expr(value=ast.Call(func=ast.Attribute(attr=name), args=[test, *_])) if name in _ASSERTING:
            return [test]
        case ast.Raise():
            return _guards(path[: at + 1])
    return None


def _guards(path: list[ast.AST]) -> list[ast.expr]:
    *above, parent, statement = path
    tests: list[ast.expr] = []
    if isinstance(parent, ast.ExceptHandler):
        tried = getattr(above[-1], "body", ())
        return [node for item in tried for node in ast.iter_child_nodes(item) if isinstance(node, ast.expr)]
    if isinstance(parent, ast.If):
        tests.append(parent.test)
        # An `else` is reached by all the tests of its chain.
        while statement in parent.orelse and isinstance(above[-1], ast.If) and above[-1].orelse == [parent]:
            statement, parent = parent, above.pop()
            assert isinstance(parent, ast.If)
            tests.append(parent.test)
        return tests
    # A last `raise` is reached by the tests that did not return.
    body = getattr(parent, "body", [])
    earlier = body[: body.index(statement)] if statement in body else []
    return [item.test for item in reversed(earlier) if isinstance(item, ast.If)]


def definitions_of(name: str, function: ast.AST, line: int) -> Iterator[tuple[ast.expr, bool]]:
    """What a local variable is made from before a line, the latest first, and whether it is just that."""
    found: list[tuple[ast.expr, bool]] = []
    for node in ast.walk(function):
        match node:
            case ast.Assign(targets=targets, value=value) if _binds(targets, name):
                found.append((value, any(getattr(target, "id", None) == name for target in targets)))
            case ast.AnnAssign(target=target, value=ast.expr() as value) if _binds([target], name):
                found.append((value, True))
            case (
                ast.AugAssign(target=target, value=value)
                | ast.NamedExpr(target=target, value=value)
                | ast.For(target=target, iter=value)
                | ast.comprehension(target=target, iter=value)
            ) if _binds([target], name):
                found.append((value, False))
    return iter(sorted((item for item in found if item[0].lineno <= line), key=lambda item: -item[0].lineno))


def _binds(targets: Iterable[ast.expr], name: str) -> bool:
    parts = (part for target in targets for part in ast.walk(target))
    return any(
        isinstance(part, ast.Name) and part.id == name and type(part.ctx) is ast.Store for part in parts
    )


def names_in(nodes: Iterable[ast.AST]) -> set[str]:
    parts = (part for node in nodes for part in ast.walk(node))
    return {getattr(part, "id", None) or getattr(part, "attr", "") for part in parts}
