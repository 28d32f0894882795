"""Follows an integer through the source, along a recorded stack, to where it is written down."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from tensorsight.core.evidence import Layer, Stack
from tensorsight.rules.context import Context, Site
from tensorsight.rules.queries.names import has_word
from tensorsight.static.syntax.tree import Function, argument, called_name

_LONGEST_CHAIN = 12
_SETTINGS_WORDS = {
    "dict",
    "edict",
    "namespace",
    "config",
    "configuration",
    "arg",
    "argument",
    "param",
    "hparam",
}


class Hop(NamedTuple):
    """An expression that holds the number. `callers` is the stack outside its function.

    `relayed` means that it only names a parameter or an attribute that was set from one.
    `default_of` names the parameter that it is the default of, which the first caller left out.
    """

    site: Site
    callers: Stack
    relayed: bool = False
    default_of: str | None = None


def constant_value(node: ast.AST) -> int | None:
    """The value of arithmetic on integer literals."""
    match node:
        case ast.Constant(value=int(value)) if not isinstance(value, bool):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=operand) if (inner := constant_value(operand)) is not None:
            return -inner
        case ast.BinOp(op=ast.Mult() | ast.Add() as op):
            left, right = constant_value(node.left), constant_value(node.right)
            if left is not None and right is not None:
                return left * right if isinstance(op, ast.Mult) else left + right
    return None


def holds(context: Context, site: Site, value: int) -> bool:
    return constant_value(site.node) == value or value in context.numbers_at(site.span)


def arguments_holding(context: Context, stack: Stack, value: int) -> list[Site]:
    """The arguments of the call at the top of a stack that had this value, also inside tuples."""
    site = context.site(stack[0])
    return [item for item in size_arguments(site) if holds(context, item, value)]


def size_arguments(site: Site) -> list[Site]:
    if not isinstance(site.node, ast.Call):
        return []
    values = [*site.node.args, *(keyword.value for keyword in site.node.keywords)]
    return [site.to(item) for value in values for item in _items(site, value)]


def chain(context: Context, site: Site, callers: Stack, layer: Layer | None = None) -> list[Hop]:
    """The expressions that a number passed through, from its use back to its definition."""
    hops = [Hop(site, callers)]
    while len(hops) < _LONGEST_CHAIN and (step := _previous(context, hops[-1], layer)):
        source, relayed = step
        hops[-1] = hops[-1]._replace(relayed=relayed)
        hops.append(source)
    return hops


def chosen_at(hops: list[Hop]) -> Hop:
    """Where the number was picked for this use, past any function that only passes it on."""
    return next(hop for hop in hops if not hop.relayed)


def assigned_values(site: Site, target: str, scope: ast.AST) -> list[ast.expr]:
    """What a name or attribute is assigned within a scope."""
    found = []
    for statement in own_statements(scope):
        targets = getattr(statement, "targets", None) or [getattr(statement, "target", None)]
        for left in filter(None, targets):
            right = statement.value if isinstance(statement, ast.Assign | ast.AnnAssign) else None
            pairs = [(left, right)]
            if isinstance(left, ast.Tuple):
                rights = right.elts if isinstance(right, ast.Tuple) else []
                pairs = list(
                    zip(left.elts, rights if len(rights) == len(left.elts) else left.elts, strict=True)
                )
            found += [new or name for name, new in pairs if ast.unparse(name) == target]
    return found


def _items(site: Site, value: ast.expr) -> list[ast.expr]:
    if isinstance(value, ast.Starred):
        value = value.value
    if isinstance(value, ast.Name):
        assigned = assigned_values(site, value.id, site.file.function_of(value) or site.file.tree)
        if len(assigned) == 1 and isinstance(assigned[0], ast.Tuple | ast.List):
            value = assigned[0]
    return list(value.elts) if isinstance(value, ast.Tuple | ast.List) else [value]


def own_statements(scope: ast.AST) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(scope):
        if isinstance(child, ast.stmt):
            yield child
        if not isinstance(child, Function | ast.ClassDef | ast.expr):
            yield from own_statements(child)


def _previous(context: Context, hop: Hop, layer: Layer | None) -> tuple[Hop, bool] | None:
    site, file = hop.site, hop.site.file
    match site.node:
        case ast.Name(id=name, ctx=ast.Load()):
            function = file.function_of(site.node)
            local = assigned_values(site, name, function) if function else []
            if function and not local and (passed := _passed(context, hop, function, name)):
                return passed, True
            values = local or assigned_values(site, name, file.tree)
            if len(values) == 1:
                return Hop(site.to(values[0]), hop.callers if local else ()), False
            if not values and name in file.imports and (imported := _configured(context, site, name)):
                return Hop(imported, ()), False
        case ast.Attribute(value=ast.Name(id="self"), attr=name) if owner := file.class_of(site.node):
            built = [item for item in owner.body if isinstance(item, Function) and item.name == "__init__"]
            values = assigned_values(site, f"self.{name}", built[0]) if built else []
            if len(values) == 1:
                inside = file.function_of(site.node) is built[0]
                callers = hop.callers if inside else _construction(context, owner.name, layer)
                return Hop(site.to(values[0]), callers), inside
        case ast.Attribute(attr=name) | ast.Subscript(slice=ast.Constant(value=str(name))):
            if default := _configured(context, site, name):
                return Hop(default, ()), False
    return None


def _construction(context: Context, kind: str, layer: Layer | None) -> Stack:
    candidates = [layer, *context.evidence.layers]
    return next((item.stack for item in candidates if item and item.kind == kind), ())


def _passed(context: Context, hop: Hop, function: Function, name: str) -> Hop | None:
    """The caller's argument for a parameter, or else the parameter's default."""
    positional = [item.arg for item in (*function.args.posonlyargs, *function.args.args)]
    defaults = dict(zip(reversed(positional), reversed(function.args.defaults), strict=False))
    pairs = zip(function.args.kwonlyargs, function.args.kw_defaults, strict=True)
    defaults.update((item.arg, default) for item, default in pairs if default)
    if name not in positional and name not in defaults:
        return None
    # A comprehension has a frame of its own before Python 3.12.
    callers = tuple(span for span in hop.callers if not hop.site.file.span(function).contains(span))
    caller = context.site(callers[0]) if callers else None
    if caller and isinstance(caller.node, ast.Call):
        position = positional.index(name) - (positional[0] in ("self", "cls")) if name in positional else None
        if given := argument(caller.node, position, name):
            return Hop(caller.to(given), callers[1:])
        if any(keyword.arg is None for keyword in caller.node.keywords):
            return None
    return Hop(hop.site.to(defaults[name]), callers, default_of=name) if name in defaults else None


def _configured(context: Context, site: Site, name: str) -> Site | None:
    """The one option, field, key or constant of this name and value, in any file that ran."""
    paths = dict.fromkeys([site.file.path, *(context.trace.sources if context.trace else ())])
    values = context.numbers_at(site.span)
    for file in map(context.workspace.file, paths):
        found = [
            Site(file, node)
            for node in _settings_named(Site(file, file.tree), name, file is not site.file)
            if node
        ]
        found = [item for item in found if not values or any(holds(context, item, value) for value in values)]
        if found:
            return found[0] if len(found) == 1 else None
    return None


def _settings_named(module: Site, name: str, with_globals: bool) -> Iterator[ast.expr | None]:
    yield from assigned_values(module, name, module.node) if with_globals else ()
    for node in ast.walk(module.node):
        if isinstance(node, ast.Call) and called_name(node) == "add_argument":
            flags = [str(item.value) for item in node.args if isinstance(item, ast.Constant)]
            if name in [flag.lstrip("-").replace("-", "_") for flag in flags]:
                yield argument(node, None, "default")
        elif isinstance(node, ast.Call) and has_word([called_name(node)], _SETTINGS_WORDS):
            given = argument(node, None, name)
            yield given if given and constant_value(given) is not None else None
        elif isinstance(node, ast.Dict):
            pairs = zip(node.keys, node.values, strict=True)
            yield from (value for key, value in pairs if getattr(key, "value", None) == name)
        elif isinstance(node, ast.ClassDef):
            yield from assigned_values(module, name, node)
