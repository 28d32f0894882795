"""Finds the statements and expressions around a recorded place."""

from __future__ import annotations

import ast
from bisect import bisect_left
from collections.abc import Iterator

from tensorsight.core.evidence import Layer, Node, Stack, Value
from tensorsight.core.ops import Marker
from tensorsight.core.source import Span
from tensorsight.rules.context import Context, Site
from tensorsight.static.syntax.scopes import start_of
from tensorsight.static.syntax.tree import Function, argument, called_name

LOOPS = (ast.For, ast.AsyncFor, ast.While)
_CONTAINERS = (ast.Dict, ast.DictComp, ast.List, ast.ListComp, ast.Tuple)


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


def variable_of(context: Context, layer: Layer) -> Site | None:
    """The target that a module is assigned to where it is built."""
    if not layer.stack:
        return None
    site = context.site(layer.stack[0])
    match site.statement.node:
        case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)):
            pairs = zip(map(site.to, targets), map(site.to, values), strict=False)
            return next((name for name, value in pairs if value.span.contains(site.span)), None)
        case ast.Assign(targets=[ast.Name() | ast.Attribute() as target]):
            return site.to(target)
    return None


def kept_at(context: Context, tensors: set[Node]) -> Iterator[tuple[Site, Node]]:
    """The expressions by which one of these tensors is appended to a list."""
    places = {(tensor.op, tensor.stack[:1]) for tensor in tensors}
    for span, _, node, assigned in context.evidence.values:
        if node and not assigned and (node.op, node.stack[:1]) in places:
            site = context.site(span)
            call = site.file.parent(site.node)
            if called_name(call) == "append" and site.node in getattr(call, "args", ()):
                yield site, node


def appended_within(context: Context, tensor: Node) -> Site | None:
    """The `append` call that keeps a tensor in a list, alone or packed into a tuple, a dict or a record."""
    for span, _, node, assigned in context.evidence.values:
        if node and not assigned and (node.op, node.stack[:1]) == (tensor.op, tensor.stack[:1]):
            site = context.site(span)
            for above in site.file.ancestors(site.node):
                if called_name(above) == "append" and receiver(site.to(above)):
                    return site.to(above)
                if not isinstance(above, ast.Tuple | ast.List | ast.Dict | ast.Call | ast.keyword):
                    break
    return None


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
    values = context.once(_values_in_order)
    for at in reversed(range(bisect_left(values, statement.start, key=lambda value: value.span))):
        span = (value := values[at]).span
        if span.path != statement.path or (scope and span < scope.start):
            return
        name = site.file.source.text_of(span)
        is_own = name.isidentifier() and site.file.function_of(context.site(span).node) is function
        if is_own and value.node and latest.setdefault(name, span) == span:
            yield name, value.node


def _values_in_order(context: Context) -> list[Value]:
    """To be read backwards, which gives the states of one expression in the order that they were seen."""
    return sorted(context.evidence.values, key=lambda value: value.span, reverse=True)[::-1]


def attribute_holding(context: Context, path: list[Node]) -> Site | None:
    """The `self.x = ...` in a module's constructor that one of these tensors was stored by."""
    nodes = set(path)
    for span, _, node, assigned in context.evidence.values:
        if assigned and node in nodes and node and node.op != Marker.PARAMETER:
            statement = context.site(span).statement
            if _stored_attribute(statement) and is_in_module(context, statement):
                return statement
    return None


def container_holding(context: Context, path: list[Node]) -> Site | None:
    """The list or dict that a module's constructor makes one of these tensors for."""
    for site in (context.site(node.stack[0]) for node in path if node.stack and node.parameter_id is None):
        function = site.file.function_of(site.node)
        if function is None or function.name != "__init__" or not is_in_module(context, site):
            continue
        match site.statement.node:
            case ast.Assign(targets=[ast.Attribute() as held], value=value) if isinstance(value, _CONTAINERS):
                return site.to(held)
            case ast.Assign(targets=[ast.Subscript(value=ast.Attribute() as held)]):
                return site.to(held)
            case ast.Expr(value=ast.Call(func=ast.Attribute(value=ast.Attribute() as held, attr="append"))):
                return site.to(held)
    return None


def _stored_attribute(statement: Site) -> str | None:
    """The `x` of a constructor's `self.x = ...`."""
    function = statement.file.function_of(statement.node)
    match statement.node:
        case ast.Assign(targets=[ast.Attribute(value=ast.Name(id="self"), attr=name)]) if function:
            return name if function.name == "__init__" else None
    return None


def is_in_module(context: Context, site: Site) -> bool:
    """A Dataset or a trainer has attributes too, and no buffers."""
    owner = site.file.class_of(site.node)
    if owner is None:
        return False
    has_forward = any(isinstance(item, Function) and item.name == "forward" for item in owner.body)
    return has_forward or owner.name in context.once(_kinds_of_layers)


def _kinds_of_layers(context: Context) -> set[str]:
    return {layer.kind for layer in context.evidence.layers}


def means_the_same(expression: Site, site: Site) -> bool:
    """Whether the names in an expression are the same variables at another place, and are set by then."""
    if expression.file is not site.file:
        return False
    for node in ast.walk(expression.node):
        if isinstance(node, ast.Name):
            ours, theirs = scope_with(node.id, site), scope_with(node.id, expression)
            same_self = node.id == "self" and site.file.class_of(site.node) is site.file.class_of(node)
            if ours is None or not (ours is theirs or same_self):
                return False
    return True


def scope_with(name: str, site: Site) -> ast.AST | None:
    """The function or module in which a name has a value at this place."""
    scopes = site.file.scopes
    if not (bindings := scopes.bindings(name, site.node)):
        return None
    first = bindings[0].node
    scope, is_read_here = scopes.scope_of(first), getattr(site.node, "id", None) == name
    is_set = scope is not scopes.scope_of(site.node) or start_of(first) < start_of(site.statement.node)
    return scope if is_set or is_read_here else None
