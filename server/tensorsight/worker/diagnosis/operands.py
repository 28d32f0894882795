"""Keeps a failing call as it was at the raise, since clean-up code runs before it is replayed."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

import torch
from torch import nn

from tensorsight.worker.base import compat
from tensorsight.worker.base.calls import Call
from tensorsight.worker.base.errors import notes_of
from tensorsight.worker.base.features import Feature
from tensorsight.worker.recording.recorder import Observer, Recorder


class OperandsAtRaise(Feature, Observer):
    """It copies no data and replays nothing, so an error that the program recovers from costs little."""

    def start(self, on_removal: ExitStack) -> None:
        on_removal.enter_context(self.run.require(Recorder).observed_by(self))

    def saw_failure(self, error: Exception) -> None:
        notes = notes_of(error)
        if notes.attempt:
            with compat.raw_torch():
                notes.attempt = notes.attempt._replace(call=_Aliases().of_call(notes.attempt.call))


class _Aliases:
    """`model.cpu()` and `model.half()` give each parameter other data. An alias keeps what it had."""

    def __init__(self) -> None:
        self._made: dict[int, torch.Tensor] = {}

    def of_call(self, call: Call) -> Call:
        call = call.changed({role: self._of_tensor(tensor) for role, tensor in call.tensors().items()})
        owner = getattr(call.function, "__self__", None)
        if isinstance(owner, nn.Module) and hasattr(call.function, "__func__"):
            return call._replace(function=call.function.__func__.__get__(self._of_module(owner)))
        return call

    def _of_tensor(self, tensor: Any) -> Any:
        """Tensor subclasses would run code of their own, and a transform's tensors do not outlive it."""
        if type(tensor) not in (torch.Tensor, nn.Parameter) or compat.inside_transform(tensor) is not None:
            return tensor
        if tensor.layout != torch.strided or tensor.is_nested:
            return tensor
        if id(tensor) not in self._made:
            self._made[id(tensor)] = tensor.detach()
        return self._made[id(tensor)]

    def _of_module(self, module: nn.Module) -> nn.Module:
        twin, members = object.__new__(type(module)), dict(vars(module))
        for table in ("_parameters", "_buffers"):
            members[table] = {name: self._of_tensor(item) for name, item in members[table].items()}
        members["_modules"] = {
            name: None if child is None else self._of_module(child)
            for name, child in members["_modules"].items()
        }
        vars(twin).update(members)
        return twin
