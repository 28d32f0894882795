"""Reshapes that scramble on purpose."""

from __future__ import annotations

from tensorsight.core.evidence import Node
from tensorsight.core.ops import COPIES, LIKE_FACTORIES, NEW_FACTORIES, PERMUTES, RESHAPES, family
from tensorsight.rules.context import Context
from tensorsight.rules.queries.axes.following import follow
from tensorsight.rules.queries.axes.identity import axes_of
from tensorsight.rules.queries.axes.wiring import sizes_of
from tensorsight.rules.queries.provenance import producer

_SLICING = family("getitem narrow")
_READING_NO_VALUES = LIKE_FACTORIES | NEW_FACTORIES
_REORDERING = PERMUTES | COPIES


def is_skew(context: Context, reshape: Node) -> bool:
    """Rows are shifted by reading them at another length, and a slice then drops what is left over.

    Relative positions do so, and so does taking a matrix's diagonal out. This is either of the two reshapes.
    """
    source = producer(reshape.inputs[0], COPIES)
    users = [user for user in context.users(reshape) if user.op not in _READING_NO_VALUES]
    if _trims(source) and source.inputs[0].op in RESHAPES:
        return True
    is_padded = source.op == "pad"
    return bool(users) and all(_trims(user) or (is_padded and user.op in _SLICING) for user in users)


def _trims(node: Node) -> bool:
    """Whether it may drop a few rows. A half or a third is a gate, or one of `q`, `k` and `v`."""
    if node.op not in _SLICING or not node.inputs:
        return False
    old, new = sizes_of(node.inputs[0]), sizes_of(node)
    if old is None or new is None:
        return True
    pairs = zip(old, new, strict=True) if len(old) == len(new) else ()
    return any(after == before - 1 or after < before < 2 * after for before, after in pairs)


def is_shuffle(context: Context, reshape: Node, dim: int) -> bool:
    """A transpose takes this dimension past its neighbour, and the two are merged again at once."""
    sizes = reshape.facts.shape or ()
    for first in range(max(dim - 1, 0), min(dim + 1, len(sizes) - 1)):
        walk = follow(axes_of(context), reshape, (first, first + 1), lambda use: use.user.op in _REORDERING)
        swapped = {use.user for use in walk.passed if _are_swapped(*use.places)}
        if walk.ended and all(
            use.source in swapped and use.user.op in RESHAPES and use.places == (None, None)
            for use in walk.ended
        ):
            return True
    return False


def _are_swapped(first: int | None, second: int | None) -> bool:
    return second is not None and first == second + 1
