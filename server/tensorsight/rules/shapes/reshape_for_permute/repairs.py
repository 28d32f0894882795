"""The transposes that a scrambling reshape stands for."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensorsight.core.evidence import Node
from tensorsight.core.findings import Fix
from tensorsight.core.ops import COPIES, PERMUTES
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.fixes.layouts import reorder_call
from tensorsight.rules.queries.axes.identity import axes_of
from tensorsight.rules.queries.axes.naming import sizes_written
from tensorsight.rules.queries.axes.pieces import flattened, regrouped, size_of
from tensorsight.rules.queries.axes.wiring import sizes_of
from tensorsight.rules.queries.provenance import producer
from tensorsight.rules.shapes.reshape_for_permute.moves import Move


def permuting_fix(site: Site, tensor: Site | None, order: tuple[int, ...]) -> Fix | None:
    call = reorder_call(order)
    return tensor and edits.fix(
        "reorder_axes", f"use `{call}`", edits.replace(site, edits.atom(tensor) + call), subject=call
    )


def moving_fix(context: Context, site: Site, tensor: Site | None, reshape: Node, move: Move) -> Fix | None:
    """None unless one transpose is enough. After another, it is not clear which of the two is wrong."""
    if producer(reshape.inputs[0], COPIES).op in PERMUTES:
        return None
    return _before(context, site, tensor, reshape, move) or _after(context, site, reshape, move)


def _before(context: Context, site: Site, tensor: Site | None, reshape: Node, move: Move) -> Fix | None:
    """Moves the axis, and then merges."""
    layout = axes_of(context).layout(reshape.inputs[0])
    old, new = sizes_of(reshape.inputs[0]) or (), sizes_of(reshape) or ()
    order = _moved(old, move.source_dim, math.prod(new[: move.dim]))
    if tensor is None or order is None or layout[move.source_dim] != move.axis:
        return None
    if any(
        item and item[0].axis.mixed for item in regrouped(tuple(layout[at] for at in order), new, reshape)
    ):
        return None
    call = reorder_call(order)
    copying = edits.rename(site, reshape.op.replace("view", "reshape")) if "view" in reshape.op else []
    return edits.fix("reorder_axes", f"add `{call}` first", edits.append(tensor, call), copying, subject=call)


def _after(context: Context, site: Site, reshape: Node, move: Move) -> Fix | None:
    """Splits with the axis where it lies, and then moves it."""
    layout, new = axes_of(context).layout(reshape.inputs[0]), sizes_of(reshape) or ()
    within = layout[move.source_dim]
    earlier = (*layout[: move.source_dim], within[: within.index(move.axis[0])])
    order, written = _moved(new, move.dim, size_of(flattened(earlier))), sizes_written(site, reshape)
    if order is None or not written or not all(site.span.contains(size.span) for size in written):
        return None
    if any(item and item[0].axis.mixed for item in regrouped(layout, [new[at] for at in order], reshape)):
        return None
    call = reorder_call(tuple(map(order.index, range(len(order)))))
    is_viewed = any(user.op in ("view", "view_as") for user in context.users(reshape))
    sizes = [edits.replace(written[at], written[dim].text) for at, dim in enumerate(order) if at != dim]
    ending = edits.append(site, call + ".contiguous()" * is_viewed)
    return edits.fix("reorder_axes", f"keep the order, and add `{call}`", *sizes, ending, subject=call)


def _moved(sizes: Sequence[int], dim: int, elements_before: int) -> tuple[int, ...] | None:
    """The order in which this many elements come before one dimension, and the others stay as they are."""
    others = [at for at in range(len(sizes)) if at != dim]
    places = (at for at in range(len(sizes)) if math.prod(sizes[i] for i in others[:at]) == elements_before)
    place = min(places, key=lambda at: abs(at - dim), default=dim)
    return None if place == dim else (*others[:place], dim, *others[place:])
