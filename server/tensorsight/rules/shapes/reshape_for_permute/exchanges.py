"""Finds a reshape whose sizes are its input's in another order, which the source alone can show."""

from __future__ import annotations

import ast
import math
from collections.abc import Sequence
from itertools import pairwise

from tensorsight.core.evidence import Node
from tensorsight.core.facts import Shape
from tensorsight.core.ops import COPIES, PERMUTES
from tensorsight.rules.context import Context, Site
from tensorsight.rules.queries.axes.naming import is_computed, sizes_written
from tensorsight.rules.queries.places import receiver
from tensorsight.rules.queries.provenance import layout_path, producer
from tensorsight.rules.shapes.reshape_for_permute.moves import moves_of


def exchange_of(context: Context, site: Site, node: Node) -> tuple[int, ...] | None:
    """The `permute` that gives the same shape, if that is what the reshape stands for."""
    source = node.inputs[0]
    # Next to a transpose, it is a shuffle of channels.
    beside = (producer(source, COPIES), *context.users(node))
    if node.guessed or node.op not in ("view", "reshape") or any(item.op in PERMUTES for item in beside):
        return None
    order = _by_sizes(site, node)
    if context.trace:
        return order if any(not move.is_plain for move in moves_of(context, node)) else None
    return None if _follows_a_reshape(node) else order or _by_names(site, node)


def _by_sizes(site: Site, node: Node) -> tuple[int, ...] | None:
    before, after = node.inputs[0].facts, node.facts
    old, new = before.shape or (), after.shape or ()
    if before.rank != after.rank or None in old[1:] or None in new[1:]:
        return None
    if [n for n in old if n != 1] == [n for n in new if n != 1] or (order := _order(old, new)) is None:
        return None
    # `[T, 64, 512].view(T, B * heads, -1)` has the same sizes only by chance.
    written = sizes_written(site, node)
    moved = [size for size, first, second in zip(written, old, new, strict=False) if first != second]
    is_open = not written or any(map(is_computed, moved))
    return None if is_open and (len(order) == 2 or _is_regrouping(old, new)) else order


def _is_regrouping(old: Shape, new: Shape) -> bool:
    """Whether splitting and merging whole dimensions can lead from one shape to the other."""
    ends = {math.prod(size or 1 for size in shape[at:]) for shape in (old, new) for at in range(len(shape))}
    return all(longer % shorter == 0 for shorter, longer in pairwise(sorted(ends)))


def _follows_a_reshape(node: Node) -> bool:
    """It cuts anew what was just split, or undoes another exchange."""
    last = layout_path(node.inputs[0])[-1]
    if last.op not in ("view", "reshape") or not last.inputs:
        return False
    first = last.inputs[0].facts
    return first.shape == node.facts.shape or (first.rank or 0) < (last.facts.rank or 0)


def _by_names(site: Site, node: Node) -> tuple[int, ...] | None:
    """As in `b, t, c = x.shape` and then `x.view(b, c, t)`."""
    if (node.facts.rank or 0) < 3:
        return None
    tensor, block = receiver(site), site.file.block_of(site.file.statement_of(site.node))
    earlier = block[: block.index(site.file.statement_of(site.node))]
    match earlier[-1:]:
        case [ast.Assign(targets=[ast.Tuple(elts=names)], value=value)] if tensor and isinstance(
            site.node, ast.Call
        ):
            if ast.unparse(value) in (f"{ast.unparse(tensor.node)}.{read}" for read in ("shape", "size()")):
                old, new = list(map(ast.unparse, names)), list(map(ast.unparse, site.node.args))
                return _order(old, new) if old != new and len(set(old)) == len(old) else None
    return None


def _order(old: Sequence[object], new: Sequence[object]) -> tuple[int, ...] | None:
    unused, order = list(range(len(old))), []
    for size in new:
        at = next((at for at in unused if old[at] == size), None)
        if at is None:
            return None
        unused.remove(at)
        order.append(at)
    return None if unused else tuple(order)
