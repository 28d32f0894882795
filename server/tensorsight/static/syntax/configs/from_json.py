"""Reads JSON. The standard library checks it and reads each scalar; this only keeps their places."""

from __future__ import annotations

import ast
import json
import re

from tensorsight.static.syntax.configs.nodes import Nodes

_TOKEN = re.compile(r"[^\s,:]")


def documents(text: str, nodes: Nodes) -> list[ast.expr]:
    decoder = json.JSONDecoder()
    decoder.decode(text)

    def next_token(offset: int) -> int:
        found = _TOKEN.search(text, offset)
        assert found
        return found.start()

    def value_at(start: int) -> ast.expr:
        if text[start] not in "[{":
            value, end = decoder.raw_decode(text, start)
            return nodes.scalar(value, start, end)
        items, offset = [], start + 1
        while text[offset := next_token(offset)] not in "]}":
            items.append(value_at(offset))
            offset = nodes.extents[items[-1]][1]
        if text[start] == "[":
            return nodes.sequence(items, start, offset + 1)
        return nodes.mapping(list(zip(items[::2], items[1::2], strict=True)), start, offset + 1)

    return [value_at(next_token(0))]
