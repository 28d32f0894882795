"""Follows an integer through the source, along a recorded stack, to where it is written down."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from tensorsight.core.evidence import Layer, Stack
from tensorsight.core.files import is_config
from tensorsight.rules.context import Context, Site
from tensorsight.rules.queries.names import has_word
from tensorsight.rules.queries.settings import setting_for
from tensorsight.static.syntax.tree import Function, argument, called_name

_LONGEST_CHAIN = 12
_SIZE_PARAMETERS = (
    *("in_features", "in_channels", "input_size", "out_features", "out_channels", "hidden_size"),
    *("num_features", "normalized_shape", "num_embeddings", "embedding_dim", "embed_dim", "d_model"),
)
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
    `flag` is the words on the command line that set it. The site is then no place to edit.
    """

    site: Site
    callers: Stack
    relayed: bool = False
    default_of: str | None = None
    flag: str | None = None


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
    found = [item for item in size_arguments(site) if holds(context, item, value)]
    # `nn.Linear(**cfg["head"])`, or a layer of torch's that a library built from a config.
    kinds = {layer.kind for layer in context.evidence.layers if layer.stack == stack and layer.from_torch}
    for kind in () if found else sorted(kinds):
        if _hides_arguments(site, kind):
            names = [kind, *_names_in(site)]
            settings = (setting_for(context, [*names, name], value) for name in _SIZE_PARAMETERS)
            found += [setting.site for setting in settings if setting]
    return found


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
    if hops[-1].flag or is_config(hops[-1].site.file.path):
        # The number was picked outside the code, however many names it had on its way in.
        hops[:-1] = [hop._replace(relayed=True) for hop in hops[:-1]]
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
    if hop.flag:
        return None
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
            if setting := _setting(context, site, _key_path(site.node)):
                return setting, False
            if default := _configured(context, site, name):
                return Hop(default, ()), False
        case ast.Subscript() | ast.Call(func=ast.Attribute(attr="get") | ast.Name(id="int" | "getattr")):
            if setting := _setting(context, site, _key_path(site.node)):
                return setting, False
    return None


def _setting(context: Context, site: Site, names: list[str]) -> Hop | None:
    found = {setting_for(context, names, value) for value in context.numbers_at(site.span)}
    settings = [Hop(setting.site, (), flag=setting.flag) for setting in found if setting]
    return settings[0] if len(settings) == 1 else None


def _key_path(node: ast.AST) -> list[str]:
    match node:
        case ast.Name(id=name):
            return [name]
        case ast.Attribute(attr="shape"):
            return []
        case (
            ast.Attribute(value=owner, attr=key)
            | ast.Subscript(value=owner, slice=ast.Constant(value=key))
            | ast.Call(func=ast.Attribute(value=owner, attr="get"), args=[ast.Constant(value=key), *_])
            | ast.Call(func=ast.Name(id="getattr"), args=[owner, ast.Constant(value=key), *_])
        ):
            return [*_key_path(owner), str(key)]
        case ast.Subscript(value=inner) | ast.Call(func=ast.Name(id="int" | "vars" | "dict"), args=[inner]):
            return _key_path(inner)
    return []


def _hides_arguments(call: Site, callee: str) -> bool:
    """Whether a call passes a mapping, or is of a library's function that goes on to make the call."""
    if not isinstance(call.node, ast.Call):
        return False
    is_indirect = called_name(call.node) != callee and call.file.qualified(call.node.func) is not None
    return is_indirect or any(keyword.arg is None for keyword in call.node.keywords)


def _names_in(call: Site) -> list[str]:
    """The keys that lead to the mapping that a call is given."""
    assert isinstance(call.node, ast.Call)
    mappings = [keyword.value for keyword in call.node.keywords if keyword.arg is None] or call.node.args[:1]
    return [name for node in mappings for name in _key_path(node)]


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
        given = argument(caller.node, position, name)
        owner = hop.site.file.class_of(function) if function.name == "__init__" else None
        callee = (owner or function).name
        if _hides_arguments(caller, callee) and not (given and _is_number(context, caller.to(given))):
            if setting := _setting(context, hop.site, [callee, *_names_in(caller), name]):
                return setting
        if given:
            return Hop(caller.to(given), callers[1:])
        if any(keyword.arg is None for keyword in caller.node.keywords):
            return None
    return Hop(hop.site.to(defaults[name]), callers, default_of=name) if name in defaults else None


def _is_number(context: Context, site: Site) -> bool:
    return constant_value(site.node) is not None or bool(context.numbers_at(site.span))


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
