"""Compares which losses train which parameters at each step, without a fix and with it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from tensorsight.core.evidence import Event, Evidence, Node
from tensorsight.core.findings import Fix
from tensorsight.core.source import Span
from tensorsight.engine.results import place
from tensorsight.engine.revisions import Revision
from tensorsight.rules.training_events import Training

_BITS = {"float16": 16, "bfloat16": 16, "float32": 32, "float64": 64}


class _Loss(NamedTuple):
    """The line of a `backward` call, in the files as they were."""

    path: str
    line: int

    def __str__(self) -> str:
        return f"the loss at {place(Span(self.path, self.line, 1, self.line, 1))}"


class _Weight(NamedTuple):
    """A parameter, by what stays the same when a fix builds more layers or fewer."""

    optimizer: int
    name: str
    # Layers that no module holds have no path to tell them apart.
    namesakes_before: int


class _Routes:
    """Where the gradients of one run went."""

    def __init__(self, evidence: Evidence, old_span: Callable[[Span], Span]) -> None:
        self._training, self._old_span = Training(evidence), old_span
        self._weights: dict[int | None, list[_Weight]] = defaultdict(list)
        for number, optimizer in enumerate(evidence.optimizers):
            names = Counter[str]()
            for node in optimizer.parameters:
                name = _name(node)
                self._weights[node.parameter_id].append(_Weight(number, name, names[name]))
                names[name] += 1
        self.nodes = {
            weight: node for node in evidence.nodes for weight in self._weights.get(node.parameter_id, ())
        }
        self.reached: dict[_Loss, set[_Weight]] = defaultdict(set)
        # For each optimizer, the losses whose gradients each of its steps applied.
        self.steps: dict[int, list[set[_Loss]]] = defaultdict(list)
        # The optimizers that step next after each loss's backward.
        self.stepped_after: dict[_Loss, set[int]] = defaultdict(set)
        self._replay(evidence.events)

    @property
    def applied(self) -> set[_Loss]:
        return {loss for steps in self.steps.values() for step in steps for loss in step}

    def _replay(self, events: Iterable[Event]) -> None:
        gradients: dict[int, set[_Loss]] = defaultdict(set)
        waiting: set[_Loss] = set()
        has_stepped = False
        for event in events:
            if event.kind == "gap":
                return
            if event.kind == "backward" and event.stack:
                loss = _Loss(*self._old_span(event.stack[0])[:2])
                waiting, has_stepped = {loss} if has_stepped else waiting | {loss}, False
                for weight in self._reached_by(event):
                    self.reached[loss].add(weight)
                    gradients[weight.optimizer].add(loss)
            elif event.kind == "zero_grad":
                for optimizer in self._cleared_by(event):
                    gradients[optimizer].clear()
            elif event.kind == "step" and event.optimizer is not None:
                self.steps[event.optimizer].append(set(gradients[event.optimizer]))
                has_stepped = True
                for loss in waiting:
                    self.stepped_after[loss].add(event.optimizer)

    def _reached_by(self, backward: Event) -> Iterator[_Weight]:
        for parameter in self._training.parameters(backward) or ():
            yield from self._weights.get(parameter, ())

    def _cleared_by(self, event: Event) -> set[int]:
        if event.optimizer is not None:
            return {event.optimizer}
        nodes = self.nodes.items()
        return {key.optimizer for key, node in nodes if node.layer and event.layer in node.layer.lineage()}


def changed_training(
    before: Evidence, after: Evidence, fix: Fix, failed: bool, revision: Revision
) -> Iterator[str]:
    old, new = _Routes(before, lambda span: span), _Routes(after, revision.old_span)
    if old.steps and not new.steps:
        yield "no optimizer steps any more"
    # Where nothing raised, a gradient that does not arrive may be what the fix is for.
    for optimizer, steps in old.steps.items() if failed or fix.kind == "move_statement" else ():
        # A step that had no gradient at all is the fault itself.
        for had, has in zip(steps, new.steps.get(optimizer, ()), strict=False):
            if had and (added := has - had):
                yield f"{min(added)} now also trains the parameters of another optimizer"
    for loss in sorted(old.applied - new.applied):
        if loss in new.reached:
            yield f"the gradients of {loss} are no longer applied"
    still_reached = set[_Weight]().union(*new.reached.values())
    trains_fewer = len(still_reached) < len(set[_Weight]().union(*old.reached.values()))
    for loss, weights in old.reached.items():
        if trains_fewer and loss not in new.reached:
            yield f"{loss} no longer runs backward"
        for weight in sorted(weights - new.reached.get(loss, set())):
            node = new.nodes.get(weight)
            is_missed = weight not in still_reached or weight.optimizer in new.stepped_after.get(loss, ())
            # Only a fix that is meant to freeze a parameter takes its `requires_grad`.
            if is_missed and node and node.facts.requires_grad:
                yield f"{loss} no longer trains `{weight.name}`"
    for weight, node in old.nodes.items():
        if weight in new.nodes and _is_coarser(new.nodes[weight], node):
            yield f"`{weight.name}` is trained in a lower precision"


def _name(parameter: Node) -> str:
    if parameter.layer is None:
        return "a parameter"
    path = parameter.layer.path
    return ".".join(filter(None, (parameter.layer.lineage()[-1].kind, path, parameter.option("name"))))


def _is_coarser(new: Node, old: Node) -> bool:
    """float64 parameters are mostly an accident, which a fix may undo."""
    return _BITS.get(new.facts.dtype or "", 32) < min(_BITS.get(old.facts.dtype or "", 0), 32)
