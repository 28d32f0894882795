"""Reshapes that scramble on purpose."""

from __future__ import annotations

from tensorsight.core.evidence import Node
from tensorsight.core.ops import COPIES, PERMUTES, RESHAPES, family
from tensorsight.rules.context import Context
from tensorsight.rules.queries.axes.following import follow
from tensorsight.rules.queries.axes.identity import axes_of
from tensorsight.rules.queries.provenance import producer

_SLICING = family("getitem narrow")
_REORDERING = PERMUTES | COPIES


def is_skew(context: Context, reshape: Node) -> bool:
    """Rows are shifted by reading them at another length, and a slice then drops what is left over.

    Relative positions do so, and so does taking a matrix's diagonal out. This is either of the two reshapes.
    """
    source, users = producer(reshape.inputs[0], COPIES), context.users(reshape)
    if source.op in _SLICING and source.inputs and source.inputs[0].op in RESHAPES:
        if _dropped(source) == [1]:
            return True
    # Without padding, a larger slice is one of `q`, `k` and `v`, or a gate.
    dropped = [_dropped(user) if user.op in _SLICING else [] for user in users]
    return bool(users) and all(item == [1] or (item and source.op in ("pad", "cat")) for item in dropped)


def _dropped(sliced: Node) -> list[int]:
    old, new = sliced.inputs[0].facts.shape or (), sliced.facts.shape or ()
    pairs = zip(old, new, strict=True) if len(old) == len(new) else ()
    return [before - after for before, after in pairs if before and after and before != after]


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
