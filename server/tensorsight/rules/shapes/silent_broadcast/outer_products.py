"""Finds an `[N, N]` that nothing ever treats as a matrix."""

from __future__ import annotations

from collections.abc import Iterator

from tensorsight.core.evidence import Node
from tensorsight.core.facts import TensorFacts
from tensorsight.core.ops import RESHAPES, Marker, family
from tensorsight.rules.context import Context
from tensorsight.rules.queries.axes import families
from tensorsight.rules.queries.axes.following import Walk, follow
from tensorsight.rules.queries.axes.identity import Axes, Use, axes_of
from tensorsight.rules.queries.provenance import KEEPING_VALUES, producer
from tensorsight.rules.queries.provenance import follow as follow_back

_CROSSING = family("add sub mul div eq where maximum minimum max min")
_ELEMENTWISE = families.ELEMENTWISE | families.PASSING
_CARRYING = _ELEMENTWISE | families.ELEMENTWISE_LOSSES | families.REDUCTIONS | RESHAPES
_PICKING = family("diag diagonal amax amin max min")
# These leave a dimension of 1 that nobody asked for.
_HEADS = family("linear gather")
_LEAVING_A_ONE = (
    _HEADS | families.REDUCTIONS | families.PRODUCTS | family("conv1d conv2d conv3d") | {Marker.BATCH}
)


def crosses(first: TensorFacts, second: TensorFacts) -> bool:
    """Whether two shapes differ by one inner dimension of 1, which sets their batches crosswise."""
    if not first.rank or not second.rank:
        return False
    short, long = sorted((first.shape or (), second.shape or ()), key=len)
    return len(long) == len(short) + 1 and long[0] != 1 and long[1] == 1 and short == (long[0], *long[2:])


def accidental_outer_products(context: Context) -> dict[Node, Node]:
    """Each op that makes one, with the op that reduces it to a number."""
    axes = axes_of(context)
    walks = {
        node: follow(axes, node, (0, 1), _carries_both)
        for node in context.ops(_CROSSING)
        if len(node.inputs) == 2 and not node.guessed and crosses(*(item.facts for item in node.inputs))
    }
    walks = {node: walk for node, walk in walks.items() if _is_unmeant(context, node, walk)}
    spread = {*walks, *(use.user for walk in walks.values() for use in walk.passed)}
    return {
        node: walk.ended[0].user
        for node, walk in walks.items()
        if not any(matrix not in spread for use in (*walk.passed, *walk.ended) for matrix in _matrices(use))
    }


def _carries_both(use: Use) -> bool:
    return use.user.op in _CARRYING and None not in use.places


def _matrices(use: Use) -> Iterator[Node]:
    """The other operands that have both axes, as a mask of pairs or a product of features has."""
    rows, columns = ({node for node, _ in use.partners(label)} for label in use.labels)
    return iter(rows & columns)


def _is_unmeant(context: Context, node: Node, walk: Walk) -> bool:
    axes = axes_of(context)
    if not (walk.is_whole and walk.ended and all(use.user.facts.shape == () for use in walk.ended)):
        return False
    column, row = sorted(node.inputs, key=lambda operand: -(operand.facts.rank or 0))
    made = _shaped_by(column)
    # Scores that are set against each other are a ranking.
    if not _sources(column).isdisjoint(_sources(row)):
        return False
    if any(_is_loss_for_each_sample(use) for use in walk.ended):
        return True
    if made.op in _HEADS:
        return True
    is_trained = any(use.user in context.once(_leading_to_backward) for use in walk.ended)
    return made.op in _LEAVING_A_ONE and is_trained and _are_the_same_samples(axes, column, row)


def _shaped_by(node: Node) -> Node:
    """The op that gave a tensor its shape."""

    def source(at: Node) -> Node | None:
        alike = (item for item in at.inputs if item.facts.shape == at.facts.shape)
        return next(alike, None) if at.op in _ELEMENTWISE else None

    return follow_back(node, source)[-1]


def _sources(node: Node) -> set[Node]:
    """What its values were picked from, as they are and before any scaling."""
    return {producer(node), producer(_shaped_by(producer(node)), KEEPING_VALUES | _PICKING)}


def _is_loss_for_each_sample(use: Use) -> bool:
    """A loss holds the matrix to a single column or row."""
    lined_up = [label for label in use.labels if any(use.partners(label))]
    return use.user.op in families.ELEMENTWISE_LOSSES and len(lined_up) == 1


def _are_the_same_samples(axes: Axes, column: Node, row: Node) -> bool:
    return axes.layout(column)[:1] == axes.layout(row)[:1]


def _leading_to_backward(context: Context) -> set[Node]:
    pending = [node for event in context.evidence.events if event.kind == "backward" for node in event.nodes]
    found = set(pending)
    while pending:
        fresh = set(pending.pop().inputs) - found
        found |= fresh
        pending += fresh
    return found
