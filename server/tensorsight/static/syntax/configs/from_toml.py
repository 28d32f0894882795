"""Reads TOML."""

from __future__ import annotations

import ast
from typing import Any

from tomlkit import items
from tomlkit.container import Container
from tomlkit.exceptions import TOMLKitError
from tomlkit.parser import Parser

from tensorsight.static.syntax.configs.nodes import Nodes, Pair


def documents(text: str, nodes: Nodes) -> list[ast.expr]:
    try:
        reader = _Reader(text, nodes)
        return [reader.table(reader.parse())]
    except TOMLKitError as error:
        raise ValueError(error) from error


class _Reader(Parser):
    """tomlkit knows where a value is only while it reads it."""

    def __init__(self, text: str, nodes: Nodes) -> None:
        super().__init__(text)
        self._text, self._nodes = text, nodes
        # By id, with the item so that the id is never reused.
        self._extents: dict[int, tuple[int, int, items.Item]] = {}

    def _parse_value(self) -> items.Item:
        start = self._idx
        item = super()._parse_value()
        self._extents[id(item)] = start, self._idx, item
        return item

    def table(self, container: Container, *extent: int) -> ast.expr:
        pairs: list[Pair] = []
        for key, item in container.body:
            if key is not None:
                value = self._node(item)
                name, before = key.as_string().strip(), self._nodes.extents[value][0]
                start = self._text.rfind(name, 0, before)
                place = (start, start + len(name)) if start >= 0 else (before, before)
                pairs.append((self._nodes.scalar(key.key, *place), value))
        return self._nodes.mapping(pairs, *(extent or self._around([n for pair in pairs for n in pair if n])))

    def _node(self, item: Any) -> ast.expr:
        extent = self._extents[id(item)][:2] if id(item) in self._extents else ()
        if isinstance(item, items.AbstractTable):
            return self.table(item.value, *extent)
        if isinstance(item, items.AoT | items.Array):
            inner = [self._node(item.item(at) if extent else item[at]) for at in range(len(item))]  # type: ignore[union-attr]
            return self._nodes.sequence(inner, *(extent or self._around(inner)))
        return self._nodes.scalar(item.unwrap(), *(extent or (0, 0)))

    def _around(self, inner: list[ast.expr]) -> tuple[int, int]:
        """An empty table has no place."""
        offsets = [
            offset for node in inner if self._nodes.extents[node][1] for offset in self._nodes.extents[node]
        ]
        return min(offsets, default=0), max(offsets, default=0)
