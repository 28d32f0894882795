"""Explains a size by the length of a list that a library's module was built with, as `Normalize` is."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.core.evidence import Failure, Node
from tensorsight.core.ops import CONVERSIONS, RESHAPES
from tensorsight.core.suspects import WrongSize
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.queries import numbers, origins
from tensorsight.rules.queries.provenance import KEEPING_VALUES, producer
from tensorsight.rules.rule import Fault
from tensorsight.rules.shapes.shape_mismatch.reasons import Explanation, Reason
from tensorsight.rules.wording import shape_text


def by_listed_values(
    context: Context, failure: Failure, call: Node, suspect: WrongSize, operand: Node
) -> Iterator[Explanation]:
    size, wanted = suspect.size, (operand.facts.shape or ())[suspect.dim]
    others = (producer(node, KEEPING_VALUES | RESHAPES) for node in call.inputs if node is not operand)
    layer = next(
        (node.layer for node in others if node.op in CONVERSIONS and node.facts.shape == (size,)), None
    )
    if not wanted or not layer or not layer.from_library or not layer.stack:
        return
    built = context.site(layer.stack[0])
    given = [*getattr(built.node, "args", ()), *(item.value for item in getattr(built.node, "keywords", ()))]
    written = (origins.chain(context, built.to(item), layer.stack[1:])[-1].site for item in given)
    lists = {site: items for site in written if len(items := _items(site)) == size}
    if not lists:
        return
    # With values that differ, nothing says which to keep.
    changes = (_with_length(site, wanted) if len(set(items)) == 1 else None for site, items in lists.items())
    fix = edits.fix("resize", f"give {wanted} of each, not {size}", *changes)
    given_shape = shape_text(operand.facts.shape)
    message = f"`{layer.kind}` is built with lists of {size}, but gets {given_shape}, which needs {wanted}"
    yield Explanation(Reason.LAYER_SIZE, Fault(built.span, message, f"expects {size}", fixes=[fix]))


def _items(site: Site) -> list[str]:
    match site.node:
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [site.to(item).text for item in items]
        case ast.BinOp(left=listed, op=ast.Mult(), right=times):
            return _items(site.to(listed)) * (numbers.constant_value(times) or 0)
    return []


def _with_length(site: Site, length: int) -> edits.Edits:
    listed = site.to(site.node.left) if isinstance(site.node, ast.BinOp) else site
    items = ", ".join(_items(listed)[:1] * length)
    is_list = isinstance(listed.node, ast.List)
    return edits.replace(site, f"[{items}]" if is_list else f"({items}{',' * (length == 1)})")
