"""Watches modules and parameters: where each is built, who owns it, and when it runs."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice
from types import FrameType
from typing import Any
from weakref import ref

import torch
from torch import nn

from tensorsight.core.evidence import Event, EventKind, Layer, Node
from tensorsight.core.facts import TensorFacts
from tensorsight.core.ops import Marker
from tensorsight.worker.calls import SUSPECTS, Call, tensors_in
from tensorsight.worker.compat import raw_torch
from tensorsight.worker.diagnosis import checkpoints
from tensorsight.worker.patches import Patch
from tensorsight.worker.recorder import ATTEMPT, Recorder
from tensorsight.worker.rendering import Renderer, constructor_arguments, constructor_frame
from tensorsight.worker.watchers.backward import BackwardWatcher

# A loss that is built anew at every step would otherwise give every step its own nodes.
_LAYERS_PER_PLACE = 256
_TENSORS_PER_CALL = 6


class LayerWatcher:
    def __init__(self, recorder: Recorder, backward: BackwardWatcher) -> None:
        self._recorder = recorder
        self._backward = backward
        self._layers: dict[int, tuple[ref[nn.Module], Layer]] = {}
        self._built_at: dict[tuple[int, type], list[Layer]] = {}
        self._calls: Counter[Layer] = Counter()
        self._kinds: set[type] = set()
        self._inside_method = False
        self._outermost: nn.Module | None = None

    def patches(self) -> list[Patch]:
        return [
            Patch(nn.Module, "__init__", self._build),
            Patch(nn.Module, "__setstate__", self._build),
            Patch(nn.Module, "__call__", self._call),
            Patch(nn.Module, "train", self._set_mode),
            Patch(nn.Module, "state_dict", partial(self._note_use, "state_dict")),
            Patch(nn.Module, "load_state_dict", self._load),
            Patch(nn.MultiheadAttention, "__init__", self._build_attention),
            Patch(nn.Parameter, "__new__", self._make_parameter),
        ]

    def layer_of(self, module: nn.Module) -> Layer:
        known = self._layers.get(id(module))
        return known[1] if known and known[0]() is module else self._add(module)

    def adopt(self, module: nn.Module) -> None:
        """Link a module's descendants and parameters to their owners."""
        for owner in module.modules():
            layer = self.layer_of(owner)
            for name, child in owner.named_children():
                below = self.layer_of(child)
                if below.parent is None and below not in layer.lineage():
                    below.parent, below.name = layer, name
            for name, parameter in owner.named_parameters(recurse=False):
                self._own(parameter, layer, name)

    def _own(self, parameter: torch.Tensor, layer: Layer, name: str) -> None:
        recorder = self._recorder
        node = recorder.node_of(parameter)
        if node.parameter_id is None:  # a lazy module's parameter, which is filled in place
            with raw_torch():
                node = recorder.graph.add_parameter(parameter, None, layer.stack)
        if node.layer is None:
            node.layer = layer
            node.options["name"] = name

    def _add(self, module: nn.Module) -> Layer:
        constructor = constructor_frame(module)
        frame = constructor.f_back if constructor else sys._getframe(1)
        stack, owner = self._recorder.code.stack(frame), _module_being_built(frame)
        siblings = self._built_at.setdefault((id(stack), type(module)), [])
        if len(siblings) < _LAYERS_PER_PLACE:
            layer = Layer(type(module).__name__, stack, type(module).__module__.startswith("torch."))
            # Known at once: a constructor may build its parts before it calls `super().__init__()`.
            self._layers[id(module)] = ref(module), layer
            if (
                constructor
                and type(module) not in self._kinds
                and constructor.f_code.co_filename in self._recorder.code.sources
            ):
                self._kinds.add(type(module))
                layer.defined_in = vars(sys.modules.get(type(module).__module__, sys)).get("__file__")
                layer.arguments = _renderer(module).arguments(*constructor_arguments(constructor))
            running = self._recorder.running
            layer.built_in = self.layer_of(owner) if owner is not None else running[-1] if running else None
            layer.built_in_forward = owner is None and bool(running)
            siblings.append(layer)
            self._recorder.evidence.layers.append(siblings[-1])
        self._layers[id(module)] = ref(module), siblings[-1]
        return siblings[-1]

    def _build(self, original: Callable[..., None], module: nn.Module, /, *args: Any, **kwargs: Any) -> None:
        self.layer_of(module)
        original(module, *args, **kwargs)

    def _build_attention(
        self, original: Callable[..., None], module: nn.Module, /, *args: Any, **kwargs: Any
    ) -> None:
        try:
            original(module, *args, **kwargs)
        except (AssertionError, ValueError) as error:
            self._recorder.note_attempt(error, Marker.ATTENTION, Call(nn.MultiheadAttention, args, kwargs))
            raise

    def _set_mode(self, original: Callable[..., Any], module: nn.Module, /, mode: bool = True) -> Any:
        return self._note_use("train" if mode else "eval", original, module, mode)

    def _note_use(
        self, kind: EventKind, original: Callable[..., Any], module: nn.Module, /, *args: Any, **kwargs: Any
    ) -> Any:
        """One event for a method that calls itself on every child."""
        if self._inside_method:
            return original(module, *args, **kwargs)
        self._recorder.note_event(Event(kind, self._recorder.here(), layer=self.layer_of(module)))
        self._inside_method = True
        try:
            return original(module, *args, **kwargs)
        finally:
            self._inside_method = False

    def _make_parameter(self, original: Callable[..., Any], kind: type, /, *args: Any, **kwargs: Any) -> Any:
        parameter = original(kind, *args, **kwargs)
        data = next(tensors_in((args, kwargs)), None)
        source = None if data is None else self._recorder.node_of(data)
        with raw_torch():
            self._recorder.graph.add_parameter(parameter, source, self._recorder.here())
        return parameter

    def _call(self, original: Callable[..., Any], module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        recorder, layer = self._recorder, self.layer_of(module)
        if recorder.muted:
            return original(module, *args, **kwargs)
        outermost, started = not recorder.running, recorder.time
        if outermost:
            self._outermost = module
        self._calls[layer] += 1
        if self._calls[layer] == 1 and layer.parent is None:
            # One that has no parent yet may have been put into the running model since it was adopted.
            for root in {id(root): root for root in (self._outermost, module) if root is not None}.values():
                self.adopt(root)
        if self._calls[layer] == 1 and layer.arguments is not None:
            layer.inputs = _renderer(module).arguments(args, kwargs)
        if is_first := self._calls[layer] == 1:
            layer.takes = self._facts_in((args, kwargs))
        recorder.running.append(layer)
        try:
            result = original(module, *args, **kwargs)
        except Exception as error:
            self._note_attempt(error, module, Call(module.forward, args, kwargs))
            raise
        finally:
            recorder.running.pop()
            if outermost:
                self._outermost = None
        if is_first:
            layer.gives = self._facts_in(result)
        if isinstance(result, tuple) and result and isinstance(result[0], torch.Tensor):
            self._note_tuple(result, layer)
        if outermost:
            outputs = list(tensors_in(result))
            recorder.note_event(
                Event("forward", recorder.here(), tuple(map(recorder.node_of, outputs)), layer)
            )
            if module.training and self._calls[layer] <= 2 and recorder.last_write > started:
                self._backward.inspect_unused(outputs)
        return result

    def _facts_in(self, value: Any) -> tuple[TensorFacts, ...]:
        with raw_torch():
            return tuple(map(self._recorder.graph.facts, islice(tensors_in(value), _TENSORS_PER_CALL)))

    def _note_tuple(self, result: tuple[Any, ...], layer: Layer) -> None:
        tuples, first = self._recorder.tuples, self._recorder.node_of(result[0])
        options = {"length": len(result)}
        node = Node(Marker.TUPLE, TensorFacts(), self._recorder.here(), (first,), ("0",), options, layer)
        node.guessed = first.guessed
        if tuples and tuples[-1][0] is result:
            # Passed on whole by the module around it. A user's `return self.rnn(x)` may be meant.
            tuples.pop()
        tuples.append((result, node))

    def _load(self, original: Callable[..., Any], module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._note_use("load_state_dict", original, module, *args, **kwargs)
        except RuntimeError as error:
            misfit = checkpoints.compare(
                module.state_dict(keep_vars=True), args[0] if args else kwargs.get("state_dict")
            )
            self.adopt(module)
            call = Call(len, misfit.tensors, {})
            self._recorder.note_attempt(error, Marker.LOAD_STATE_DICT, call)
            node = getattr(error, ATTEMPT).node
            node.layer, node.options = self.layer_of(module), misfit.options
            setattr(error, SUSPECTS, misfit.suspects)
            raise

    def _note_attempt(self, error: Exception, module: nn.Module, call: Call) -> None:
        """Treat one of torch's own modules as an op, when it rejects its input before running any."""
        recorder, layer = self._recorder, self.layer_of(module)
        if not layer.from_torch or recorder.code.stack_of(error.__traceback__):
            return
        # An RNN's op takes its weights as a flat list, so only the module can be replayed with sense.
        if isinstance(module, nn.RNNBase | nn.RNNCellBase):
            vars(error).pop(ATTEMPT, None)
        if not hasattr(error, ATTEMPT):
            recorder.note_attempt(error, layer.kind, call)
            attempt = getattr(error, ATTEMPT)
            weights = tuple(map(recorder.node_of, module.parameters(recurse=False)))[:1]
            inputs, roles = attempt.node.inputs + weights, attempt.node.roles + ("weight",) * len(weights)
            setattr(error, ATTEMPT, attempt._replace(node=replace(attempt.node, inputs=inputs, roles=roles)))


def _renderer(module: nn.Module) -> Renderer:
    return Renderer(vars(sys.modules.get(type(module).__module__, sys)).get, lambda _: None)


def _module_being_built(frame: FrameType | None) -> nn.Module | None:
    """The module whose constructor is running, if one is, and no forward has been entered since."""
    while frame is not None and frame.f_code.co_name != "forward":
        code = frame.f_code
        if code.co_name == "__init__" and code.co_argcount:
            if isinstance(owner := frame.f_locals.get(code.co_varnames[0]), nn.Module):
                return owner
        frame = frame.f_back
    return None
