"""Finds the axis that a size in the source stands for, as `T` does after `B, T, C = x.shape`."""

from __future__ import annotations

import ast
from collections.abc import Hashable

from tensorsight.core.evidence import Node
from tensorsight.core.ops import FACTORIES, NEW_FACTORIES, Marker
from tensorsight.rules.context import Context, Site
from tensorsight.rules.queries.axes.identity import axes_of
from tensorsight.rules.queries.axes.pieces import Dimension, Layout
from tensorsight.rules.queries.numbers import arguments_holding, constant_value, size_arguments
from tensorsight.static.syntax.scopes import start_of

_MOST_ALIASES = 6
_SIZED_BY_ARGUMENTS = FACTORIES | NEW_FACTORIES | {Marker.PARAMETER}


def sizes_written(site: Site, reshape: Node) -> list[Site]:
    """The argument for each dimension of a `view` or a `reshape`, or none if they are not spelled out."""
    if reshape.op not in ("view", "reshape") or not isinstance(site.node, ast.Call):
        return []
    is_function = site.file.qualified(site.node.func) == "torch.reshape"
    given = size_arguments(site)[is_function:]
    starred = (isinstance(item, ast.Starred) for item in (*site.node.args, *(item.node for item in given)))
    is_spread = any(starred) and (len(site.node.args) > 1 or len(given) == 1)
    return given if len(given) == reshape.facts.rank and not is_spread else []


def axis_read(context: Context, size: Site) -> Dimension | None:
    """The dimension whose size an expression read off a tensor, the first time that it ran."""
    size, position = _definition(size)
    match size.node:
        case _ if position is not None:
            shape = size
        case ast.Subscript(value=owner, slice=index):
            shape, position = size.to(owner), constant_value(index)
        case ast.Call(func=ast.Attribute(value=tensor, attr="size"), args=[index]):
            return _at(_layout_at(context, size.to(tensor)), constant_value(index))
        case ast.Call(func=ast.Name(id="len"), args=[tensor]):
            return _at(_layout_at(context, size.to(tensor)), 0)
        case _:
            return None
    return _at(_shape_read(context, shape), position)


def sized_by(context: Context, size: Site, dimension: Dimension) -> bool:
    """Whether the same variable gave this axis its size, in a factory or in a layer's constructor."""
    if len(dimension) != 1 or not dimension[0].is_whole or (variable := _variable(size)) is None:
        return False
    axis = dimension[0].axis
    if axis.origin.op not in _SIZED_BY_ARGUMENTS or not axis.origin.stack:
        return False
    return variable in map(_variable, arguments_holding(context, axis.origin.stack, axis.size))


def is_computed(size: Site) -> bool:
    """Whether it is -1 or arithmetic, and so need not be the size of any one axis."""
    size, position = _definition(size)
    return position is None and isinstance(size.node, ast.BinOp | ast.UnaryOp)


def _at(layout: Layout, position: int | None) -> Dimension | None:
    return layout[position] if position is not None and -len(layout) <= position < len(layout) else None


def _layout_at(context: Context, tensor: Site) -> Layout:
    node = next((value.node for value in context.values_at(tensor.span)), None)
    return axes_of(context).layout(node) if node else ()


def _shape_read(context: Context, shape: Site) -> Layout:
    shape, position = _definition(shape)
    match shape.node:
        case _ if position is not None:
            return ()
        case (
            ast.Attribute(value=tensor, attr="shape")
            | ast.Call(func=ast.Attribute(value=tensor, attr="size"), args=[], keywords=[])
        ):
            return _layout_at(context, shape.to(tensor))
        case ast.Subscript(value=owner, slice=ast.Slice(lower=lower, upper=upper, step=None)):
            if all(bound is None or constant_value(bound) is not None for bound in (lower, upper)):
                start, stop = (constant_value(bound) if bound else None for bound in (lower, upper))
                return _shape_read(context, shape.to(owner))[start:stop]
    return ()


def _definition(site: Site) -> tuple[Site, int | None]:
    """The expression behind a variable, and the variable's position if that was unpacked."""
    for _ in range(_MOST_ALIASES):
        target = _target(site)
        if target is None or (assigned := _assigned(site.to(target))) is None:
            break
        site, position = assigned
        if position is not None:
            return assigned
    return site, None


def _variable(site: Site) -> Hashable:
    """One key for a variable and for all that are copies of it."""
    for _ in range(_MOST_ALIASES):
        if (target := _target(site)) is None:
            break
        assigned = _assigned(site.to(target))
        if not assigned or assigned[1] is not None:
            return target
        if not isinstance(assigned[0].node, ast.Name | ast.Attribute):
            return target
        site = assigned[0]
    if isinstance(site.node, ast.Attribute) and (owner := _variable(site.to(site.node.value))):
        return owner, site.node.attr
    return None


def _target(site: Site) -> ast.AST | None:
    """The node that gave a variable, or an attribute of `self`, the value that it certainly has here."""
    file, node = site.file, site.node
    match node:
        case ast.Name(id=name):
            bound = [item.node for item in file.scopes.bindings(name, node)]
            if len(bound) == 1:
                return bound[0]
            earlier = [item for item in bound if start_of(item) < start_of(file.statement_of(node))]
            if earlier and isinstance(last := earlier[-1], ast.Name):
                is_local = file.scopes.scope_of(last) is file.scopes.scope_of(node)
                return last if is_local and file.scopes.precedes(file.statement_of(last), node) else None
        case ast.Attribute(value=ast.Name(id="self"), attr=name):
            stores = (item for item in file.scopes.attributes[name] if isinstance(item.ctx, ast.Store))
            own = [item for item in stores if file.class_of(item) is file.class_of(node)]
            return own[0] if len(own) == 1 else None
    return None


def _assigned(target: Site) -> tuple[Site, int | None] | None:
    match target.statement.node:
        case ast.Assign(targets=targets, value=value) if target.node in targets:
            return target.to(value), None
        case ast.Assign(targets=[ast.Tuple(elts=names)], value=value) if target.node in names:
            at = [name is target.node for name in names].index(True)
            if any(isinstance(name, ast.Starred) for name in names[:at]):
                at -= len(names)
            if not isinstance(value, ast.Tuple):
                return target.to(value), at
            if not any(isinstance(item, ast.Starred) for item in value.elts) and at < len(value.elts):
                return target.to(value.elts[at]), None
    return None
