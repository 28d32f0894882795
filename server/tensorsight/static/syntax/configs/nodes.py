"""Makes syntax nodes from offsets in a text."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import TypeVar

from tensorsight.core.source import Source

_Node = TypeVar("_Node", bound=ast.expr)
Pair = tuple[ast.expr | None, ast.expr]


class Nodes:
    def __init__(self, source: Source) -> None:
        self._source = source
        self.extents: dict[ast.expr, tuple[int, int]] = {}

    def placed(self, node: _Node, start: int, end: int) -> _Node:
        span = self._source.span_of(start, end)
        node.lineno, node.col_offset = span.line, self._bytes_before(span.line, span.column)
        node.end_lineno = span.end_line
        node.end_col_offset = self._bytes_before(span.end_line, span.end_column)
        self.extents[node] = start, end
        return node

    def scalar(self, value: object, start: int, end: int) -> ast.Constant:
        """What Python has no literal for, such as a date, is its text."""
        plain = value if value is None or isinstance(value, int | float | str) else str(value)
        return self.placed(ast.Constant(plain), start, end)

    def sequence(self, items: list[ast.expr], start: int, end: int) -> ast.List:
        return self.placed(ast.List(items, ast.Load()), start, end)

    def mapping(self, pairs: Sequence[Pair], start: int, end: int) -> ast.Dict:
        return self.placed(ast.Dict([key for key, _ in pairs], [value for _, value in pairs]), start, end)

    def _bytes_before(self, line: int, column: int) -> int:
        if self._source.text.isascii():
            return column - 1
        return len(self._source.line(line)[: column - 1].encode("utf-8", "replace"))
