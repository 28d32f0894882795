"""Reads the `try` that caught an error, to tell a handler that gives up from one that recovers."""

from __future__ import annotations

import ast
import linecache
from collections.abc import Iterator
from typing import NamedTuple

from tensorsight.core.ops import family
from tensorsight.worker.base.usercode import UserCode

_TRIES = tuple(getattr(ast, name) for name in ("Try", "TryStar") if hasattr(ast, name))
_EXITS = family("exit _exit quit abort fail")
_PRINTS_TRACEBACK = family("print_exc format_exc print_exception format_exception exception")
_ANY_ERROR = family("Exception BaseException")


class Catch(NamedTuple):
    """An `except` clause, and the `try` that it belongs to."""

    statement: ast.Try
    clause: ast.ExceptHandler

    def catches_all(self) -> bool:
        return self.clause.type is None or any(
            _name(part) in _ANY_ERROR for part in ast.walk(self.clause.type)
        )

    def prints_traceback(self) -> bool:
        calls = (node for node in ast.walk(self.clause) if isinstance(node, ast.Call))
        return any(
            _name(call.func) in _PRINTS_TRACEBACK or any(item.arg == "exc_info" for item in call.keywords)
            for call in calls
        )

    def gives_up(self, line: int) -> bool:
        """Whether it raises or exits on this line, or would have at its end."""
        here = (node for node in ast.walk(self.clause) if isinstance(node, ast.stmt) and holds(node, line))
        return any(map(_leaves, (*here, self.clause.body[-1])))


class Tries:
    """The `try` statements around a line whose body holds it, the innermost first."""

    def __init__(self, path: str, line: int, code: UserCode) -> None:
        text = code.sources[path].code if path in code.sources else "".join(linecache.getlines(path))
        try:
            nodes = list(ast.walk(ast.parse(text)))
        except (SyntaxError, ValueError):
            nodes = []
        self._statements: list[ast.Try] = [
            node
            for node in reversed(nodes)
            if isinstance(node, _TRIES)
            and any(holds(part, line) for part in (*node.body, *node.handlers, *node.orelse))
        ]
        self._line = line

    def cleans_up_at(self, line: int) -> bool:
        return any(holds(part, line) for node in self._statements for part in node.finalbody)

    def catch_at(self, line: int) -> Catch | None:
        return next((catch for catch in self._catches() if holds(catch.clause, line)), None)

    def catch_of(self, error: BaseException) -> Catch | None:
        """The first clause that takes this error, going by the names of its classes."""
        kinds = {kind.__name__ for kind in type(error).__mro__}
        for catch in self._catches():
            named = catch.clause.type
            is_tried = any(holds(part, self._line) for part in catch.statement.body)
            takes = named is None or any(_name(part) in kinds for part in ast.walk(named))
            if is_tried and takes and not isinstance(catch.clause.body[-1], ast.Raise):
                return catch
        return None

    def _catches(self) -> Iterator[Catch]:
        return (Catch(node, clause) for node in self._statements for clause in node.handlers)


def holds(node: ast.stmt | ast.ExceptHandler, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or node.lineno)


def _leaves(statement: ast.stmt) -> bool:
    match statement:
        case ast.Raise():
            return True
        case ast.Expr(value=ast.Call(func=callee)):
            return _name(callee) in _EXITS
    return False


def _name(node: ast.AST) -> str:
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""
