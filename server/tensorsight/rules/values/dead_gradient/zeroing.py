"""Finds the line that set a weight to zero, and gives the weight random values there."""

from __future__ import annotations

import ast

from tensorsight.core.evidence import Node
from tensorsight.core.findings import Fix
from tensorsight.core.ops import Marker, family
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.fixes.imports import spell
from tensorsight.rules.queries.provenance import KEEPING_VALUES, producer
from tensorsight.static.syntax.tree import argument, called_name

_FILLS = family("zero zeros fill constant")
_WRITES = _FILLS | family("copy mul normal uniform set_data setitem")
_HANDLES = KEEPING_VALUES | family("data detach")
_DEVIATION = 0.02


def zeroed_at(context: Context, weight: Node) -> Node | None:
    """The last write before the first step, or else what the parameter was made from."""
    writer = None
    for node in context.evidence.nodes:
        if node.op == Marker.STEP:
            break
        if node.op in _WRITES and node.stack and node.inputs and (node.in_place or node.op == "set_data"):
            if producer(node.inputs[0], _HANDLES).parameter_id == weight.parameter_id:
                writer = node
    # Building one of torch's layers writes its first values, which are not zero.
    if writer and not (weight.layer and weight.layer.from_torch and writer.stack == weight.layer.stack):
        return writer
    return next(
        (node for node in weight.ancestry() if node.op in ("zeros", "zeros_like") and node.stack), None
    )


def random_start(site: Site, writer: Node, weight: Node) -> Fix | None:
    call, name = site.node, called_name(site.node) or ""
    if not isinstance(call, ast.Call) or name.strip("_") not in _FILLS:
        return None
    if not writer.in_place:
        parts = edits.rename(site, "randn") or None, edits.operate(site, f" * {_DEVIATION}")
        return edits.fix("replace_call", "start from small random values", *parts)
    if weight.layer and weight.layer.from_torch and isinstance(site.statement.node, ast.Expr):
        return edits.fix("remove", "keep the layer's own initialisation", edits.delete_statement(site))
    is_method = name in ("zero_", "fill_") and isinstance(call.func, ast.Attribute)
    tensor = call.func.value if is_method else argument(call, 0, "tensor")  # type: ignore[attr-defined]
    normal, imports = spell(site, "torch.nn.init.normal_")
    change = edits.replace(site, f"{normal}({site.to(tensor).text}, std={_DEVIATION})") if tensor else None
    return edits.fix("replace_call", "start from small random values", change, imports)
