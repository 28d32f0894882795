"""Where the program's source gives a name, an attribute or a key its value."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

from tensorsight.rules.context import Context, Site
from tensorsight.rules.queries.syntax import member_of
from tensorsight.static.syntax.tree import Function, ParsedFile, called_name

_indexes: WeakKeyDictionary[ParsedFile, dict[str, list[ast.AST]]] = WeakKeyDictionary()


class Binding(NamedTuple):
    """`target` gets `value`, or an item of it if it `unpacks`. With no value, it is computed in place."""

    target: Site
    value: Site | None
    unpacks: bool = False


def mentions(context: Context, site: Site, name: str) -> Iterator[Site]:
    """The nodes that define, assign, pass or call this name, in the site's file and then in all that ran."""
    for path in dict.fromkeys([site.file.path, *(context.trace.sources if context.trace else ())]):
        if context.workspace.source(path).may_name(name):
            file = context.workspace.file(path)
            yield from (Site(file, node) for node in mentions_in(file, name))


def mentions_in(file: ParsedFile, name: str) -> list[ast.AST]:
    if file not in _indexes:
        index = _indexes[file] = defaultdict(list)
        for node in ast.walk(file.tree):
            for key in _names_of(node):
                index[key].append(node)
    return _indexes[file].get(name, [])


def _names_of(node: ast.AST) -> list[str]:
    match node:
        case ast.Name(id=name, ctx=ast.Store()) | ast.keyword(arg=str(name)) | ast.ClassDef(name=name):
            return [name]
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name):
            return [name]
        case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()):
            return list(filter(None, [member_of(node)]))
        case ast.Dict(keys=keys):
            return [key.value for key in keys if isinstance(key, ast.Constant) and isinstance(key.value, str)]
        case ast.Call(args=given) if called_name(node) == "add_argument":
            flags = (str(item.value) for item in given if isinstance(item, ast.Constant))
            return [flag.lstrip("-").replace("-", "_") for flag in flags]
    return list(filter(None, [called_name(node)]))


def scope_of(site: Site) -> ast.AST:
    """The function, class or module whose variable a name here would be."""
    above = site.file.ancestors(site.node)
    return next((item for item in above if isinstance(item, Function | ast.ClassDef)), site.file.tree)


def variable_bindings(site: Site, name: str, scope: ast.AST) -> list[Binding]:
    targets = (site.to(node) for node in mentions_in(site.file, name) if isinstance(node, ast.Name))
    return [found for item in targets if scope_of(item) is scope and (found := binding_of(item))]


def binding_of(target: Site) -> Binding | None:
    """None for an annotation with no value."""
    node, parent = target.node, target.file.parent(target.node)
    match parent:
        case ast.Assign(value=value) | ast.AnnAssign(value=value) | ast.NamedExpr(value=value):
            return Binding(target, target.to(value)) if value else None
        case ast.For(iter=items) | ast.comprehension(iter=items) if called_name(items) != "range":
            return Binding(target, target.to(items), unpacks=True)
        case ast.Tuple(elts=names) | ast.List(elts=names):
            whole = binding_of(target.to(parent))
            match whole and whole.value and not whole.unpacks and whole.value.node:
                case ast.Tuple(elts=values) if len(values) == len(names):
                    return Binding(target, target.to(dict(zip(names, values, strict=True))[node]))  # type: ignore[index]
            return Binding(target, whole and whole.value, unpacks=True)
    return Binding(target, None)


def named_part(site: Site, name: str) -> Site | None:
    """The value of a dict's key, or of a call's keyword."""
    match site.node:
        case ast.Dict(keys=keys, values=values):
            pairs = zip(keys, values, strict=True)
            return next((site.to(value) for key, value in pairs if getattr(key, "value", None) == name), None)
        case ast.Call(keywords=keywords):
            return next((site.to(item.value) for item in keywords if item.arg == name), None)
    return None


def parts_of(site: Site) -> list[Site]:
    """The expressions whose values a container, or the result of a call, may hold."""
    parts: list[ast.expr] = []
    match site.node:
        case ast.List(elts=[]):
            targets = (item for item in ast.walk(site.statement.node) if isinstance(item, ast.Attribute))
            bound = (binding_of(site.to(item)) for item in targets if isinstance(item.ctx, ast.Store))
            parts = [part for item in bound if item and item.value == site for part in _appended(item.target)]
        case ast.List(elts=parts) | ast.Tuple(elts=parts) | ast.Set(elts=parts) | ast.Dict(values=parts):
            pass
        case ast.ListComp(elt=item) | ast.GeneratorExp(elt=item) | ast.DictComp(value=item):
            parts = [item]
        case ast.Call(args=args, keywords=keywords):
            parts = [*args, *(item.value for item in keywords)]
        case ast.BinOp(left=left, right=right):
            parts = [side for side in (left, right) if not isinstance(side, ast.Constant)]
        case ast.Name() | ast.Attribute():
            parts = _appended(site)
    return [site.to(part.value if isinstance(part, ast.Starred) else part) for part in parts]


def _appended(site: Site) -> list[ast.expr]:
    written, scope = ast.unparse(site.node), scope_of(site)
    return [
        call.args[-1]
        for method in ("append", "extend", "insert")
        for call in mentions_in(site.file, method)
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute) and call.args
        if ast.unparse(call.func.value) == written
        if isinstance(site.node, ast.Attribute) or scope_of(site.to(call)) is scope
    ]


def parameter_of(function: Function, name: str) -> tuple[ast.arg, int | None, ast.expr | None] | None:
    """A parameter, its position in a call, and its default."""
    given = function.args
    positional = [*given.posonlyargs, *given.args]
    defaults: list[ast.expr | None] = [None] * (len(positional) - len(given.defaults))
    is_method = bool(positional) and positional[0].arg in ("self", "cls")
    for at, (item, default) in enumerate(zip(positional, [*defaults, *given.defaults], strict=True)):
        if item.arg == name and at >= is_method:
            return item, at - is_method, default
    pairs = zip(given.kwonlyargs, given.kw_defaults, strict=True)
    return next(((item, None, default) for item, default in pairs if item.arg == name), None)
