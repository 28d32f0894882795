"""Which values, other than tensors, an expression had."""

from __future__ import annotations

import ast
import math

from tensorsight.core.glimpses import Glimpse
from tensorsight.core.source import Span
from tensorsight.rules.context import Context, Site
from tensorsight.rules.queries.numbers import constant_value

_DISPLAYS = {
    ast.List: "list",
    ast.ListComp: "list",
    ast.Tuple: "tuple",
    ast.Dict: "dict",
    ast.DictComp: "dict",
    ast.Set: "set",
    ast.JoinedStr: "str",
    ast.GeneratorExp: "generator",
    ast.Lambda: "function",
}


def literal(node: ast.AST) -> Glimpse | None:
    if (number := constant_value(node)) is not None:
        return Glimpse.of_literal(number)
    return Glimpse.of_literal(node.value) if isinstance(node, ast.Constant) else None


def span_of(site: Site) -> Span:
    """Where a probe reports it. That of a parameter leaves out its annotation."""
    span = site.span
    if isinstance(site.node, ast.arg):
        return span._replace(end_line=span.line, end_column=span.column + len(site.node.arg))
    return span


def seen_at(context: Context, site: Site) -> dict[Glimpse, float]:
    """Each value with the last time that it was seen, or infinity where that is not known."""
    if written := literal(site.node):
        return {written: math.inf}
    span = span_of(site)
    numbers = dict.fromkeys(map(Glimpse.of_literal, context.numbers_at(span)), math.inf)
    return numbers | context.sightings_at(span)


def holds(context: Context, site: Site, values: frozenset[Glimpse]) -> bool:
    """No probe sees a list or a dict that is written out, so its class has to do."""
    if isinstance(site.node, ast.Dict) and all(isinstance(key, ast.Constant) for key in site.node.keys):
        written = tuple(getattr(key, "value", None) for key in site.node.keys)
        return any(
            value.kind == "dict" and value.keys in (None, written[: len(value.keys or ())])
            for value in values
        )
    if kind := _DISPLAYS.get(type(site.node)):
        return any(value.kind == kind for value in values)
    return not values.isdisjoint(seen_at(context, site))


def may_hold(context: Context, site: Site, values: frozenset[Glimpse]) -> bool:
    if isinstance(site.node, ast.Dict):  # it may have got more keys since
        return not values or any(value.kind == "dict" for value in values)
    is_known = type(site.node) in _DISPLAYS or seen_at(context, site) or context.values_at(site.span)
    return not values or not is_known or holds(context, site, values)


def last_seen(context: Context, site: Site, values: frozenset[Glimpse]) -> float:
    seen = seen_at(context, site)
    return max((seen[value] for value in values if value in seen), default=math.inf)


def latest_value(context: Context, site: Site) -> Glimpse | None:
    seen = context.sightings_at(site.span)
    return literal(site.node) or max(seen, key=seen.__getitem__, default=None)
