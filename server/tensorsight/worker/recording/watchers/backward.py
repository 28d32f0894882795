"""Watches backward passes, and finds the forward lines behind their failures."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch.autograd import set_multithreading_enabled

from tensorsight.core.error_texts import ErrorText
from tensorsight.core.evidence import Event, Node, Overwrite, Stack
from tensorsight.core.suspects import WrongDevice
from tensorsight.core.trace import Trace
from tensorsight.worker.base import compat
from tensorsight.worker.base.calls import Call, tensors_in
from tensorsight.worker.base.errors import FailedBackward, notes_of
from tensorsight.worker.base.features import Feature, Run
from tensorsight.worker.base.patches import Patch, wrap
from tensorsight.worker.recording.graph import Memory, memory_of
from tensorsight.worker.recording.recorder import Observer, Op, Recorder

_OPS_KEPT = 100_000
# Hooks on every node cost too much for every step, and a fault that waits longer is rare.
_HOOKED_PASSES = 2


class BackwardWatcher(Feature, Observer):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._recorder = run.require(Recorder)
        self._ops: deque[Op] = deque(maxlen=_OPS_KEPT)
        self._passes: Counter[int] = Counter()
        self._pass_ends: deque[int] = deque(maxlen=1)
        self._unused: dict[Overwrite, None] = {}

    def patches(self) -> Iterator[Patch]:
        yield wrap(compat.RUN_BACKWARD, self._backward, "finds the forward op behind a failed gradient")

    def start(self, on_removal: ExitStack) -> None:
        on_removal.enter_context(self._recorder.observed_by(self))

    def saw_op(self, op: Op) -> None:
        if op.end != op.first:
            self._ops.append(op)

    def contribute(self, trace: Trace) -> None:
        if not self._passes:
            trace.evidence.overwrites += self._unused

    def inspect_unused(self, outputs: list[torch.Tensor]) -> None:
        """Look for overwrites now, in case the program never gets to a backward."""
        if not self._passes:
            self._unused.update(dict.fromkeys(self._overwrites(outputs, None)))

    def _backward(self, original: Callable[..., Any], outputs: Any, /, *args: Any, **kwargs: Any) -> Any:
        recorder, roots = self._recorder, list(tensors_in(outputs))
        stack = recorder.here()
        self._passes[id(stack)] += 1
        if kwargs.get("accumulate_grad"):
            recorder.note_event(Event("backward", stack, tuple(map(recorder.node_of, roots))))
        entered: list[int] = []
        hooked = graph_below(roots) if self._passes[id(stack)] <= _HOOKED_PASSES else []
        handles = [
            node.register_prehook(partial(_enter, entered, compat.sequence_number(node))) for node in hooked
        ]
        started = compat.next_sequence_number()
        try:
            # The modes were switched off on the way here, but custom backward code needs them.
            # A GPU's own thread would number the nodes that it makes from 0 again.
            with compat.modes_set_to(self.run.function_modes), set_multithreading_enabled(False):
                return original(outputs, *args, **kwargs)
        except RuntimeError as error:
            if (notes := notes_of(error)).backward is None:  # or one further in has failed
                failed = self._op_behind(entered[-1]) if entered else None
                with compat.raw_torch():
                    link = self._stale_link(roots) if ErrorText.GRAPH_FREED.found_in(error) else None
                overwrites = tuple(dict.fromkeys(self._overwrites(roots, stack)))
                notes.backward = FailedBackward(failed.node if failed else None, link, overwrites)
                notes.suspects = notes.suspects or self._misplaced(outputs, args[0] if args else ())
            raise
        finally:
            self._pass_ends.append(started)
            for handle in handles:
                handle.remove()

    def _misplaced(self, outputs: Any, gradients: Any) -> tuple[WrongDevice, ...]:
        """The first of the gradients given to backward that is not on the device of its output."""
        for pair in zip(outputs, gradients, strict=False):
            if all(map(torch.is_tensor, pair)):
                output, gradient = (self._recorder.node_of(tensor).facts for tensor in pair)
                if gradient.shape and output.device and gradient.device not in (None, output.device):
                    return (WrongDevice("grad_outputs", output.device),)
        return ()

    def _stale_link(self, roots: list[torch.Tensor]) -> tuple[Node, str] | None:
        """The op that took a tensor from before an earlier backward, and the role that it came in."""
        ops = sorted(self._ops, key=lambda op: op.first)
        boundary = self._pass_ends[-1] if self._pass_ends else 0
        for graph_node in graph_below(roots):
            number = compat.sequence_number(graph_node)
            if number < boundary:  # the loss itself was computed before that backward
                break
            for child, _ in graph_node.next_functions:
                old = (
                    child
                    and compat.sequence_number(child) < boundary
                    and self._op_behind(compat.sequence_number(child), ops)
                )
                user = old and _is_freed(child) and self._op_behind(number, ops)
                if old and user:
                    made = {memory for memory, _ in old.results}
                    roles = (
                        role
                        for role, (memory, _) in zip(user.node.roles, user.operands, strict=False)
                        if memory in made
                    )
                    if role := next(roles, None):
                        return user.node, role
        call = self._recorder.graph.describe(
            "backward", Call(len, tuple(roots[:1]), {}), self._recorder.here(), None
        )
        return (call, "0") if roots else None

    def _op_behind(self, number: int, ops: list[Op] | None = None) -> Op | None:
        ops = ops or sorted(self._ops, key=lambda op: op.first)
        at = bisect_right(ops, number, key=lambda op: op.first) - 1
        return ops[at] if at >= 0 and number < ops[at].end else None

    def _overwrites(self, roots: list[torch.Tensor], backward: Stack | None) -> list[Overwrite]:
        ops, found = sorted(self._ops, key=lambda op: op.first), []
        with compat.raw_torch():
            for graph_node in graph_below(roots):
                op = self._op_behind(compat.sequence_number(graph_node), ops)
                if op and any(_writers(memory, op) for memory, _ in (*op.operands, *op.results)):
                    for memory, saved in _stale(graph_node, op, may_run=backward is not None):
                        found += [
                            Overwrite(op.node, saved, writer, backward) for writer in _writers(memory, op)
                        ]
        return found


def _enter(entered: list[int], number: int, _gradients: Any) -> None:
    entered.append(number)


def graph_below(roots: Iterable[torch.Tensor]) -> list[Any]:
    with compat.raw_torch():
        return _reachable(list(dict.fromkeys(root.grad_fn for root in roots if root.grad_fn is not None)))


def _is_freed(graph_node: Any) -> bool:
    saved = ((node, name) for node in _reachable([graph_node]) for name in compat.saved_names(node))
    return any(_fails_with(ErrorText.GRAPH_FREED, partial(getattr, node, name)) for node, name in saved)


def _reachable(nodes: list[Any]) -> list[Any]:
    seen = set(nodes)
    for node in nodes:
        for child, _ in node.next_functions:
            if child is not None and child not in seen:
                seen.add(child)
                nodes.append(child)
    return nodes


def _writers(memory: Memory, op: Op) -> list[Node]:
    return [writer for writer, time in memory.writes.items() if time > op.time]


def _stale(graph_node: Any, op: Op, may_run: bool) -> Iterator[tuple[Memory, Node]]:
    """The op's tensors that fail torch's own check of versions."""
    if graph_node.name().endswith("CopySlices"):
        # It hides what it saved, so only running it tells, and that frees it.
        if may_run and _fails_with(
            ErrorText.SAVED_TENSOR_OVERWRITTEN, partial(_run_on_zeros, graph_node, op.results[0][0])
        ):
            yield from op.results[:1] if len(op.operands) == 1 else op.operands[1:]
        return
    for name in compat.saved_names(graph_node):
        if _fails_with(ErrorText.SAVED_TENSOR_OVERWRITTEN, partial(getattr, graph_node, name)):
            tensors = compat.saved_unchecked(graph_node, name)
            if tensors is None:
                yield from (
                    op.results if "result" in name else op.operands + op.results * (name == "saved_tensors")
                )
            else:
                memories = [memory_of(tensor) for tensor in tensors]
                yield from {m: (m, node) for m, node in (*op.operands, *op.results) if m in memories}.values()


def _fails_with(text: ErrorText, action: Callable[[], Any]) -> bool:
    try:
        action()
    except RuntimeError as error:
        return text.found_in(error)
    return False


def _run_on_zeros(graph_node: Any, written: Memory) -> None:
    if written.node and (facts := written.node.facts).dtype:
        device = facts.device if torch.cuda.is_initialized() else "cpu"
        graph_node(torch.zeros(facts.shape, dtype=getattr(torch, facts.dtype), device=device))
