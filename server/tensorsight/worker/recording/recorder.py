"""Sees every torch op that the program runs, and adds it to the graph."""

from __future__ import annotations

import os
import sys
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode

from tensorsight.core.evidence import Event, Layer, Node, Number, Stack, Value
from tensorsight.core.facts import TensorFacts
from tensorsight.core.ops import ARITHMETIC, CONVERSIONS, DROPOUTS, QUERIES, Marker, family
from tensorsight.core.source import Span
from tensorsight.core.trace import Trace
from tensorsight.worker.base.calls import Call, name_of, tensors_in
from tensorsight.worker.base.compat import (
    active_modes,
    base_of,
    modes_set_to,
    next_sequence_number,
    raw_torch,
    version_of,
)
from tensorsight.worker.base.containment import Contained
from tensorsight.worker.base.errors import Attempt, notes_of
from tensorsight.worker.base.features import Feature, Run
from tensorsight.worker.recording import indices
from tensorsight.worker.recording.graph import Graph, Memory, Tracked, memory_of
from tensorsight.worker.simulation import SimulatedCuda, device_name

_OPTIMIZER_FOLDER = os.path.dirname(torch.optim.__file__)
_EXPORTS = family("item numpy tolist")
_BEFORE_EXPORT = family("detach data cpu")
_EXPORTED = TensorFacts((), requires_grad=False)
_EVENTS_IN_FULL = 3000
_EVENTS_PER_PLACE = 8
_NO_FACTS = TensorFacts()


class Op(NamedTuple):
    """One that made or changed tensors. It added the autograd nodes numbered from `first` up to `end`."""

    first: int
    end: int
    stack: Stack
    time: int
    operands: list[tuple[Memory, Node]]
    results: list[tuple[Memory, Node]]

    @property
    def node(self) -> Node:
        return self.results[0][1]


class Observer:
    """How a feature follows the recording."""

    def saw_op(self, op: Op) -> None:
        pass

    def saw_failure(self, error: Exception) -> None:
        """A call raised this, and the program may yet catch it."""

    def saw_event(self, event: Event) -> None:
        pass

    def saw_value(self, value: Value, tensor: torch.Tensor) -> None:
        """An expression gave a tensor in a new state."""

    def origin_of(self, data: object) -> Span | None:
        """Where the program made data that a library now turns into a tensor."""
        return None


class Recorder(Feature, TorchFunctionMode):
    """`time` counts the ops. `layers` are the modules that are running, the innermost last."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.code = run.code
        self.graph = Graph(device_name if run.find(SimulatedCuda) else lambda tensor: str(tensor.device))
        self.muted = False
        self.time = self.last_write = 0
        self.layers: list[Layer] = []
        self.observers: tuple[Observer, ...] = ()
        self._events: list[Event] = []
        self._op_counts: Counter[Span] = Counter()
        self._exports: deque[tuple[object, Node]] = deque(maxlen=16)
        self._event_counts: Counter[tuple[Any, ...]] = Counter()

    def modes(self) -> list[Recorder]:
        return [self]

    def contribute(self, trace: Trace) -> None:
        trace.progress = self.time
        trace.evidence.nodes += self.graph.nodes
        trace.evidence.events += self._events
        trace.evidence.op_counts += [Number(*count) for count in self._op_counts.items()]

    @contextmanager
    def observed_by(self, observer: Observer) -> Iterator[None]:
        contained: Any = Contained(observer, self.run.containment)
        self.observers += (contained,)
        try:
            yield
        finally:
            self.observers = tuple(other for other in self.observers if other is not contained)

    def enter_layer(self, layer: Layer) -> None:
        self.layers.append(layer)

    def leave_layer(self) -> None:
        self.layers.pop()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = name_of(func)
        if name in QUERIES or _called_by_optimizer(sys._getframe(1)):
            try:
                return func(*args, **kwargs) if kwargs else func(*args)
            except Exception as error:
                self.note_attempt(error, name, Call(func, args, kwargs or {}))
                raise
        return self.record(name, Call(func, args, kwargs or {}))

    @contextmanager
    def muting(self) -> Iterator[None]:
        """Run code, the user's too, without recording it."""
        before, self.muted = self.muted, True
        try:
            with modes_set_to([mode for mode in active_modes() if mode is not self]):
                yield
        finally:
            self.muted = before

    def here(self) -> Stack:
        return self.code.stack(sys._getframe(1))

    def node_of(self, tensor: torch.Tensor) -> Node:
        with raw_torch():
            return self.graph.track(tensor, self.here).node

    def record(self, op: str, call: Call, **details: Any) -> Any:
        """Run a call and add what it made or changed to the graph."""
        with raw_torch():
            tensors, options = call.split()
            operands = [self.graph.track(tensor, self.here) for tensor in tensors.values()]
            before = [(tracked.memory, tracked.node) for tracked in operands]
            versions = [version_of(tensor) for tensor in tensors.values()]
        first = next_sequence_number()
        try:
            if op in indices.CHECKED:
                indices.check(op, call)
            result = call.run()
        except Exception as error:
            self.note_attempt(error, op, call)
            raise
        self.time += 1
        with raw_torch():
            stack = self._stack_for(op, call)
            made = self._add_results(op, call, stack, tensors, options | details, operands, versions, result)
        if stack:
            self._op_counts[stack[0]] += 1
        if made:
            recorded = Op(first, next_sequence_number(), stack, self.time, before, made)
            for observer in self.observers:
                observer.saw_op(recorded)
        return result

    def record_step(self, updated: list[torch.Tensor]) -> None:
        """An optimizer's step counts as one op, which writes these parameters."""
        self.time += 1
        with raw_torch():
            writer = self.graph.make(Marker.STEP, _NO_FACTS, self.here(), (), (), {}, in_place=True)
            for parameter in updated:
                self._note_write(self.graph.track(parameter, self.here).memory, writer)

    def note_attempt(self, error: Exception, op: str, call: Call) -> Attempt:
        """Attach a call to its exception, unless a call further in has already."""
        notes = notes_of(error)
        if notes.attempt is None:
            with raw_torch():
                node = self.graph.describe(op, call, self.here(), self.layers[-1] if self.layers else None)
            kinds = [kind for kind in ("cpu", "cuda") if torch.is_autocast_enabled(kind)]
            notes.attempt = Attempt(call, node, [(kind, torch.get_autocast_dtype(kind)) for kind in kinds])
            for observer in () if self.muted else self.observers:
                observer.saw_failure(error)
        return notes.attempt

    def note_event(self, event: Event) -> None:
        key = (event.kind, id(event.stack), event.layer, event.optimizer)
        self._event_counts[key] += 1
        if len(self._events) < _EVENTS_IN_FULL or self._event_counts[key] <= _EVENTS_PER_PLACE:
            self._events.append(event)
        elif self._events[-1].kind != "gap":
            self.note_gap()
        for observer in self.observers:
            observer.saw_event(event)

    def note_gap(self) -> None:
        """Events are left out here."""
        self._events.append(Event("gap", ()))

    def _note_write(self, memory: Memory, writer: Node) -> None:
        memory.writes[writer] = self.last_write = self.time

    def _stack_for(self, op: str, call: Call) -> Stack:
        stack = self.here()
        if op in CONVERSIONS and call.args:
            origin = next(
                filter(None, (observer.origin_of(call.args[0]) for observer in self.observers)), None
            )
            if origin and not self.code.called_directly(sys._getframe(1)):
                return self.code.extended(stack, origin)
        return stack

    def _add_results(
        self,
        op: str,
        call: Call,
        stack: Stack,
        tensors: dict[str, torch.Tensor],
        options: dict[str, Any],
        operands: list[Tracked],
        versions: list[int],
        result: Any,
    ) -> list[tuple[Memory, Node]]:
        graph, layer = self.graph, self.layers[-1] if self.layers else None
        inputs, roles = tuple([tracked.node for tracked in operands]), tuple(tensors)
        if op in _EXPORTS and (inputs[0].facts.requires_grad or inputs[0].op in _BEFORE_EXPORT):
            self._exports.append((result, graph.make(op, _EXPORTED, stack, inputs, roles, {}, layer)))
        elif self._exports and (op in CONVERSIONS or op in ARITHMETIC):
            for role, source in self._imported(call):
                inputs, roles = (*inputs, source), (*roles, role)
        made: list[tuple[Memory, Node]] = []
        handled = set()
        for tensor, tracked, version in zip(tensors.values(), operands, versions, strict=True):
            written = version_of(tensor) != version
            # A view of the tensor that was written shares its count of versions.
            if written and any(memory is tracked.memory for memory, _ in made):
                continue
            if written or (tracked is operands[0] and graph.facts(tensor) is not inputs[0].facts):
                node = graph.make(op, graph.facts(tensor), stack, inputs, roles, options, layer, 0, written)
                graph.update(tensor, node)
                made.append((tracked.memory, node))
                if written:
                    self._note_write(tracked.memory, node)
                    self._update_base(tensor, node)
            handled.add(id(tensor))
        for output, tensor in enumerate((result,) if type(result) is torch.Tensor else tensors_in(result, 2)):
            # Dropout that is off returns its input, and is still worth a node.
            if id(tensor) not in handled or (op in DROPOUTS and not made):
                view = base_of(tensor) is not None and _shares_memory(tensor, operands)
                node = graph.make(
                    op, graph.facts(tensor), stack, inputs, roles, options, layer, output, False, view
                )
                made.append((graph.bind(tensor, node).memory, node))
        return made

    def _imported(self, call: Call) -> Iterator[tuple[str, Node]]:
        """The arguments that are numbers or arrays which were taken out of the graph."""
        for at, value in enumerate(call.args):
            items = value[:8] if type(value) in (list, tuple) else (value,)
            taken = (
                node
                for item in items
                for exported, node in self._exports
                if exported is item and type(item) is not int
            )
            yield from ((f"{at}.exported", node) for node in taken)

    def _update_base(self, view: torch.Tensor, write: Node) -> None:
        base = base_of(view)
        if base is not None and (tracked := self.graph.peek(base)):
            inputs = (tracked.node, write)
            node = self.graph.make(
                "setitem", self.graph.facts(base), write.stack, inputs, ("0", "2"), {}, write.layer
            )
            self.graph.update(base, node)


def _shares_memory(tensor: torch.Tensor, operands: list[Tracked]) -> bool:
    return bool(operands) and memory_of(tensor) is operands[0].memory


def _called_by_optimizer(frame: FrameType) -> bool:
    """A step is one event; the ops inside it would outnumber the model's own."""
    return frame.f_code.co_filename.startswith(_OPTIMIZER_FOLDER)
