"""Finds the argument that set a size, and fixes that change it."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator
from typing import NamedTuple

from tensorsight.core.evidence import Layer, Node, Stack
from tensorsight.core.findings import Fix
from tensorsight.core.ops import FACTORIES, NEW_FACTORIES, Marker, family
from tensorsight.core.source import Span
from tensorsight.rules.support import edits, numbers
from tensorsight.rules.support.numbers import Hop
from tensorsight.rules.support.provenance import size_path
from tensorsight.rules.support.run import Run, Site
from tensorsight.static.syntax.tree import called_name

_SIZED_BY_ARGUMENTS = FACTORIES | NEW_FACTORIES | family("view reshape expand unflatten")
_NAMED_FOR_OUTPUT = ("out_features", "out_channels", "hidden_size")


class SizeOrigin(NamedTuple):
    """The op or layer that set a size, and the chain of the argument that holds it, if one does."""

    node: Node
    stack: Stack
    size: int | None
    hops: list[Hop]
    layer: Layer | None = None

    @property
    def span(self) -> Span | None:
        """Where the number was picked, or else the whole call."""
        return numbers.chosen_at(self.hops).site.span if self.hops else next(iter(self.stack), None)


def size_origin(run: Run, tensor: Node, dim: int) -> SizeOrigin:
    path = size_path(tensor, dim)
    size = (tensor.facts.shape or ())[dim]
    for node, at in path:
        if node.parameter_id is not None and node.layer and node.layer.from_torch:
            return layer_size(run, node, node.layer, size, is_output=_is_output(node, at))
    node, at = next(((node, at) for node, at in reversed(path) if node.stack), path[0])
    if node.layer and node.layer.from_torch and node.layer.stack and node.op != Marker.BATCH:
        return layer_size(run, node, node.layer, size, is_output=True)
    holding = numbers.arguments_holding(run, node.stack, size) if node.stack and size is not None else []
    if node.op in _SIZED_BY_ARGUMENTS and len(holding) > 1:
        sizes = node.facts.shape or ()
        holding = holding[min(sizes[:at].count(size), len(holding) - 1) :]
    hops = numbers.chain(run, holding[0], node.stack[1:], node.layer) if holding else []
    return SizeOrigin(node, node.stack, size, hops)


def layer_size(run: Run, node: Node, layer: Layer, size: int | None, is_output: bool) -> SizeOrigin:
    holding = numbers.arguments_holding(run, layer.stack, size) if layer.stack and size is not None else []
    if len(holding) > 1:
        holding.sort(key=lambda site: _names_output(site) != is_output)
    hops = numbers.chain(run, holding[0], layer.stack[1:], layer.parent) if holding else []
    return SizeOrigin(node, layer.stack, size, hops, layer)


def resize_fixes(
    run: Run, origin: SizeOrigin, wanted: int, factors: tuple[int, ...] = ()
) -> Iterator[Fix | None]:
    """Change the number where it is a literal, or name a constant that has the right value.

    `factors` multiply to `wanted`, and are used where the literal is a product too.
    """
    if not origin.hops:
        return
    chosen = numbers.chosen_at(origin.hops)
    if chosen.default_of and chosen.callers:
        caller, keyword = run.site(chosen.callers[0]), chosen.default_of
        text = next(iter(_names_holding(run, caller, wanted)), str(wanted))
        yield edits.fix(f"pass `{keyword}` as {text}", edits.set_keyword(caller, keyword, text))
    for hop in origin.hops[origin.hops.index(chosen) :]:
        site = hop.site
        if numbers.constant_value(site.node) is not None:
            as_product = (
                isinstance(site.node, ast.BinOp) and len(factors) > 1 and math.prod(factors) == wanted
            )
            text = " * ".join(map(str, factors)) if as_product else str(wanted)
            yield edits.fix(f"change {site.text} to {text}", edits.replace(site, text))
    if numbers.constant_value(chosen.site.node) is None:
        for name in _names_holding(run, chosen.site, wanted):
            yield edits.fix(f"use `{name}`, which is {wanted}", edits.replace(chosen.site, name))
        yield from _change_factor(chosen.site, origin.size or 1, wanted)


def enlarge_fixes(run: Run, origin: SizeOrigin, wanted: int) -> Iterator[Fix | None]:
    """A computed size that is one short gets one more, and stays computed."""
    chosen = numbers.chosen_at(origin.hops) if origin.hops else None
    is_literal = bool(origin.hops) and numbers.constant_value(origin.hops[-1].site.node) is not None
    if chosen and not is_literal and origin.size == wanted - 1:
        yield edits.fix(
            f"make room for one more than {chosen.site.quoted('that')}", edits.operate(chosen.site, " + 1")
        )
    yield from (fix for fix in resize_fixes(run, origin, wanted) if fix and "multiply" not in fix.title)


def lazy_layer_fix(run: Run, origin: SizeOrigin) -> Fix | None:
    """For a computed `in_features`, which a number must not replace."""
    site = run.site(origin.stack[0]) if origin.stack else None
    if site and called_name(site.node) == "Linear" and isinstance(site.node, ast.Call) and site.node.args[1:]:
        name, imports = edits.spell(site.file, "torch.nn.LazyLinear")
        changes = edits.replace(site.to(site.node.func), name), edits.remove_argument(site, site.node.args[0])
        return edits.fix("let `LazyLinear` take its size from the input", *changes, imports)
    return None


def tensors_in_scope(run: Run, site: Site) -> Iterator[tuple[str, Node]]:
    """The variables of a site's function that held a tensor before it, the nearest first."""
    function = site.file.function_of(site.node)
    scope = site.file.span(function) if function else None
    statement = site.statement.span
    latest: dict[str, Span] = {}
    for value in sorted(run.evidence.values, key=lambda value: value.span, reverse=True):
        span = value.span
        if span.path != statement.path or span >= statement or (scope and not scope.contains(span)):
            continue
        name = site.file.source.text_of(span)
        is_own = name.isidentifier() and site.file.function_of(run.site(span).node) is function
        if is_own and value.node and latest.setdefault(name, span) == span:
            yield name, value.node


def _names_holding(run: Run, site: Site, wanted: int) -> list[str]:
    function = site.file.function_of(site.node)
    scope = site.file.span(function) if function else None
    names = []
    for span, number in run.evidence.numbers:
        if number == wanted and span.path == site.span.path and span < site.span:
            name = site.file.source.text_of(span)
            if name.isidentifier() and (name.isupper() or scope is None or scope.contains(span)):
                names.append(name)
    return list(dict.fromkeys(names))[:2]


def _change_factor(site: Site, size: int, wanted: int) -> Iterator[Fix | None]:
    """In `width * 4`, change the 4; to `hidden`, add a factor."""
    if isinstance(site.node, ast.BinOp) and isinstance(site.node.op, ast.Mult):
        for part in (site.node.right, site.node.left):
            factor = numbers.constant_value(part)
            if factor and size and wanted * factor % size == 0:
                new = wanted * factor // size
                yield edits.fix(
                    f"change the factor {factor} to {new}", edits.replace(site.to(part), str(new))
                )
    elif size and wanted % size == 0 and wanted // size <= 4:
        yield edits.fix(
            f"multiply {site.quoted('it')} by {wanted // size}", edits.operate(site, f" * {wanted // size}")
        )


def _is_output(weight: Node, dim: int) -> bool:
    return dim == int(
        weight.layer is not None and weight.layer.kind.startswith(("ConvTranspose", "Embedding"))
    )


def _names_output(site: Site) -> bool:
    parent = site.file.parent(site.node)
    if isinstance(parent, ast.keyword):
        return parent.arg in _NAMED_FOR_OUTPUT
    return isinstance(parent, ast.Call) and parent.args[1:2] == [site.node]
