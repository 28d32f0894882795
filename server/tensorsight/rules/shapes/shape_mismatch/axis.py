"""Explains a wrong size by an earlier op that had the right one in hand, and took another axis."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator

from tensorsight.core.evidence import Failure, Node
from tensorsight.core.findings import Fix
from tensorsight.core.ops import family
from tensorsight.core.suspects import WrongSize
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.queries.numbers import constant_value, holds, size_arguments
from tensorsight.rules.queries.provenance import is_weight, size_path
from tensorsight.rules.queries.sizes import operands_of, size_origin
from tensorsight.rules.rule import Fault
from tensorsight.rules.shapes.shape_mismatch.reasons import Explanation, Reason
from tensorsight.rules.wording import op_title, shape_text
from tensorsight.static.syntax.tree import argument, called_name

_POOLING = family("mean sum max min amax amin std var median logsumexp norm prod")
_Sizes = tuple[int, ...]
# What an op does wrong, and the fix.
_Other = tuple[str, Fix | None]


def by_choice_of_axis(
    context: Context, failure: Failure, call: Node, suspect: WrongSize, operand: Node
) -> Iterator[Explanation]:
    if is_weight(operand) or suspect.dim == 0:
        return
    path = size_path(operand, suspect.dim)
    for node, at in path:
        is_own = node.stack and node.inputs and not (node.layer and node.layer.from_torch)
        if not is_own or not _sizes(node) or not all(map(_sizes, node.inputs)):
            continue
        site = context.site(node.stack[0])
        if node.op == "cat":
            other = _other_join(site, node, at, suspect.size)
        elif node.op in ("view", "reshape", "flatten"):
            other = _other_flatten(context, site, node, at, suspect.size)
            other = other or _other_split(context, site, node, at, suspect.size)
        # What a layer has made the width of its output is not the axis to pool away.
        elif not _is_width(node, at):
            other = _other_pooling(site, node, at, suspect.size)
        else:
            continue
        if other:
            message = (
                f"this {other[0]} and gives {shape_text(node.facts.shape)}, "
                f"but {op_title(call)} needs size {suspect.size}"
            )
            yield Explanation(Reason.OP_ON_WRONG_AXIS, Fault(site.span, message, "", fixes=[other[1]]))
            return


def joined_on_wrong_axis(context: Context, call: Node) -> Explanation | None:
    """A failing `cat` of tensors that differ in nothing but the widths that layers gave them."""
    shapes = list(map(_sizes, call.inputs))
    if call.op != "cat" or not call.stack or len(set(map(len, shapes))) != 1:
        return None
    differing = [at for at, sizes in enumerate(zip(*shapes, strict=True)) if len(set(sizes)) > 1]
    if len(differing) != 1 or not any(_is_width(node, differing[0]) for node in call.inputs):
        return None
    site, given = context.site(call.stack[0]), " and ".join(map(shape_text, shapes[:3]))
    message = f"this joins {given} along dimension {_axis(call)}, but they differ in dimension {differing[0]}"
    fault = Fault(site.span, message, "", fixes=[_along(site, call, differing[0])])
    return Explanation(Reason.OP_ON_WRONG_AXIS, fault)


def _sizes(node: Node) -> _Sizes:
    """Empty unless all are known."""
    sizes = tuple(size for size in node.facts.shape or () if size)
    return sizes if len(sizes) == node.facts.rank else ()


def _is_width(tensor: Node, dim: int) -> bool:
    return any(
        node.parameter_id is not None or (node.op == "embedding" and at == len(_sizes(node)) - 1)
        for node, at in size_path(tensor, dim)
    )


def _axis(op: Node) -> int | None:
    axis = op.option("1", "dim", "axis", default=0 if op.op == "cat" else None)
    return axis % len(_sizes(op.inputs[0])) if type(axis) is int and _sizes(op.inputs[0]) else None


def _other_join(site: Site, node: Node, at: int, wanted: int) -> _Other | None:
    shapes = list(map(_sizes, node.inputs))
    if _axis(node) == at or len(set(shapes)) != 1 or shapes[0][at] * len(shapes) != wanted:
        return None
    return f"joins along dimension {_axis(node)}", _along(site, node, at)


def _other_flatten(context: Context, site: Site, node: Node, at: int, wanted: int) -> _Other | None:
    before, after = _sizes(node.inputs[0]), _sizes(node)
    if (at, len(after)) != (1, 2) or after[0] == before[0] or math.prod(before[1:]) != wanted:
        return None
    source = context.expression_for(node.inputs[0], node.stack)
    change = edits.replace(site, f"{edits.atom(source)}.flatten(1)") if source else None
    fix = edits.fix("reshape", "flatten each sample", change, subject=".flatten(1)")
    return f"breaks up the samples of {shape_text(before)}", fix


def _other_split(context: Context, site: Site, node: Node, at: int, wanted: int) -> _Other | None:
    """A width that is written as `16 * 4 * 4` says how it is meant to be split."""
    before, after = _sizes(node.inputs[0]), _sizes(node)
    hops = size_origin(context, node.inputs[0], 1).hops if len(before) == 2 and at else []
    factors = operands_of(hops[-1].site, ast.Mult) if hops else []
    if not 1 < len(factors) == len(after) - 1 or not holds(context, factors[at - 1], wanted):
        return None
    given = size_arguments(site)[-len(factors) :]
    is_literal = all(constant_value(item.node) for item in (*given, *factors)) and len(given) == len(factors)
    changes = [edits.replace(old, new.text) for old, new in zip(given, factors, strict=False)]
    fix = edits.fix("reshape", f"split it as {hops[-1].site.text}", *changes) if is_literal else None
    return f"splits up a width of {hops[-1].site.quoted('a product')} in another way", fix


def _other_pooling(site: Site, node: Node, at: int, wanted: int) -> _Other | None:
    """A reduction, or an index that takes one step of an axis."""
    before = _sizes(node.inputs[0])
    index = _lone_index(site) if node.op == "getitem" else None
    axis = index[0] if index else _axis(node) if node.op in _POOLING else None
    if axis is None or len(before) != len(_sizes(node)) + 1 or before[axis] != wanted:
        return None
    # With the axis that it kept by mistake gone, the right one has to land where that one is.
    if (axis := axis % len(before)) not in (at, at + 1):
        return None
    instead = at if axis > at else at + 1
    if index:
        change = edits.replace(
            site.to(getattr(site.node, "slice", site.node)), ":, " * instead + index[1].text
        )
        fix = edits.fix("reorder_axes", f"index dimension {instead}", change, subject="index")
    else:
        fix = _along(site, node, instead)
    return f"removes dimension {axis} of {shape_text(before)}", fix


def _lone_index(site: Site) -> tuple[int, Site] | None:
    """The position and the text of the `-1` in `x[:, -1, :]` or `x[..., -1]`."""
    match site.node:
        case ast.Subscript(slice=ast.Tuple(elts=[ast.Constant(value=first), index])) if first is ...:
            return -1, site.to(index)
        case ast.Subscript(slice=ast.Tuple(elts=items)):
            given = [at for at, item in enumerate(items) if ast.unparse(item) != ":"]
            if len(given) == 1 and not isinstance(items[given[0]], ast.Slice):
                return given[0], site.to(items[given[0]])
    return None


def _along(site: Site, op: Node, axis: int) -> Fix | None:
    if not isinstance(site.node, ast.Call) or called_name(site.node) not in (op.op, "concat", "concatenate"):
        return None
    is_method = op.op != "cat" and site.file.qualified(site.node.func) is None
    given = argument(site.node, 0 if is_method else 1, "dim", "axis")
    if given and constant_value(given) is None:
        return None
    change = edits.replace(site.to(given), str(axis)) if given else edits.set_keyword(site, "dim", str(axis))
    return edits.fix("reorder_axes", f"use dimension {axis}", change, subject="dim=")
