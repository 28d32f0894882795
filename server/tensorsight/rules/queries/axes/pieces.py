"""Axes, the pieces that a reshape cuts them into, and the dimensions that it makes of those."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tensorsight.core.evidence import Node


@dataclass(eq=False, slots=True)
class Axis:
    """`origin` is the first tensor to have it.

    Where a reshape cuts across the rows of its input, the result's axis is `mixed` from these pieces.
    """

    origin: Node
    size: int
    mixed: Dimension = ()
    # The samples that a DataLoader hands out.
    is_batch: bool = False
    # A layer's features, any other axis of a parameter, or a slice of those.
    is_learned: bool = False

    def whole(self) -> Dimension:
        return (Piece(self, self.size, 1),) if self.size > 1 else ()


class Piece(NamedTuple):
    """The part of an axis whose index is `i // stride % size`, as heads are a part of the features."""

    axis: Axis
    size: int
    stride: int

    @property
    def is_whole(self) -> bool:
        return self.size == self.axis.size


# The outermost piece comes first. A dimension of size 1 has none.
Dimension = tuple[Piece, ...]
Layout = tuple[Dimension, ...]


def size_of(dimension: Dimension) -> int:
    return math.prod(piece.size for piece in dimension)


def holds(dimension: Dimension, part: Dimension) -> bool:
    return any(dimension[at : at + len(part)] == part for at in range(len(dimension)))


def flattened(layout: Iterable[Dimension]) -> Dimension:
    """Pieces that come together as they were cut are one again, and a mixed axis is its parts again."""
    joined: list[Piece] = []
    for piece in (piece for dimension in layout for piece in dimension):
        if joined and joined[-1].axis is piece.axis and joined[-1].stride == piece.size * piece.stride:
            joined[-1] = piece._replace(size=joined[-1].size * piece.size)
        else:
            joined.append(piece)
    parts = (piece.axis.mixed if piece.is_whole and piece.axis.mixed else (piece,) for piece in joined)
    return tuple(piece for part in parts for piece in part)


def regrouped(layout: Layout, sizes: Sequence[int], reshape: Node) -> Layout:
    """Deals the pieces out to dimensions of these sizes, which must have as many elements in all."""
    pieces, wanted = list(flattened(layout))[::-1], list(sizes)[::-1]
    result: list[Dimension] = []
    while wanted:
        # The fewest dimensions and pieces that end together.
        group: list[int] = [wanted.pop()]
        run: Dimension = ()
        while (difference := math.prod(group) - size_of(run)) != 0:
            if difference > 0:
                run += (pieces.pop(),)
            else:
                group.append(wanted.pop())
        result += _cut(run, group) or _cut(Axis(reshape, size_of(run), run).whole(), group)
    return tuple(result)


def _cut(run: Dimension, sizes: list[int]) -> list[Dimension]:
    """Empty if a dimension would end where no piece can be divided."""
    pieces, result = list(run)[::-1], []
    for size in sizes:
        dimension: Dimension = ()
        while (missing := size // size_of(dimension)) > 1:
            piece = pieces.pop()
            if piece.size > missing and piece.size % missing == 0:
                rest = piece.size // missing
                pieces.append(piece._replace(size=rest))
                piece = Piece(piece.axis, missing, piece.stride * rest)
            elif missing % piece.size:
                return []
            dimension += (piece,)
        result.append(dimension)
    return result
