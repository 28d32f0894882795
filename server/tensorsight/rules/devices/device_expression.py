"""Names a device in the code's own words."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.core.evidence import Node
from tensorsight.rules.context import Context, Site
from tensorsight.rules.queries.places import (
    enclosing,
    is_in_module,
    means_the_same,
    scope_with,
    tensors_in_scope,
)
from tensorsight.rules.queries.provenance import device_path, last_placed
from tensorsight.static.syntax.tree import argument, called_name

_DEVICE_VARIABLES = ("device", "dev", "_device")
_CHOICES = (ast.If, ast.IfExp)


def device_expression(context: Context, site: Site, home: Node) -> str | None:
    """What to write at a site for the device of `home`. A literal only where the program has no choice."""
    function = site.file.function_of(site.node)
    in_module = function is not None and function.name != "__init__" and is_in_module(context, site)
    in_scope = tensors_in_scope(context, site)
    neighbour = next(
        (f"{name}.device" for name, node in in_scope if node.facts.device == home.facts.device), None
    )
    placed = placement(context, home)
    given = placed and device_argument(placed)
    own = given.text if given and not is_literal(given) and means_the_same(given, site) else None
    variable = own or _device_variable(site)
    if in_module and (neighbour or not variable):
        return neighbour or "next(self.parameters()).device"
    literal = None
    if placed and is_hard_coded(placed):
        literal = given.text if given else '"cuda"'
    return variable or neighbour or _module_device(context, site, home) or literal


def placement(context: Context, tensor: Node) -> Site | None:
    """The call that put a tensor on its device."""
    stack = last_placed(device_path(tensor)).stack
    return context.site(stack[0]) if stack else None


def device_argument(call: Site) -> Site | None:
    if not isinstance(call.node, ast.Call):
        return None
    given = argument(call.node, 0 if called_name(call.node) == "to" else None, "device", "map_location")
    return call.to(given) if given else None


def is_literal(device: Site) -> bool:
    match device.node:
        case ast.Call(args=[ast.Constant(), *_]) if called_name(device.node) == "device":
            return True
    return isinstance(device.node, ast.Constant)


def is_hard_coded(call: Site) -> bool:
    """A move that no option or test of the program's has a say in."""
    given = device_argument(call)
    names_device = is_literal(given) if given else called_name(call.node) == "cuda"
    return names_device and not is_conditional(call)


def is_conditional(site: Site) -> bool:
    while choice := enclosing(site, *_CHOICES):
        if not any(getattr(node, "id", None) == "__name__" for node in ast.walk(choice.node.test)):  # type: ignore[attr-defined]
            return True
        site = choice
    return False


def holders(context: Context, tensor: Node) -> Iterator[Site]:
    """The targets that a tensor, or the model that it is a weight of, was assigned to."""
    for node in device_path(tensor):
        model = node.layer.lineage()[-1] if node.parameter_id is not None and node.layer else None
        for span in model.stack if model else ():
            match (statement := context.site(span).statement).node:
                case ast.Assign(targets=[target, *_]) | ast.AnnAssign(target=target):
                    yield statement.to(target)
        if not model and (named := context.assignment_of(node)):
            yield context.site(named)


def device_of(holder: Site, is_module: bool) -> str:
    return f"next({holder.text}.parameters()).device" if is_module else f"{holder.text}.device"


def _module_device(context: Context, site: Site, home: Node) -> str | None:
    if home.parameter_id is None or (placed := placement(context, home)) is None:
        return None
    # Before the model has moved, its device is the CPU.
    if placed.file.function_of(placed.node) is site.file.function_of(site.node) and site.span < placed.span:
        return None
    return next(
        (device_of(item, True) for item in holders(context, home) if means_the_same(item, site)), None
    )


def _device_variable(site: Site) -> str | None:
    names = (name for word in _DEVICE_VARIABLES for name in (word, word.upper()))
    return next((name for name in names if scope_with(name, site)), None)
