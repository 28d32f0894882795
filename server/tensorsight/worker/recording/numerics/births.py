"""Checks every op, forward and backward, so that each NaN or infinity is known by the op that made it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice
from typing import Any
from weakref import WeakKeyDictionary

import torch

from tensorsight.core.evidence import Birth, Node
from tensorsight.core.ops import CONVERSIONS, Marker, family
from tensorsight.worker.base import compat
from tensorsight.worker.base.calls import Call, tensors_in
from tensorsight.worker.base.features import Feature, Run
from tensorsight.worker.base.patches import Patch, wrap
from tensorsight.worker.recording.graph import Memory, memory_of
from tensorsight.worker.recording.numerics.arrays import Arrays
from tensorsight.worker.recording.numerics.reading import (
    element_of,
    first_index,
    is_readable,
    non_finite_in,
    unobserved,
)
from tensorsight.worker.recording.probes import Probes
from tensorsight.worker.recording.recorder import Observer, Recorder
from tensorsight.worker.recording.watchers.backward import graph_below

Births = tuple[Birth, ...]
_READING = family("item tolist numpy isnan isinf isfinite ne eq")
_OPERANDS = "tensorsight_operands"
_NODES_TO_BATCH = 200


class BirthWatcher(Feature, Observer):
    """`last_read` belongs to the latest such value that the program tested, or took out of torch."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._recorder, self._probes = run.require(Recorder), run.require(Probes)
        self._arrays = Arrays(self._recorder)
        self._births: WeakKeyDictionary[Memory, Births] = WeakKeyDictionary()
        self._indices: Sequence[Any] = ()
        self._watching = ExitStack()
        self._is_watching = False
        self.last_read: Births = ()

    @staticmethod
    def applies(run: Run) -> bool:
        return run.request.finds_births

    def patches(self) -> Iterator[Patch]:
        yield wrap(compat.LOADER_FETCH, self._fetch, "tells which sample holds a NaN")

    def start(self, on_removal: ExitStack) -> None:
        on_removal.callback(self.stop)
        self._is_watching = True
        self._watching.enter_context(self._recorder.observed_by(self))
        self._watching.enter_context(self._probes.showing_objects(self._arrays.see))

    def stop(self) -> None:
        """The rest of the run goes at its usual speed."""
        self._is_watching = False
        self._watching.close()

    def births_of(self, tensor: torch.Tensor | None) -> Births:
        """Nothing if it is finite. One that no recorded op made so is its own birth."""
        if tensor is None or (value := non_finite_in(tensor)) is None:
            return ()
        return self._births.get(memory_of(tensor)) or (
            self._birth(self._recorder.node_of(tensor), tensor, value),
        )

    def saw_call(self, op: str, call: Call, result: Any, first: int) -> None:
        with unobserved():
            operands = list(call.tensors().values())
            if op in _READING and operands:
                self.last_read = self.births_of(operands[0]) or self.last_read
            written = list(tensors_in(call.args[:1], 2)) if call.writes_in_place() else []
            for tensor in written or tensors_in(result, 2):
                node = self._recorder.node_of(tensor)
                _keep_operands(tensor, first, node, operands)
                if written or not node.view:
                    self._note(tensor, node, call, operands, bool(written))

    @contextmanager
    def in_backward(self, roots: list[torch.Tensor]) -> Iterator[None]:
        """Each gradient that is not finite afterwards has its births."""
        flows: dict[Any, Births] = {}
        nodes = graph_below(roots) if self._is_watching else []
        with ExitStack() as hooks:
            for node in nodes:
                hooks.enter_context(node.register_hook(partial(self._after_node, node, flows)))
            yield
        with unobserved():
            for node, births in flows.items():
                if is_readable(gradient := getattr(getattr(node, "variable", None), "grad", None)):
                    self._births.setdefault(memory_of(gradient), births)

    def _note(
        self, tensor: torch.Tensor, node: Node, call: Call, operands: list[torch.Tensor], is_written: bool
    ) -> None:
        if (value := non_finite_in(tensor)) is None:
            if compat.base_of(tensor) is None and is_readable(tensor):
                self._births.pop(memory_of(tensor), None)
            return
        memory = memory_of(tensor)
        intact = [item for item in operands if not is_written or memory_of(item) is not memory]
        sources = [(non_finite_in(item), self.births_of(item)) for item in intact]
        if is_written and (earlier := self._births.get(memory)):
            sources.append((earlier[-1].value, earlier))
        if node.op in CONVERSIONS or not any(births for _, births in sources):
            sources += ((value, self._arrays.births_of(item)) for item in call.args)
        # A NaN comes from a NaN, if there is one, and not from the infinity of a mask beside it.
        sources.sort(key=lambda source: not math.isnan(source[0] or 0))
        had, births = next((source for source in sources if source[1]), (None, ()))
        is_new = math.isnan(value) and not math.isnan(had or 0) and births and _is_meant(births[-1])
        if not births or is_new:
            shown = [item if any(item is other for other in intact) else None for item in operands]
            births = (*births, self._birth(node, tensor, value, shown))
        self._births[memory] = births

    def _birth(
        self, node: Node, tensor: torch.Tensor, value: float, operands: Sequence[torch.Tensor | None] = ()
    ) -> Birth:
        index = first_index(tensor.detach(), value)
        readable = [item if is_readable(item) else None for item in operands]
        elements = (None if item is None else element_of(item, tensor.shape, index) for item in readable)
        lowest = (None if item is None else float(item.detach().min()) for item in readable)
        near = islice(node.since_batch(), _NODES_TO_BATCH)
        sample = self._sample_at(tensor, index) if any(item.op == Marker.BATCH for item in near) else None
        return Birth(node, value, index, tuple(elements), tuple(lowest), sample)

    def _sample_at(self, tensor: torch.Tensor, index: tuple[int, ...]) -> int | None:
        """None where every row has one, since no sample is to blame then."""
        if not index or len(tensor) != len(self._indices) or type(self._indices[index[0]]) is not int:
            return None
        is_general = len(tensor) > 1 and all(non_finite_in(row) is not None for row in tensor.detach())
        return None if is_general else int(self._indices[index[0]])

    def _fetch(self, original: Callable[..., Any], fetcher: Any, indices: Any) -> Any:
        self._indices = ()
        batch = original(fetcher, indices)
        self._indices = indices if type(indices) is list else ()
        with self.run.containment.around(self), unobserved():
            for tensor in tensors_in(batch) if self._is_watching else ():
                if (value := non_finite_in(tensor)) is not None:
                    *earlier, last = self.births_of(tensor)
                    sample = self._sample_at(tensor, first_index(tensor.detach(), value))
                    self._births[memory_of(tensor)] = (*earlier, last._replace(sample=sample))
        return batch

    def _after_node(self, graph_node: Any, flows: dict[Any, Births], made: Any, incoming: Any) -> None:
        with self.run.containment.around(self), unobserved():
            is_passed_on = any(non_finite_in(item) is not None for item in incoming)
            for (child, _), gradient in zip(graph_node.next_functions, made, strict=False):
                if (
                    child is not None
                    and child not in flows
                    and (value := non_finite_in(gradient)) is not None
                ):
                    births = flows.get(graph_node, ()) if is_passed_on else ()
                    flows[child] = births or self._of_gradient(graph_node, gradient, value, incoming)

    def _of_gradient(self, graph_node: Any, gradient: torch.Tensor, value: float, incoming: Any) -> Births:
        node, operands = graph_node.metadata.get(_OPERANDS, (None, ()))
        if node is None:
            return ()
        birth = self._birth(node, gradient, value, operands)
        came_in = [element_of(item, gradient.shape, birth.position) for item in incoming if item is not None]
        earlier = next(filter(None, (self._births.get(memory_of(item)) for item in operands)), ())
        return (*earlier, birth._replace(in_backward=True, is_dropped=came_in[:1] == [0]))


def _keep_operands(result: torch.Tensor, first: int, node: Node, operands: list[torch.Tensor]) -> None:
    """On the autograd nodes that the op added, so that they go when its graph does."""
    added = [result.grad_fn]
    for graph_node in added:
        if graph_node is None or hasattr(graph_node, "variable") or _OPERANDS in graph_node.metadata:
            continue
        if compat.sequence_number(graph_node) >= first:
            graph_node.metadata[_OPERANDS] = node, [item.detach() for item in operands]
            added += (child for child, _ in graph_node.next_functions)


def _is_meant(birth: Birth) -> bool:
    """An infinity that the program wrote out, as for a mask, or took as the logarithm of one."""
    is_of_mask = (
        birth.node.op == "log" and not birth.node.facts.requires_grad and birth.node.layer is not None
    )
    return is_of_mask or birth.value in birth.node.options.values() or birth.node.op == "tensor"
