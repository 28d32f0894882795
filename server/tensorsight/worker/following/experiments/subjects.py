"""Keeps a few small models, each with a copy of the inputs of one call."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import nn

from tensorsight.core.evidence import Layer, Node, Stack
from tensorsight.core.ops import Marker
from tensorsight.worker.base import compat
from tensorsight.worker.base.calls import Call, tensors_in
from tensorsight.worker.recording.numerics.reading import is_readable, unobserved
from tensorsight.worker.recording.recorder import Recorder
from tensorsight.worker.recording.watchers.layers import LayerWatcher
from tensorsight.worker.shortening import costs

_MOST_MODELS = 4
_MOST_BYTES_OF_WEIGHTS = 100 * 2**20
_MOST_BYTES_OF_INPUTS = 8 * 2**20
# A program's first call may be a dry run on zeros, or an evaluation, so a later one can take its place.
_MOST_TRIES = 2
_SECONDS_PER_OP = 2e-5
_LONGEST_LIST = 256
_PLAIN = (bool, int, float, str, type(None), torch.dtype, torch.device, torch.Size)


class Loss(NamedTuple):
    """The first loss that was computed from a call's outputs, with a copy of its target."""

    node: Node
    target: torch.Tensor


@dataclass(eq=False)
class Subject:
    """`tensors` are the copies in `call`, and `inputs` the nodes of their originals."""

    call: Call
    layer: Layer
    stack: Stack
    tensors: list[torch.Tensor]
    inputs: list[Node]
    began: int
    op_count: int = 0
    outputs: list[Node] = field(default_factory=list)
    loss: Loss | None = None

    @property
    def module(self) -> nn.Module:
        return self.call.function

    @cached_property
    def nodes(self) -> list[Node]:
        """The call's ops, and what they read."""
        own = Node("all", self.inputs[0].facts, (), tuple(self.outputs)).ancestry(
            lambda node: node not in self.inputs and node.op != Marker.PARAMETER
        )
        return list(own)[1:]

    def seconds(self, part: float = 1) -> float:
        """For a forward pass on a part of the batch. It is predicted, so that every run decides alike."""
        return part * sum(map(costs.seconds_for, self.nodes)) + self.op_count * _SECONDS_PER_OP

    def given(self, tensors: list[torch.Tensor]) -> Call:
        """The call with these tensors in place of its own."""
        others = iter(tensors)
        return _mapped_call(self.call, lambda _: next(others))


class Subjects:
    """`latest` is the subject whose call began last, until a model is called that is none."""

    def __init__(self, recorder: Recorder, layers: LayerWatcher) -> None:
        self._recorder, self._layers = recorder, layers
        self._kept: dict[tuple[type, Stack], Subject] = {}
        self._tries: Counter[tuple[type, Stack, bool]] = Counter()
        self.latest: Subject | None = None

    def __iter__(self) -> Iterator[Subject]:
        return (subject for subject in list(self._kept.values()) if subject.outputs)

    def wants(self, module: nn.Module) -> bool:
        """Of the models that one line builds, as for each fold, the first will do."""
        state = vars(module)
        if not (state.get("_modules") or state.get("_parameters")):
            return False  # a loss or an activation
        if self._layers.is_off:
            return False
        self.latest, built = None, (type(module), self._layers.layer_of(module).stack)
        key, kept = (*built, torch.is_grad_enabled()), self._kept.get(built)
        self._tries[key] += 1
        if self._tries[key] > _MOST_TRIES or self._recorder.run.request.guessed:
            return False
        if kept:
            return torch.is_grad_enabled() and kept.loss is None and kept.module is module
        return len(self._kept) < _MOST_MODELS

    def before_call(self, call: Call) -> Subject | None:
        recorder = self._recorder
        module: nn.Module = call.function
        layer = self._layers.layer_of(module)
        # Torch's own layers do what their graph says.
        if not compat.can_add_modes() or (layer.from_torch and not vars(module)["_modules"]):
            return None
        originals: list[torch.Tensor] = []
        with unobserved():
            try:
                _mapped_call(call, originals.append)
            except _NotPlain:
                return None
            others = (item.module for item in self._kept.values() if item.module is not module)
            weights = (weight for model in (module, *others) for weight in weights_of(model))
            tracked = list(map(recorder.graph.peek, originals))
            if not (
                originals and all(item is not None for item in tracked) and all(map(is_readable, originals))
            ):
                return None
            if _bytes(iter(originals)) > _MOST_BYTES_OF_INPUTS or _bytes(weights) > _MOST_BYTES_OF_WEIGHTS:
                return None
            copies = [tensor.detach().clone() for tensor in originals]
        inputs = [item.node for item in tracked if item is not None]
        subject = Subject(call, layer, recorder.here(), copies, inputs, recorder.time)
        subject.call = subject.given(copies)
        self.latest = self._kept[type(module), layer.stack] = subject
        return subject

    def after_call(self, subject: Subject, result: Any) -> None:
        subject.op_count = self._recorder.time - subject.began
        subject.outputs = list(map(self._recorder.node_of, tensors_in(result)))


def weights_of(module: nn.Module) -> list[torch.Tensor]:
    """A model may have an attribute of its own that is called `parameters`."""
    return list(nn.Module.parameters(module))


class _NotPlain(Exception):
    """An object such as a cache or a graph may have state that a copy of its tensors does not keep."""


def _mapped_call(call: Call, change: Callable[[torch.Tensor], Any]) -> Call:
    return Call(call.function, _mapped(call.args, change), _mapped(call.kwargs, change))


def _mapped(value: Any, change: Callable[[torch.Tensor], Any], depth: int = 4) -> Any:
    kind = type(value)
    if issubclass(kind, torch.Tensor):
        return change(value)
    if kind in _PLAIN:
        return value
    if depth and kind in (tuple, list, dict) and len(value) <= _LONGEST_LIST:
        if kind is dict:
            return {key: _mapped(item, change, depth - 1) for key, item in value.items()}
        return kind([_mapped(item, change, depth - 1) for item in value])
    raise _NotPlain


def _bytes(tensors: Iterator[torch.Tensor]) -> int:
    return sum(item.numel() * item.element_size() for item in tensors if not nn.parameter.is_lazy(item))
