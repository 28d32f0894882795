"""Finds what the code at a place can call a size, so that a fix need not write a number."""

from __future__ import annotations

import ast
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from tensorsight.core.evidence import Node
from tensorsight.core.source import Span
from tensorsight.rules.context import Context, Site
from tensorsight.rules.queries import numbers
from tensorsight.rules.queries.names import words
from tensorsight.rules.queries.places import means_the_same
from tensorsight.rules.queries.provenance import size_path
from tensorsight.rules.queries.sizes import SizeOrigin
from tensorsight.rules.queries.syntax import calls
from tensorsight.static.syntax.scopes import start_of
from tensorsight.static.syntax.tree import ParsedFile, called_name

# How many places of a value are looked at: before a site, after it, and at the top of its file.
_NEAREST = 8
_WIDTHS = {"Linear": "out_features", "Embedding": "embedding_dim"} | {
    f"Conv{kind}{rank}d": "out_channels" for kind in ("", "Transpose") for rank in (1, 2, 3)
}


class Partner(NamedTuple):
    """The other side of a mismatch, which has the right size: its origin, and the tensor if it is one."""

    origin: SizeOrigin
    tensor: Node | None = None
    dim: int = 0


def names_of_partner(context: Context, site: Site, partner: Partner | None) -> list[str]:
    """The expressions that gave the other side its size. They stay right when that changes."""
    hops = partner.origin.hops if partner else []
    found = (item for hop in hops for item in (hop.site, *_kept_as(context, hop.site)))
    return list(islice((item.text for item in found if _can_stand_at(item, site)), 1))


def _kept_as(context: Context, variable: Site) -> list[Site]:
    """The attributes that a constructor stores a variable in."""
    function = variable.file.function_of(variable.node)
    if function is None or function.name != "__init__":
        return []
    return context.once(_attributes_by_value, variable.to(function)).get(variable.text, [])


def _attributes_by_value(_: Context, constructor: Site) -> dict[str, list[Site]]:
    found = defaultdict(list)
    for item in map(constructor.to, ast.walk(constructor.node)):
        if isinstance(item.node, ast.Attribute) and isinstance(item.node.ctx, ast.Store):
            match numbers.assigned_values(item, item.text, constructor.node):
                case [ast.Name(id=name)]:
                    found[name].append(item)
    return found


def names_holding(context: Context, site: Site, wanted: int) -> list[str]:
    """The variables, attributes and keys that have the value, the nearest first."""
    spans = context.once(_places_of_numbers).get((site.span.path, wanted), [])
    at = bisect_left(spans, site.span)
    near = [*reversed(spans[max(at - _NEAREST, 0) : at]), *spans[at : at + _NEAREST], *spans[:_NEAREST]]
    function, names = site.file.function_of(site.node), dict[str, None]()
    for item in map(context.site, dict.fromkeys(near)):
        is_named = isinstance(item.node, ast.Name | ast.Attribute | ast.Subscript) and item.text not in names
        if is_named and (
            item.text.startswith("self.") or item.file.function_of(item.node) in (function, None)
        ):
            # An item of a list fits by chance, unless the wrong size is one too.
            is_odd_item = _is_item(item) and not _is_item(site)
            if _is_setting(item) and not is_odd_item and _can_stand_at(item, site):
                names[item.text] = None
    return list(names)[:2]


def limits_named_like(context: Context, site: Site, keyword: str, least: int) -> list[str]:
    """For a limit such as `max_len`: a constant such as `MAX_TOKENS` that is large enough."""
    constants = context.once(_constants, site.file)
    found = sorted(item for word in words(keyword) for item in constants.get(word, ()) if item[0] >= least)
    return [name.text for _, _, name in found if _can_stand_at(name, site)][:1]


def readings_of_partner(context: Context, site: Site, partner: Partner | None) -> Iterator[str]:
    """Reads the size off the other side: `self.neck.out_features`, or `x.size(1)`."""
    if partner is None or partner.tensor is None:
        return
    layer = partner.origin.layer
    if layer and layer.kind in _WIDTHS and layer.stack and partner.origin.node.parameter_id is not None:
        built = context.site(layer.stack[0])
        match built.statement.node:
            case ast.Assign(targets=[target], value=built.node) if _can_stand_at(built.to(target), site):
                yield f"{built.to(target).text}.{_WIDTHS[layer.kind]}"
    for node, at in size_path(partner.tensor, partner.dim):
        name = None if node.parameter_id is not None else context.assignment_of(node)
        for holder in [context.site(name)] if name else _parameters_holding(context, site, node):
            if _can_stand_at(holder, site):
                yield f"{holder.text}.size({at})"
                return


def _parameters_holding(context: Context, site: Site, tensor: Node) -> list[Site]:
    function = site.file.function_of(site.node)
    given = map(site.to, function.args.args) if function else ()
    return [item for item in given if any(value.node is tensor for value in context.values_at(item.span))]


def _is_item(site: Site) -> bool:
    node = site.node
    is_size = getattr(getattr(node, "value", None), "attr", "") == "shape"
    return isinstance(node, ast.Subscript) and numbers.constant_value(node.slice) is not None and not is_size


def _is_setting(site: Site) -> bool:
    """A loop's counter has many values, and one of them fits by chance."""
    if not isinstance(site.node, ast.Name):
        return not isinstance(getattr(site.node, "slice", None), ast.Name)
    bound = site.file.scopes.bindings(site.node.id, site.node)[:1]
    return not any(isinstance(site.file.statement_of(item.node), ast.For) for item in bound)


def _can_stand_at(expression: Site, site: Site) -> bool:
    """Whether it can be copied to a site: it is short, has no effect, and has its value by then."""
    if expression.file is not site.file or site.span.contains(expression.span) or not expression.quoted(""):
        return False
    if numbers.constant_value(expression.node) is not None or expression.text == site.text:
        return False
    if any(called_name(call) not in ("len", "size") for call in calls(expression.node)):
        return False
    ours, theirs = site.file.function_of(site.node), site.file.function_of(expression.node)
    is_later = start_of(expression.node) > start_of(site.statement.node)
    if any(getattr(node, "id", None) == "self" for node in ast.walk(expression.node)):
        # An attribute may not be set yet.
        if is_later if ours is theirs else ours is None or ours.name == "__init__":
            return False
    return means_the_same(expression, site)


def _places_of_numbers(context: Context) -> dict[tuple[str, int], list[Span]]:
    found = defaultdict(list)
    for span, value in sorted(context.evidence.numbers):
        found[span.path, value].append(span)
    return found


def _constants(context: Context, file: ParsedFile) -> dict[str, list[tuple[int, Span, Site]]]:
    """The integers that are assigned at the top of a file, by the words of their names."""
    found = defaultdict(list)
    for statement in file.tree.body:
        match statement:
            case ast.Assign(targets=[ast.Name() as target]) | ast.AnnAssign(target=ast.Name() as target):
                site = Site(file, target)
                for value in context.numbers_at(site.span):
                    for word in words(target.id):
                        found[word].append((value, site.span, site))
    return found
