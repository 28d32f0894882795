"""Finds the parameters whose gradient is zero at every step, and the op at which it becomes zero.

An optimizer's first step names the suspects. Only if there are any do the next backward passes get hooks.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import nn

from tensorsight.core.evidence import Node
from tensorsight.core.experiments import SATURATING, SOFTMAXES, STEPS, DeadGradient, evidence
from tensorsight.core.trace import Trace
from tensorsight.worker.base import compat
from tensorsight.worker.base.calls import parameters_of
from tensorsight.worker.base.features import Run
from tensorsight.worker.following.experiments.subjects import weights_of
from tensorsight.worker.hollow import HollowTensors
from tensorsight.worker.recording.numerics.reading import is_readable, unobserved
from tensorsight.worker.recording.recorder import Op, Recorder
from tensorsight.worker.recording.watchers.backward import graph_below

_FLAT = STEPS | SATURATING | SOFTMAXES | {"layer_norm", "cross_entropy"}
_WATCHED_PASSES = 3
_MOST_OPS = 100_000
# Most gradients show within this many elements that they are not zero.
_GLANCE = 64


@dataclass
class _Progress:
    """Of one optimizer."""

    trained: int
    steps: int = 0


class _Suspect(NamedTuple):
    parameter: torch.Tensor
    node: Node
    is_zero: bool
    progress: _Progress


class DeadGradients:
    def __init__(self, run: Run) -> None:
        self._run, self._recorder = run, run.require(Recorder)
        self._progress: WeakKeyDictionary[torch.optim.Optimizer, _Progress] = WeakKeyDictionary()
        self._suspects: dict[int, _Suspect] = {}
        # For each op that has handed on zeros, the ids of the suspects behind it.
        self._ends: dict[Node, set[int]] = {}
        self._ops: list[tuple[int, int, Node]] = []
        self._passes_left = 0
        self.is_searching = False

    def found(self, trace: Trace) -> Iterator[Node]:
        for op, behind in list(self._ends.items()):
            dead = [item for key, item in list(self._suspects.items()) if key in behind]
            if not dead or (steps := min(item.progress.steps for item in dead)) < 2:
                continue
            share = len(dead) / dead[0].progress.trained
            # Real data may wake a ReLU up, and a checkpoint would have replaced the zeros.
            if "weights" in trace.made_up or (op.op in SATURATING and not trace.has_real_values):
                if share >= 1 / 2:
                    what = "a gradient of zero, which this trace's own values may cause"
                    trace.leave_unchecked(what, next(iter(op.stack), None))
                continue
            roles = [("zeroed" if item.is_zero else "dead", item.node) for item in dead]
            yield evidence(DeadGradient(steps, share), ("op", op), *roles)

    def starve(self, module: nn.Module) -> bool:
        """Whether an op keeps the gradient from most of a model's parameters, and will go on doing so."""
        stuck = {item.node for item in self._suspects.values() if item.is_zero}
        ends = (keys for op, keys in self._ends.items() if op.op in _FLAT or not stuck.isdisjoint(op.inputs))
        dead = self._suspects.keys() & set().union(*ends)
        starved = [id(item) in dead for item in weights_of(module)] if dead else []
        return any(starved) and 2 * sum(starved) >= len(starved)

    def after_step(self, optimizer: torch.optim.Optimizer) -> None:
        progress = self._progress.get(optimizer)
        if self._run.find(HollowTensors):
            self._suspects.clear()
        elif progress is None:
            self._name_suspects(optimizer)
        elif self._suspects:
            with unobserved():
                for key, item in list(self._suspects.items()):
                    if item.progress is progress and _may_be_nonzero(item.parameter.grad):
                        del self._suspects[key]
        if progress:
            progress.steps += 1
        self._search(bool(self._suspects and self._passes_left))

    def saw_op(self, op: Op) -> None:
        if op.end != op.first and len(self._ops) < _MOST_OPS:
            self._ops.append((op.first, op.end, op.node))

    def watch(self, roots: list[torch.Tensor], hooks: ExitStack) -> None:
        """Hook the part of a backward pass that leads to suspects."""
        behind: dict[Any, frozenset[int]] = {}
        # Leaves have the highest number, and any other node a higher one than those that it leads to.
        nodes = sorted(
            graph_below(roots), key=lambda at: (bool(at.next_functions), compat.sequence_number(at))
        )
        for node in nodes:
            edges = [behind.get(child, frozenset()) for child, _ in node.next_functions]
            own = {id(getattr(node, "variable", None))} & self._suspects.keys()
            behind[node] = frozenset(own).union(*edges)
            if any(edges) and (op := self._op_behind(compat.sequence_number(node))):
                hooks.callback(node.register_hook(partial(self._passed, op, edges)).remove)
        self._passes_left -= any(behind.values())
        self._search(self._passes_left > 0)

    def _search(self, goes_on: bool) -> None:
        self.is_searching = goes_on
        if not goes_on:
            self._ops.clear()

    def _name_suspects(self, optimizer: torch.optim.Optimizer) -> None:
        with unobserved():
            held = parameters_of(optimizer)
            trained = [item for item in held if item.grad is not None]
            progress = self._progress[optimizer] = _Progress(len(trained), 1)
            for item in trained:
                if not _may_be_nonzero(item.grad):
                    node = self._recorder.node_of(item)
                    self._suspects[id(item)] = _Suspect(item, node, not _may_be_nonzero(item), progress)
                    self._passes_left = _WATCHED_PASSES

    def _op_behind(self, number: int) -> Node | None:
        at = bisect_right(self._ops, number, key=lambda op: op[0]) - 1
        return self._ops[at][2] if at >= 0 and number < self._ops[at][1] else None

    def _passed(self, op: Node, edges: list[frozenset[int]], given: Any, received: Any) -> None:
        with self._run.containment.around("Experiments"), unobserved():
            if any(map(_may_be_nonzero, received)):
                for behind, gradient in zip(edges, given, strict=False):
                    if behind and gradient is not None and not _may_be_nonzero(gradient):
                        self._ends.setdefault(op, set()).update(behind)


def _may_be_nonzero(tensor: torch.Tensor | None) -> bool:
    if tensor is None or not tensor.numel():  # an expert that got no sample
        return False
    if not is_readable(tensor):
        return True
    values = tensor.detach()
    is_long = values.numel() > 256 * _GLANCE and values.is_contiguous()
    return bool((is_long and values.view(-1)[:_GLANCE].any()) or values.any())
