"""Follows some dimensions of a tensor forwards, to the ops that use them."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tensorsight.core.evidence import Node
from tensorsight.rules.queries.axes.identity import Axes, Use

# What an axis is for shows soon, and a limit keeps the cost of all walks linear in the graph.
_MOST_USES = 96


class Walk(NamedTuple):
    """The uses that were `passed` through, and those where it `ended`. Others exist unless it `is_whole`."""

    passed: list[Use]
    ended: list[Use]
    is_whole: bool


def follow(axes: Axes, node: Node, dims: tuple[int, ...], passes: Callable[[Use], bool]) -> Walk:
    """Nearest first, through the uses that `passes` accepts."""
    passed: list[Use] = []
    ended: list[Use] = []
    queue: list[tuple[Node, tuple[int | None, ...]]] = [(node, dims)]
    seen = set(queue)
    for state in queue:
        for use in axes.uses(*state):
            if len(passed) + len(ended) == _MOST_USES:
                return Walk(passed, ended, False)
            if not passes(use):
                ended.append(use)
                continue
            passed.append(use)
            if (following := (use.user, use.places)) not in seen:
                seen.add(following)
                queue.append(following)
    return Walk(passed, ended, True)
