"""Finds the statements and expressions around a recorded place."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.core.evidence import Node, Stack
from tensorsight.core.ops import Marker
from tensorsight.core.source import Span
from tensorsight.rules.context import Context, Site
from tensorsight.static.syntax.tree import Function, argument, called_name

LOOPS = (ast.For, ast.AsyncFor, ast.While)


def receiver(site: Site) -> Site | None:
    """The `optimizer` of `optimizer.step()`."""
    match site.node:
        case ast.Call(func=ast.Attribute(value=value)):
            return site.to(value)
    return None


def enclosing(site: Site, *kinds: type) -> Site | None:
    """The nearest statement of these kinds around a site, within its function."""
    for node in site.file.ancestors(site.node):
        if isinstance(node, Function):
            return None
        if isinstance(node, kinds):
            return site.to(node)
    return None


def same_block(first: Site, second: Site) -> bool:
    statements = first.statement.node, second.statement.node
    return first.file is second.file and statements[1] in first.file.block_of(
        first.file.statement_of(statements[0])
    )


def common_level(context: Context, first: Stack, second: Stack) -> tuple[Site, Site] | None:
    """The innermost pair of frames, one of each stack, that stand in one function."""
    for ours in map(context.site, first):
        for theirs in (context.site(span) for span in second if span.path == ours.file.path):
            if ours.file.function_of(ours.node) is theirs.file.function_of(theirs.node):
                return ours, theirs
    return None


def definition_of(context: Context, node: Node) -> Site | None:
    """Where an op is chosen: at its layer's constructor if it is one of torch's, or else at its call."""
    stack = node.layer.stack if node.layer and node.layer.from_torch and node.layer.stack else node.stack
    return context.site(stack[0]) if stack else None


def kept_at(context: Context, tensors: set[Node]) -> Iterator[tuple[Site, Node]]:
    """The expressions by which one of these tensors is appended to a list."""
    places = {(tensor.op, tensor.stack[:1]) for tensor in tensors}
    for span, _, node, assigned in context.evidence.values:
        if node and not assigned and (node.op, node.stack[:1]) in places:
            site = context.site(span)
            call = site.file.parent(site.node)
            if called_name(call) == "append" and site.node in getattr(call, "args", ()):
                yield site, node


def gradient_mode_at(context: Context, stack: Stack, name: str) -> Site | None:
    """The `with` item or decorator with this name that is in force for a stack."""
    for site in map(context.site, stack):
        for node in site.file.ancestors(site.node):
            items = [item.context_expr for item in getattr(node, "items", ())] + getattr(
                node, "decorator_list", []
            )
            for item in items:
                if site.file.qualified(getattr(item, "func", item)) in (
                    f"torch.{name}",
                    f"torch.autograd.{name}",
                ):
                    return site.to(item)
    return None


def optimizer_text(step: Site) -> str | None:
    """The optimizer of `optimizer.step()` or `scaler.step(optimizer)`."""
    if called_name(step.node) != "step" or not isinstance(step.node, ast.Call):
        return None
    given = argument(step.node, 0, "optimizer")
    functions = {"closure", *(node.name for node in ast.walk(step.file.tree) if isinstance(node, Function))}
    name = getattr(given, "id", None) or getattr(given, "attr", None)
    named = step.to(given) if given and name and name not in functions else receiver(step)
    return named.text if named else None


def tensors_in_scope(context: Context, site: Site) -> Iterator[tuple[str, Node]]:
    """The variables of a site's function that held a tensor before it, the nearest first."""
    function = site.file.function_of(site.node)
    scope = site.file.span(function) if function else None
    statement = site.statement.span
    latest: dict[str, Span] = {}
    for value in sorted(context.evidence.values, key=lambda value: value.span, reverse=True):
        span = value.span
        if span.path != statement.path or span >= statement or (scope and not scope.contains(span)):
            continue
        name = site.file.source.text_of(span)
        is_own = name.isidentifier() and site.file.function_of(context.site(span).node) is function
        if is_own and value.node and latest.setdefault(name, span) == span:
            yield name, value.node


def attribute_holding(context: Context, path: list[Node]) -> Site | None:
    """The `self.x = ...` in a constructor that one of these tensors was stored by."""
    nodes = set(path)
    for span, _, node, assigned in context.evidence.values:
        if assigned and node in nodes and node and node.op != Marker.PARAMETER:
            statement = context.site(span).statement
            function = statement.file.function_of(statement.node)
            match statement.node:
                case ast.Assign(targets=[ast.Attribute(value=ast.Name(id="self"))]) if function:
                    if function.name == "__init__":
                        return statement
    return None
