"""Keeps the node of each live tensor, and keeps the graph of nodes small.

A computation that repeats gets the node that it got before, so a training loop adds nodes in its
first step and few after. Callers must be inside `raw_torch`.
"""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from tensorsight.core.evidence import Layer, Node, Stack
from tensorsight.core.facts import TensorFacts
from tensorsight.core.ops import Marker
from tensorsight.worker.base import identity
from tensorsight.worker.base.calls import Call

# A recurrence has new inputs at every step. Past this many, only the inputs' facts tell steps apart.
_EXACT_VARIANTS = 12
# Past this many shapes at one place, nodes live only as long as something refers to them.
_KEPT_VARIANTS = 48
_KEPT_NODES = 100_000


class Memory:
    """What happened to one storage. `writes` holds the time of each writer's latest write."""

    __slots__ = ("__weakref__", "node", "writes")

    def __init__(self) -> None:
        self.node: Node | None = None
        self.writes: dict[Node, int] = {}


class Tracked(weakref.ref):  # type: ignore[type-arg]
    __slots__ = ("key", "memory", "node")
    key: int
    memory: Memory
    node: Node


def memory_of(tensor: torch.Tensor) -> Memory:
    try:
        attributes = vars(tensor.untyped_storage())
    except (RuntimeError, ValueError):  # sparse, batched and uninitialised tensors show no storage
        return Memory()
    memory: Memory = attributes.get("_tensorsight_memory") or attributes.setdefault(
        "_tensorsight_memory", Memory()
    )
    return memory


class Graph:
    def __init__(self, device_of: Callable[[torch.Tensor], str | None]) -> None:
        self.nodes: list[Node] = []
        self.kept: set[Node] = set()
        self._device_of = device_of
        self.tracked: dict[int, Tracked] = {}
        self._facts: dict[tuple[Any, ...], TensorFacts] = {}
        self._known: dict[tuple[Any, ...], Node] = {}
        self._variants: Counter[tuple[Any, ...]] = Counter()
        self.parameter_count = 0

    def facts(self, tensor: torch.Tensor) -> TensorFacts:
        """Equal facts are one object."""
        try:
            shape = torch.Tensor.size(tensor)  # a subclass may answer otherwise
            key = (shape, tensor.dtype, self._device_of(tensor), tensor.requires_grad)
            facts = self._facts.get(key)
        except (RuntimeError, TypeError):  # nested and symbolic tensors have no plain shape
            shape = None
            key = (shape, tensor.dtype, self._device_of(tensor), tensor.requires_grad)
            facts = self._facts.get(key)
        if facts is None:
            sizes = tuple(size if type(size) is int else None for size in shape or ())
            dtype = str(key[1]).removeprefix("torch.")
            facts = self._facts[key] = TensorFacts(None if shape is None else sizes, dtype, *key[2:])
        return facts

    def has_used_cuda(self) -> bool:
        return any((facts.device or "").startswith("cuda") for facts in self._facts.values())

    def track(self, tensor: torch.Tensor, stack: Callable[[], Stack]) -> Tracked:
        """A tensor's record. One that was made or changed unseen gets a node at `stack`."""
        tracked, facts = self.tracked.get(identity(tensor)), self.facts(tensor)
        if tracked is not None and tracked.node.facts is facts:
            return tracked
        if tracked is not None:
            return self.update(tensor, self.make(Marker.ALIAS, facts, stack(), (tracked.node,), ("0",), {}))
        twin = memory_of(tensor).node
        if twin is None:
            return self.bind(tensor, self.make(Marker.UNSEEN, facts, stack(), (), (), {}))
        return self.bind(tensor, self.make(Marker.ALIAS, facts, stack(), (twin,), ("0",), {}, view=True))

    def peek(self, tensor: torch.Tensor) -> Tracked | None:
        return self.tracked.get(identity(tensor))

    def bind(self, tensor: torch.Tensor, node: Node) -> Tracked:
        tracked = self.tracked.get(key := identity(tensor))
        if tracked is None:
            tracked = self.tracked[key] = Tracked(tensor, self._forget)
            tracked.key = key
        tracked.node, tracked.memory = node, memory_of(tensor)
        if not node.view:
            tracked.memory.node = node
        return tracked

    def update(self, tensor: torch.Tensor, change: Node) -> Tracked:
        """Bind a tensor to the op that changed it. A parameter stays that parameter."""
        tracked = self.tracked.get(identity(tensor))
        if tracked is None or tracked.node.parameter_id is None:
            return self.bind(tensor, change)
        old, facts = tracked.node, self.facts(tensor)
        if facts is old.facts:
            return tracked
        key = ("parameter", old.parameter_id, facts)
        if key not in self._known:
            self._known[key] = self._keep(replace(old, facts=facts, inputs=(change,), roles=("0",)))
        return self.bind(tensor, self._known[key])

    def add_parameter(self, parameter: torch.Tensor, data: Node | None, stack: Stack) -> Node:
        self.parameter_count += 1
        inputs = (data,) if data else ()
        options = {"id": self.parameter_count}
        node = Node(Marker.PARAMETER, self.facts(parameter), stack, inputs, ("0",) * len(inputs), options)
        return self.bind(parameter, self._keep(node)).node

    def make(
        self,
        op: str,
        facts: TensorFacts,
        stack: Stack,
        inputs: tuple[Node, ...],
        roles: tuple[str, ...],
        options: dict[str, Any],
        layer: Layer | None = None,
        output: int = 0,
        in_place: bool = False,
        view: bool = False,
    ) -> Node:
        grad_enabled, inference = torch.is_grad_enabled(), torch.is_inference_mode_enabled()
        place = (op, id(stack), layer, output, in_place, view, inference, grad_enabled)
        exact = (place, id(facts), inputs, *options.items())
        node = self._known.get(exact)
        if node is not None:
            return node
        guessed = any(source.guessed for source in inputs)
        loose = (place, id(facts), guessed, *[(id(source.facts), source.op) for source in inputs])
        if self._variants[loose] >= _EXACT_VARIANTS:
            return self._known[loose]
        node = Node(op, facts, stack, inputs, roles, options, layer, output, in_place, view)
        node.grad_enabled, node.guessed, node.inference = grad_enabled, guessed, inference
        if self._variants[place] < _KEPT_VARIANTS and len(self.nodes) < _KEPT_NODES:
            self._variants.update((loose, place))
            self._known[exact] = self._known[loose] = self._keep(node)
        return node

    def describe(self, op: str, call: Call, stack: Stack, layer: Layer | None) -> Node:
        """A node for a call that gave no tensor."""
        tensors, options = call.split()
        inputs = tuple(self.track(tensor, lambda: stack).node for tensor in tensors.values())
        node = Node(op, TensorFacts(), stack, inputs, tuple(tensors), options, layer)
        node.in_place, node.inference = call.writes_in_place(), torch.is_inference_mode_enabled()
        node.grad_enabled, node.guessed = torch.is_grad_enabled(), any(source.guessed for source in inputs)
        return node

    def _keep(self, node: Node) -> Node:
        self.nodes.append(node)
        self.kept.add(node)
        return node

    def _forget(self, tracked: Tracked) -> None:
        if self.tracked.get(tracked.key) is tracked:
            del self.tracked[tracked.key]
