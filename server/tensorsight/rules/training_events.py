"""Reads the events of a training loop."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Set
from functools import cached_property

from tensorsight.core.evidence import Event, EventKind, Evidence, Node
from tensorsight.core.facts import TensorFacts


class Training:
    """The events of one run, with the parameters that each concerns."""

    def __init__(self, evidence: Evidence) -> None:
        self.events = evidence.events
        self.optimizers = evidence.optimizers
        self._held = [parameter_ids(optimizer.parameters) for optimizer in self.optimizers]
        self._reached: dict[tuple[Node, ...], set[int]] = {}

    def of_kind(self, *kinds: EventKind) -> list[Event]:
        return [event for event in self.events if event.kind in kinds]

    @cached_property
    def roots(self) -> list[Node]:
        return list(dict.fromkeys(node for event in self.of_kind("backward") for node in event.nodes))

    @cached_property
    def trained(self) -> Set[Node]:
        """The nodes that some backward reaches, in the same order on every run."""
        return dict.fromkeys(_joined(self.roots).gradient_path()).keys()

    @cached_property
    def before_loss(self) -> set[Node]:
        """The nodes that some loss was computed from, with or without a gradient."""
        return set(_joined(self.roots).ancestry())

    @cached_property
    def optimized(self) -> set[int]:
        return set().union(*self._held)

    @property
    def knows_optimizers(self) -> bool:
        return bool(self.optimizers) and all(optimizer.complete for optimizer in self.optimizers)

    def parameters(self, event: Event) -> set[int] | None:
        """None where they are not known, which may mean any."""
        if event.optimizer is not None:
            return self._held[event.optimizer] or None
        if event.kind == "backward":
            if event.nodes not in self._reached:
                self._reached[event.nodes] = parameter_ids(_joined(event.nodes).gradient_path())
            return self._reached[event.nodes] or None
        return parameter_ids(event.nodes) or None

    def related(self, first: Event, second: Event) -> bool:
        """Whether two events may concern the same parameters."""
        ours, theirs = self.parameters(first), self.parameters(second)
        return ours is None or theirs is None or not ours.isdisjoint(theirs)

    def history(self, at: int, *kinds: EventKind) -> Iterator[Event]:
        """The related events before one, latest first. A gap ends them, and is the last."""
        for earlier in (self.events[index] for index in range(at - 1, max(at - _LONGEST_HISTORY, -1), -1)):
            if earlier.kind == "gap":
                yield earlier
                return
            if earlier.kind in kinds and self.related(earlier, self.events[at]):
                yield earlier

    def by_place(self, kind: EventKind) -> Iterator[list[int]]:
        """The positions of one kind of event, grouped by the call that caused them."""
        places = defaultdict(list)
        for at, event in enumerate(self.events):
            if event.kind == kind and event.stack:
                places[event.stack[0], event.optimizer].append(at)
        return iter(places.values())


_LONGEST_HISTORY = 400


def parameter_ids(nodes: Iterable[Node]) -> set[int]:
    return {node.parameter_id for node in nodes if node.parameter_id is not None}


def _joined(nodes: Iterable[Node]) -> Node:
    return Node("all", TensorFacts(), (), tuple(nodes))
