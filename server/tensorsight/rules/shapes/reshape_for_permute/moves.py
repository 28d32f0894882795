"""Finds a dimension of a reshape that its author takes for an axis which lies elsewhere."""

from __future__ import annotations

import ast
from typing import NamedTuple

from tensorsight.core.evidence import Node
from tensorsight.rules.context import Context, Site
from tensorsight.rules.queries.axes.following import follow
from tensorsight.rules.queries.axes.identity import Axes, axes_of
from tensorsight.rules.queries.axes.naming import axis_read, is_computed, sized_by, sizes_written
from tensorsight.rules.queries.axes.pieces import Dimension, Layout, flattened, holds, size_of
from tensorsight.rules.shapes.reshape_for_permute.idioms import is_shuffle


class Move(NamedTuple):
    """The result's `dim` has the size of an `axis` in the input's `source_dim`, but is not that axis.

    It `is_plain` if it is one axis or a part of one, and `cuts_rows` if its values follow no axis at all.
    `name` is the argument that stands for the axis, and `met` an op that lines the two up.
    """

    dim: int
    axis: Dimension
    source_dim: int
    is_plain: bool
    cuts_rows: bool
    name: Site | None = None
    met: Node | None = None


def moves_of(context: Context, reshape: Node) -> list[Move]:
    """By sizes alone, so most are chance."""
    return context.once(_moves_of, reshape)


def _moves_of(context: Context, reshape: Node) -> list[Move]:
    axes = axes_of(context)
    before, after = axes.layout(reshape.inputs[0]), axes.layout(reshape)
    pieces = flattened(before)
    # What an earlier reshape has mixed is that one's fault.
    if size_of(pieces) != size_of(flattened(after)) or any(
        piece.axis.mixed for item in before for piece in item
    ):
        return []
    known = {
        axis: at
        for at, dimension in enumerate(before)
        for axis in (dimension, *((piece,) for piece in dimension))
        if axis
    }
    moves: list[Move] = []
    for dim, held in enumerate(after):
        mixed = held[0].axis.mixed if held else ()
        is_plain = not mixed and (len(held) == 1 or held in before)
        moves += (
            Move(dim, axis, at, is_plain, holds(mixed, axis))
            for axis, at in known.items()
            if size_of(axis) == size_of(held) and not holds(held, axis)
        )
    return moves


def meant_move(context: Context, site: Site, reshape: Node, is_first: bool, is_steady: bool) -> Move | None:
    """A move that is no chance: the axis is named, or is met later, or the sizes allow no other reading.

    Names are known for the run of a line that `is_first`. It `is_steady` if each of its runs has moves.
    """
    if not (moves := moves_of(context, reshape)):
        return None
    axes, written = axes_of(context), sizes_written(site, reshape)
    moves = [move for move in moves if not is_shuffle(context, reshape, move.dim)]
    for move in moves if is_first and written else ():
        if _is_named(context, reshape, move, written):
            return move._replace(name=written[move.dim])
    if reshape.guessed:
        return None
    for move in moves:
        if met := _meeting(axes, reshape, move):
            return move._replace(met=met)
    # A result that no op takes may be there to show what `view` does.
    return next((move for move in moves if move.cuts_rows and is_steady and context.users(reshape)), None)


def _is_named(context: Context, reshape: Node, move: Move, written: list[Site]) -> bool:
    after = axes_of(context).layout(reshape)
    held = after[move.dim]
    # `logits.view(-1, classes)` may happen to cut a row of pixels into pieces of that length.
    cuts_data = not held[0].is_whole and move.axis[0].axis.is_learned and _are_unlike(held, move.axis)

    def names(size: Site) -> bool:
        if (read := axis_read(context, size)) is not None:
            return read == move.axis
        # One variable may well size two axes, so this tells nothing about any other plain one.
        return (cuts_data or not move.is_plain) and sized_by(context, size, move.axis)

    if not names(written[move.dim]):
        return False
    homes = [dim for dim, item in enumerate(after) if holds(item, move.axis)]
    if any(names(written[dim].to(part)) for dim in homes for part in ast.walk(written[dim].node)):
        return False
    if cuts_data or not move.is_plain:
        return True
    # Two axes of one size may be interchangeable, as the sides of a square image are.
    if any(axis_read(context, written[dim]) == held for dim in homes):
        return _are_unlike(held, move.axis)
    is_spelled_out = not any(is_computed(written[dim]) for dim in homes)
    if is_spelled_out and any(after[dim][0].axis is held[0].axis is not move.axis[0].axis for dim in homes):
        return True  # the rest of what it was cut from is merged with the axis
    is_alone = is_spelled_out and all(after[dim] == move.axis for dim in homes)
    return _is_head(held, move.axis) and (is_alone or all(move.dim < dim for dim in homes))


def _are_unlike(first: Dimension, second: Dimension) -> bool:
    """One is features and the other is not, or one is the batch."""
    kinds = [{(piece.axis.is_learned, piece.axis.is_batch) for piece in item} for item in (first, second)]
    return kinds[0].isdisjoint(kinds[1])


def _is_head(held: Dimension, axis: Dimension) -> bool:
    """A part of a layer's features, where an axis of the data is wanted."""
    return len(held) == 1 and held[0].axis.is_learned and not held[0].is_whole and _are_unlike(held, axis)


def _meeting(axes: Axes, reshape: Node, move: Move) -> Node | None:
    """The first op to line the dimension up with the true axis, as a residual connection does."""
    after: Layout = axes.layout(reshape)
    if move.axis in after or (move.is_plain and not _is_head(after[move.dim], move.axis)):
        return None
    if (model := reshape.operand("1", "other")) and axes.layout(model)[move.dim :][:1] == (move.axis,):
        return reshape
    walk = follow(axes, reshape, (move.dim,), lambda use: use.places != (None,))
    for use in (*walk.passed, *walk.ended):
        if any(axes.layout(other)[dim] == move.axis for other, dim in use.partners(use.labels[0])):
            return use.user
    return None
