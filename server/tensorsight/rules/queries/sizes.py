"""Finds the argument that set a size."""

from __future__ import annotations

import ast
import math
from typing import NamedTuple

from tensorsight.core.evidence import Layer, Node, Stack
from tensorsight.core.glimpses import Glimpse
from tensorsight.core.ops import FACTORIES, NEW_FACTORIES, RESHAPES, Marker, family
from tensorsight.core.source import Span
from tensorsight.rules.context import Context, Site
from tensorsight.rules.queries import numbers
from tensorsight.rules.queries.names import has_word
from tensorsight.rules.queries.origins import Hop, chain, chain_inside, chosen_at
from tensorsight.rules.queries.provenance import size_path

_SIZED_BY_ARGUMENTS = FACTORIES | NEW_FACTORIES | family("view reshape expand unflatten")
_NAMED_FOR_OUTPUT = ("out_features", "out_channels", "hidden_size")
_WORDS_FOR_INPUT = set(family("in input channel chan feature"))
_WORDS_FOR_OUTPUT = set(family("out output class classes label"))


class SizeOrigin(NamedTuple):
    """The op or layer that set a size, and the chain of the argument that holds it, if one does."""

    node: Node
    stack: Stack
    size: int | None
    hops: list[Hop]
    layer: Layer | None = None

    @property
    def remark(self) -> str:
        """What the line does not show."""
        name = chosen_at(self.hops).default_of if self.hops else None
        return f"; `{name}` is not passed, so it is {self.size}" if name else ""

    @property
    def span(self) -> Span | None:
        """Where the number was picked, or else the whole call."""
        return chosen_at(self.hops).site.span if self.hops else next(iter(self.stack), None)


def size_origin(context: Context, tensor: Node, dim: int) -> SizeOrigin:
    path = size_path(tensor, dim)
    size = (tensor.facts.shape or ())[dim]
    for node, at in path:
        if node.parameter_id is not None and node.layer and node.layer.has_torch_sizes:
            return layer_size(context, node, node.layer, size, is_output=_is_output(node, at))
    node, at = next(((node, at) for node, at in reversed(path) if node.stack), path[0])
    if node.layer and node.layer.from_torch and node.layer.stack and node.op != Marker.BATCH:
        return layer_size(context, node, node.layer, size, is_output=True)
    holding = numbers.arguments_holding(context, node.stack, size) if node.stack and size is not None else []
    if node.op in _SIZED_BY_ARGUMENTS and len(holding) > 1:
        sizes = node.facts.shape or ()
        holding = holding[min(sizes[:at].count(size), len(holding) - 1) :]
    hops = chain(context, holding[0], node.stack[1:], node.layer, Glimpse.of_literal(size)) if holding else []
    return SizeOrigin(node, node.stack, size, hops)


def layer_size(context: Context, node: Node, layer: Layer, size: int | None, is_output: bool) -> SizeOrigin:
    holding = (
        numbers.arguments_holding(context, layer.stack, size) if layer.stack and size is not None else []
    )
    if len(holding) > 1:
        holding.sort(key=lambda site: names_output(site) != is_output)
    hops = (
        chain(context, holding[0], layer.stack[1:], layer.parent, Glimpse.of_literal(size)) if holding else []
    )
    if not hops and layer.stack and size is not None:
        hops = _passed_unseen(context, layer, size, is_output) or _in_library(context, layer, size, is_output)
    return SizeOrigin(node, layer.stack, size, hops, layer)


def _passed_unseen(context: Context, layer: Layer, size: int, is_output: bool) -> list[Hop]:
    """Only the first few values of an expression are kept, and a helper may build many layers."""
    given = numbers.size_arguments(context.site(layer.stack[0]))
    for site in sorted(given, key=lambda site: names_output(site) != is_output):
        if len(context.numbers_at(site.span)) > 1:
            hops = chain(context, site, layer.stack[1:], layer.parent, Glimpse.of_literal(size))
            if any(numbers.holds(context, hop.site, size) for hop in hops):
                return hops
    return []


def _in_library(context: Context, layer: Layer, size: int, is_output: bool) -> list[Hop]:
    """For a layer that a library built: a member of a config that it was passed, or a default of its own."""
    outer = layer
    while outer.built_in and outer.built_in.stack == layer.stack:
        outer = outer.built_in
    if not outer.from_library:
        return []
    call = context.site(layer.stack[0])
    words = _WORDS_FOR_OUTPUT if is_output else _WORDS_FOR_INPUT
    left = [name for name, default in outer.defaults.items() if default == size]
    if names := [name for name in left if has_word([name], words)]:
        return [Hop(call, layer.stack, default_of=names[0])]
    hops = chain_inside(context, call, layer.stack[1:], Glimpse.of_literal(size))
    return hops or [Hop(call, layer.stack, default_of=name) for name in left if len(left) == 1]


def merged_sizes(tensor: Node, dim: int) -> tuple[int, ...]:
    """The sizes that a flatten merged into this one."""
    for node, at in size_path(tensor, dim):
        if node.op in RESHAPES and node.inputs:
            old, new = node.inputs[0].facts.shape or (), node.facts.shape or ()
            merged = tuple(size or 0 for size in old[at : at + max(len(old) - len(new), 0) + 1])
            if len(merged) > 1 and math.prod(merged) == new[at]:
                return merged
    return ()


def _is_output(weight: Node, dim: int) -> bool:
    return dim == int(
        weight.layer is not None and weight.layer.kind.startswith(("ConvTranspose", "Embedding"))
    )


def names_output(site: Site) -> bool:
    parent = site.file.parent(site.node)
    if isinstance(parent, ast.keyword):
        return parent.arg in _NAMED_FOR_OUTPUT
    return isinstance(parent, ast.Call) and parent.args[1:2] == [site.node]


def operands_of(site: Site, operator: type[ast.operator]) -> list[Site]:
    """The terms of a sum, or the factors of a product."""
    if isinstance(site.node, ast.BinOp) and isinstance(site.node.op, operator):
        return [
            *operands_of(site.to(site.node.left), operator),
            *operands_of(site.to(site.node.right), operator),
        ]
    return [site]
