"""Gives each dimension of a traced tensor the axes that it is made of."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from tensorsight.core.evidence import Node, Stack
from tensorsight.core.ops import RESHAPES, Marker, family
from tensorsight.rules.context import Context
from tensorsight.rules.queries.axes.families import ELEMENTWISE
from tensorsight.rules.queries.axes.pieces import Axis, Dimension, Layout, regrouped, size_of
from tensorsight.rules.queries.axes.wiring import Labels, Wiring, sizes_of, wiring_of
from tensorsight.rules.queries.provenance import batch_dim

_REPEATING = family("repeat tile repeat_interleave")
_SLICING = family("getitem narrow chunk split")


class Use(NamedTuple):
    """`user` takes `source`. The dimensions that are being followed have these `labels` in its `wiring`."""

    user: Node
    source: Node
    wiring: Wiring
    labels: Labels

    @property
    def places(self) -> tuple[int | None, ...]:
        """Where the result has them."""
        return tuple(map(self.wiring.place_of, self.labels))

    def partners(self, label: Hashable) -> Iterator[tuple[Node, int]]:
        """The other operands that have a dimension lined up with this one."""
        return (held for held in self.wiring.holders(label) if held[0] is not self.source)


class Axes:
    """Works out only what it is asked for, and each node once."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._wirings: dict[Node, Wiring] = {}
        self._layouts: dict[Node, Layout] = {}
        self._batches: dict[tuple[Stack, int], Axis] = {}

    def wiring(self, node: Node) -> Wiring:
        if node not in self._wirings:
            self._wirings[node] = wiring_of(node)
        return self._wirings[node]

    def layout(self, node: Node) -> Layout:
        """It is empty if the shape is not known."""
        # A deep model would overflow Python's stack.
        pending = [node]
        while pending:
            last = pending[-1]
            if missing := [source for source, _ in self.wiring(last).inputs if source not in self._layouts]:
                pending += missing
            elif pending.pop() not in self._layouts:
                self._layouts[last] = self._derived(last)
        return self._layouts[node]

    def uses(self, node: Node, dims: tuple[int | None, ...]) -> Iterator[Use]:
        """The ops that take a tensor, and what becomes of some of its dimensions in each."""
        for user in dict.fromkeys(self._context.users(node)):
            wiring = self.wiring(user)
            roles = [labels for source, labels in wiring.inputs if source is node]
            for labels in dict.fromkeys(roles) or [()]:
                followed = tuple(labels[dim] if labels and dim is not None else None for dim in dims)
                yield Use(user, node, wiring, followed)

    def _derived(self, node: Node) -> Layout:
        sizes, wiring = sizes_of(node) or (), self.wiring(node)
        if node.op in RESHAPES and wiring.inputs:
            # `view(torch.uint8)` changes the number of elements.
            if math.prod(sizes_of(node.inputs[0]) or ()) == math.prod(sizes):
                return regrouped(self._layouts[node.inputs[0]], sizes, node)
        layout, is_elementwise = [], node.op in ELEMENTWISE
        for dim, size in enumerate(sizes):
            holders = list(wiring.holders(wiring.output[dim])) if wiring.output else []
            # What is broadcast is a bias or a mask, and knows less of the axes than the data does.
            full = [(source, at) for source, at in holders if is_elementwise and source.facts.shape == sizes]
            given = _agreed([self._layouts[source][at] for source, at in full or holders])
            layout.append(given or self._new(node, dim, size))
        return tuple(layout)

    def _new(self, node: Node, dim: int, size: int) -> Dimension:
        if node.op == Marker.BATCH and dim == batch_dim(node):
            # The inputs and the labels of one loader have the same samples.
            return self._batches.setdefault((node.stack, size), Axis(node, size, is_batch=True)).whole()
        old = self._resized(node, dim)
        if node.op in _REPEATING and old and size % size_of(old) == 0:
            copies = Axis(node, size // size_of(old)).whole()
            return old + copies if node.op == "repeat_interleave" else copies + old
        is_slice = node.op in _SLICING and bool(old) and all(piece.axis.is_learned for piece in old)
        return Axis(node, size, is_learned=is_slice or node.op == Marker.PARAMETER).whole()

    def _resized(self, node: Node, dim: int) -> Dimension:
        """The dimension of the first operand that stands in the same place."""
        layout = self._layouts.get(node.inputs[0], ()) if self.wiring(node).inputs else ()
        return layout[dim] if len(layout) == node.facts.rank else ()


def axes_of(context: Context) -> Axes:
    return context.once(Axes)


def is_batch(dimension: Dimension) -> bool:
    """Whether it is the samples of a DataLoader's batch."""
    return len(dimension) == 1 and dimension[0].is_whole and dimension[0].axis.is_batch


def _agreed(lined_up: list[Dimension]) -> Dimension:
    """One account of dimensions that an op lines up: the data's before a parameter's, and the plainest."""
    if len(lined_up) < 2:
        return lined_up[0] if lined_up else ()
    given = [item for item in lined_up if not all(piece.axis.is_learned for piece in item)] or lined_up
    if len({tuple(piece.size for piece in item) for item in given}) == 1:
        return given[0]
    return next((item for item in given if len(item) == 1), ())
