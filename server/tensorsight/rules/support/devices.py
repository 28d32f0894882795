"""Names a device in the code's own words."""

from __future__ import annotations

import ast
import re

from tensorsight.core.evidence import Node
from tensorsight.core.findings import Fix
from tensorsight.core.ops import Marker
from tensorsight.core.source import Edit, Span
from tensorsight.rules.support import edits, sizes
from tensorsight.rules.support.run import Run, Site
from tensorsight.static.syntax.tree import is_main_guard

_DEVICE_VARIABLE = re.compile(r"(?i)^_?(dev|device)$")


def device_expression(run: Run, site: Site, device: str) -> str:
    """The program's own device variable, a tensor's in scope, or the module's."""
    file, function = site.file, site.file.function_of(site.node)
    in_module = function is not None and file.class_of(site.node) is not None and function.name != "__init__"
    in_scope = (name for name, node in sizes.tensors_in_scope(run, site) if node.facts.device == device)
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


def attribute_holding(run: Run, path: list[Node]) -> Site | None:
    """The `self.x = ...` in a constructor that one of these tensors was stored by."""
    nodes = set(path)
    for span, _, node, assigned in run.evidence.values:
        if assigned and node in nodes and node and node.op != Marker.PARAMETER:
            statement = run.site(span).statement
            function = statement.file.function_of(statement.node)
            match statement.node:
                case ast.Assign(targets=[ast.Attribute(value=ast.Name(id="self"))]) if function:
                    if function.name == "__init__":
                        return statement
    return None


def as_buffer(statement: Site) -> Fix | None:
    """Leaves the `state_dict` as it is, so that saved checkpoints still load."""
    assert isinstance(statement.node, ast.Assign)
    target, value = statement.node.targets[0], statement.to(statement.node.value)
    name = getattr(target, "attr", "")
    opening = Edit(Span(*statement.span[:3], *value.span[1:3]), f'self.register_buffer("{name}", ')
    closing = Edit(Span(*value.span.end[:3], *statement.span[3:]), ", persistent=False)")
    return edits.fix(f"register `{name}` as a buffer, so that it follows the module", [opening, closing])
