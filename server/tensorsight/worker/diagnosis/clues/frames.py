"""A frame of a traceback, with its syntax and its live values."""

from __future__ import annotations

import ast
import inspect
import linecache
from collections.abc import Mapping
from functools import cached_property, lru_cache
from itertools import islice
from types import TracebackType
from typing import Any

from tensorsight.worker.base import WORKER_FOLDER, instrument
from tensorsight.worker.base.errors import entries_of, is_raise
from tensorsight.worker.base.usercode import UserCode
from tensorsight.worker.diagnosis.clues.reading import Function

UNKNOWN: Any = object()


class Frame:
    def __init__(self, entry: TracebackType, code: UserCode) -> None:
        self.entry, self.code = entry, entry.tb_frame.f_code
        self.source = code.sources.get(self.code.co_filename)
        self.locals = entry.tb_frame.f_locals
        self.module = str(entry.tb_frame.f_globals.get("__name__"))

    @cached_property
    def path(self) -> list[ast.AST]:
        """The nodes from the module down to the one that failed, or nothing where there is no source."""
        tree = _parsed(
            self.source.code if self.source else "".join(linecache.getlines(self.code.co_filename))
        )
        return _path_to(tree, *self._position()) if tree else []

    @property
    def failing(self) -> list[ast.expr]:
        """The expression that failed, or else those of its statement."""
        node = self.path[-1] if self.path else ast.Pass()
        parts = [node] if isinstance(node, ast.expr) else ast.iter_child_nodes(node)
        return [part for part in parts if isinstance(part, ast.expr)]

    @property
    def function(self) -> Function | None:
        return next((node for node in reversed(self.path[:-1]) if isinstance(node, Function)), None)

    @property
    def parameters(self) -> list[str]:
        """Without `self`."""
        given = inspect.getargs(self.code)
        names = [*given.args, given.varargs, given.varkw]
        return [name for name in names if name and name not in ("self", "cls")]

    def value_of(self, node: ast.expr) -> Any:
        """Of a path or a literal, or else UNKNOWN."""
        try:
            return self._evaluate(node)
        except Exception:  # it is the program's own, and may be the very read that failed
            return UNKNOWN

    def _evaluate(self, node: ast.expr) -> Any:
        match node:
            case ast.Name(id=name):
                return self.locals[name] if name in self.locals else self.entry.tb_frame.f_globals[name]
            case ast.Attribute(value=owner, attr=name):
                return getattr(self._evaluate(owner), name)
            case ast.Subscript(value=owner, slice=index):
                holder, key = self._evaluate(owner), self._evaluate(index)
                # A Dataset would load a sample, and a defaultdict would grow.
                is_there = key in holder if isinstance(holder, Mapping) else isinstance(holder, list | tuple)
                if not is_there:
                    raise LookupError
                return holder[key]
        return ast.literal_eval(node)

    def _position(self) -> tuple[tuple[int, int], tuple[int, int]]:
        line = self.entry.tb_lineno or self.code.co_firstlineno
        marker = self.source and instrument.marker_after(self.code, self.entry.tb_lasti)
        if self.source and marker:
            _, (first, column, last, end), is_target = instrument.read_marker(marker)
            if not is_target:
                before = len(self.source.line(first)[: column - 1].encode())
                return (first, before), (last, len(self.source.line(last)[: end - 1].encode()))
        # Python 3.10 keeps no columns.
        positions: Any = getattr(self.code, "co_positions", tuple)()
        found: Any = next(islice(positions, self.entry.tb_lasti // 2, None), (None,))
        if None in found:
            text = linecache.getline(self.code.co_filename, line)
            return (line, len(text) - len(text.lstrip())), (line, -1)
        return (found[0], found[2]), (found[1], found[3])


def frames_of(error: BaseException, code: UserCode) -> list[Frame]:
    """The innermost first, without the worker's own. An error that a library rewords begins at the first."""
    entries, first = entries_of(error)[::-1], error.__cause__ or error.__context__
    caught = first.__traceback__ if first else None
    if first and caught and caught.tb_frame is entries[0].tb_frame and is_raise(entries[0]):
        if caught.tb_frame.f_code.co_filename not in code.sources:
            entries[:1] = entries_of(first)[::-1]
    return [Frame(at, code) for at in entries if not at.tb_frame.f_code.co_filename.startswith(WORKER_FOLDER)]


@lru_cache(maxsize=32)
def _parsed(text: str) -> ast.Module | None:
    try:
        return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):
        return None


def _path_to(tree: ast.Module, start: tuple[int, int], end: tuple[int, int]) -> list[ast.AST]:
    """With no column for its end, the path stops at the statement."""
    path: list[ast.AST] = [tree]
    while below := next((node for node in _placed_children(path[-1]) if _covers(node, start, end)), None):
        path.append(below)
    return path if path[1:] else []


def _placed_children(node: ast.AST) -> list[Any]:
    children = ast.iter_child_nodes(node)
    return [
        item
        for child in children
        for item in ([child] if hasattr(child, "lineno") else _placed_children(child))
    ]


def _covers(node: Any, start: tuple[int, int], end: tuple[int, int]) -> bool:
    if end[1] < 0 and isinstance(node, ast.expr):
        return False
    return bool(
        (node.lineno, node.col_offset) <= start and max(start, end) <= (node.end_lineno, node.end_col_offset)
    )
