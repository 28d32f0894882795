"""Reads YAML 1.1, as PyYAML and OmegaConf do. Tags are passed over, so nothing is ever constructed."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import ScalarNode

from tensorsight.static.syntax.configs.nodes import Nodes, Pair

_PROPERTIES = re.compile(r"(?:[&!]\S*(?:\s|#.*)*)*")
_TYPES = ("int", "float", "bool", "null")


def documents(text: str, nodes: Nodes) -> list[ast.expr]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about `1e-3`, for one
            return _Reader(text, nodes).documents()
    except (YAMLError, AssertionError) as error:  # it asserts that `%YAML` names a release that it knows
        raise ValueError(getattr(error, "problem", None) or error) from error


class _Reader:
    def __init__(self, text: str, nodes: Nodes) -> None:
        self._text, self._nodes = text, nodes
        self._events: Iterator[Any] = YAML(typ="safe", pure=True).parse(text)
        self._scalars = YAML(typ="safe", pure=True)
        self._scalars.version = (1, 1)

    def documents(self) -> list[ast.expr]:
        return [self._value(event) for event in self._events if isinstance(event, events.NodeEvent)]

    def _value(self, event: Any, is_key: bool = False) -> ast.expr:
        nodes, start, end = self._nodes, event.start_mark.index, event.end_mark.index
        if isinstance(event, events.AliasEvent):
            return nodes.placed(ast.Name(event.anchor, ast.Load()), start, end)
        value: ast.expr
        if isinstance(event, events.ScalarEvent):
            # An edit of the value must leave its anchor, its tag, and the line end after a block.
            properties = _PROPERTIES.match(self._text, start, end)
            end = start + len(self._text[start:end].rstrip())
            inner = min(properties.end(), end) if properties else start
            value = nodes.scalar(event.value if is_key else self._meaning(event), inner, end)
        else:
            value = self._collection(event)
        if event.anchor is None:
            return value
        name = nodes.placed(ast.Name(event.anchor, ast.Store()), start, start)
        return nodes.placed(ast.NamedExpr(name, value), start, nodes.extents[value][1])

    def _collection(self, opening: Any) -> ast.expr:
        items: list[ast.expr] = []
        is_mapping, start = isinstance(opening, events.MappingStartEvent), opening.start_mark.index
        while not isinstance(event := next(self._events), events.CollectionEndEvent):
            items.append(self._value(event, is_key=is_mapping and len(items) % 2 == 0))
        end = event.end_mark.index if opening.flow_style or not items else self._nodes.extents[items[-1]][1]
        if not is_mapping:
            return self._nodes.sequence(items, start, end)
        pairs: list[Pair] = [
            (None if getattr(key, "value", None) == "<<" else key, value)
            for key, value in zip(items[::2], items[1::2], strict=True)
        ]
        return self._nodes.mapping(pairs, start, end)

    def _meaning(self, event: Any) -> object:
        tag = str(event.tag or self._scalars.resolver.resolve(ScalarNode, event.value, event.implicit))
        if tag not in (f"tag:yaml.org,2002:{name}" for name in _TYPES) or event.value in ("y", "Y", "n", "N"):
            return event.value
        try:
            return self._scalars.constructor.construct_object(ScalarNode(tag, event.value, event.start_mark))
        except (ValueError, LookupError):
            return event.value
