"""What a top-level statement binds, reads and changes, and whether it does work."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping
from typing import Any

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
IMPORTS = (ast.Import, ast.ImportFrom)
_LITERAL = (ast.Constant, ast.List, ast.Tuple, ast.Dict, ast.Set, ast.UnaryOp, ast.USub, ast.Load)
_REGISTERS = re.compile(r"(?i)regist|(^|\.)add_(?!argument)")
_WORK = re.compile(r"\.(backward|step|fit|train|load_state_dict|download)\(|\b(train|main|input)\(")


def flattened(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """The statements that may be run. A block that does work is opened, and such a loop left out."""
    for statement in body:
        if is_main_guard(statement):
            continue
        if isinstance(statement, _DEFINITIONS + IMPORTS) or not _does_work(statement):
            yield statement
        elif isinstance(statement, ast.With | ast.Try):
            yield from flattened(statement.body)


def _does_work(statement: ast.stmt) -> bool:
    calls = (ast.unparse(node.func) for node in _at_once(statement) if isinstance(node, ast.Call))
    return any(_WORK.search(f"{name}(") for name in calls) or isinstance(statement, ast.While)


def is_main_guard(statement: ast.stmt) -> bool:
    return (
        isinstance(statement, ast.If)
        and re.search(r"__name__ == '__main__'|'__main__' == __name__", ast.unparse(statement.test))
        is not None
    )


def is_inert(statement: ast.stmt) -> bool:
    if isinstance(statement, _DEFINITIONS + IMPORTS):
        return True
    if isinstance(statement, ast.If | ast.Try):
        return any(isinstance(node, _DEFINITIONS + IMPORTS) for node in _at_once(statement))
    return isinstance(statement, ast.Assign | ast.AnnAssign) and all(
        isinstance(node, _LITERAL) for node in ast.walk(statement.value or ast.Load())
    )


def constants_in(statement: ast.stmt) -> list[tuple[str, ast.stmt]]:
    """The names that a block gives a literal value, each with its assignment."""
    nodes = () if isinstance(statement, _DEFINITIONS) else _at_once(statement)
    assignments = (node for node in nodes if isinstance(node, ast.Assign) and is_inert(node))
    return [(name, node) for node in assignments for name in names_bound(node)]


def _at_once(node: ast.AST) -> Iterator[ast.AST]:
    """The nodes that run when a statement does, and not later in a function's body."""
    yield node
    later = getattr(node, "body", ()) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) else ()
    for child in ast.iter_child_nodes(node):
        if child not in later and not isinstance(child, ast.Lambda):
            yield from _at_once(child)


def names_bound(statement: ast.AST) -> list[str]:
    if isinstance(statement, _DEFINITIONS):
        return [statement.name]
    if isinstance(statement, IMPORTS):
        return [item.asname or item.name.partition(".")[0] for item in statement.names if item.name != "*"]
    if isinstance(statement, ast.Name):
        return [statement.id] if isinstance(statement.ctx, ast.Store) else []
    if isinstance(statement, ast.comprehension | ast.Lambda):
        return []
    return [name for child in ast.iter_child_nodes(statement) for name in names_bound(child)]


def registers(statement: ast.stmt) -> bool:
    """Whether it is a call or an assignment that adds to a registry, which may be another file's."""
    if isinstance(statement, ast.Assign):
        return isinstance(statement.targets[0], ast.Subscript)
    calls = (node for node in _at_once(statement) if isinstance(node, ast.Call))
    return any(_REGISTERS.search(ast.unparse(node.func)) for node in calls)


def names_changed(statement: ast.stmt, helpers: Mapping[str, ast.FunctionDef] | None = None) -> Iterator[str]:
    """The names whose objects it fills in, as `parser.add_argument(...)` and `config.width = 8` do.

    So does a decorator such as `@MODELS.register`, and one of the file's `helpers` that registers.
    """
    decorators = getattr(statement, "decorator_list", [])
    yield from filter(
        None, (_root(item) for item in decorators if "." in ast.unparse(item).partition("(")[0])
    )
    called = [statement.value] if isinstance(statement, ast.Expr) and registers(statement) else []
    for helper in filter(None, ((helpers or {}).get(_root(item)) for item in [*decorators, *called])):
        yield from set(_filled(ast.walk(helper))) - {
            node.arg for node in ast.walk(helper) if isinstance(node, ast.arg)
        }
    yield from () if isinstance(statement, _DEFINITIONS) else _filled(_at_once(statement))


def _filled(nodes: Iterator[ast.AST]) -> Iterator[str]:
    for node in nodes:
        is_method = isinstance(node, ast.Expr) and isinstance(
            getattr(node.value, "func", None), ast.Attribute
        )
        if is_method or (isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store)):
            yield from filter(None, [_root(node)])


def _root(node: Any) -> str:
    """The name that a chain of attributes, items and calls starts from, or "" if it has none."""
    while isinstance(node, ast.Expr | ast.Call | ast.Attribute | ast.Subscript):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""


def names_read(statement: ast.stmt) -> list[str]:
    return [
        node.id
        for node in _at_once(statement)
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)
    ]
