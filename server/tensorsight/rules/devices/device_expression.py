"""Names a device in the code's own words."""

from __future__ import annotations

import ast
import re

from tensorsight.rules.context import Context, Site
from tensorsight.rules.queries.places import tensors_in_scope
from tensorsight.static.syntax.tree import is_main_guard

_DEVICE_VARIABLE = re.compile(r"(?i)^_?(dev|device)$")


def device_expression(context: Context, site: Site, device: str) -> str:
    """The program's own device variable, a tensor's in scope, or the module's."""
    file, function = site.file, site.file.function_of(site.node)
    in_module = function is not None and file.class_of(site.node) is not None and function.name != "__init__"
    in_scope = (name for name, node in tensors_in_scope(context, site) if node.facts.device == device)
    neighbour = next((f"{name}.device" for name in in_scope), None)
    variable = _device_variable(site)
    if in_module and (neighbour or not variable):
        return neighbour or "next(self.parameters()).device"
    return variable or neighbour or f'"{"cuda" if device == "cuda:0" else device}"'


def _device_variable(site: Site) -> str | None:
    function, line = site.file.function_of(site.node), site.span.line
    names = []
    if function:
        names += [item.arg for item in (*function.args.args, *function.args.kwonlyargs)]
        stores = (
            node
            for node in ast.walk(function)
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        )
        names += [node.id for node in stores if node.lineno < line]
    names += [name for name, (first, *_) in site.file.binders.items() if function or first.lineno < line]
    guards = [statement for statement in site.file.tree.body if is_main_guard(statement) and not function]
    names += [
        node.id
        for guard in guards
        for node in ast.walk(guard)
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node.lineno < line
    ]
    return next(filter(_DEVICE_VARIABLE.match, names), None)
