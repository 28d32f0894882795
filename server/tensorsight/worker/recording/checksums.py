"""Sums up the tensor of each recorded expression, so that two runs can be compared by their values."""

from __future__ import annotations

import math
from contextlib import ExitStack

import torch

from tensorsight.core.evidence import Checksum, Event, Value
from tensorsight.core.facts import FLOAT_DTYPES, INTEGER_DTYPES
from tensorsight.core.trace import Trace
from tensorsight.worker.base.compat import raw_torch, transforms_are_active, without_dispatch_modes
from tensorsight.worker.base.features import Feature, Run
from tensorsight.worker.hollow import is_hollow
from tensorsight.worker.recording.graph import memory_of
from tensorsight.worker.recording.recorder import Observer, Recorder

_SAMPLED = 4096
_DTYPES = FLOAT_DTYPES | INTEGER_DTYPES | {"bool"}


class Checksums(Feature, Observer):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._checksums: list[Checksum] = []
        self._steps = 0

    def start(self, on_removal: ExitStack) -> None:
        if not self.run.request.hollow:
            on_removal.enter_context(self.run.require(Recorder).observed_by(self))

    def contribute(self, trace: Trace) -> None:
        trace.evidence.checksums += self._checksums

    def saw_event(self, event: Event) -> None:
        self._steps += event.kind == "step"

    def saw_value(self, value: Value, tensor: torch.Tensor) -> None:
        if value.assigned:
            return  # a name that is written to has no counterpart in a fix that writes elsewhere
        with raw_torch(), without_dispatch_modes():
            sample = _sample(tensor)
            if sample is None or value.node is None:
                return
            finite = sample.nan_to_num(0, 0, 0)
            sums = torch.stack([finite, finite.abs(), (finite != sample).double()]).mean(1).tolist()
        self._checksums.append(Checksum(value.span, value.node, self._steps, *sums))


def _sample(tensor: torch.Tensor) -> torch.Tensor | None:
    """Evenly spaced elements, or None if they cannot be read without a side effect."""
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or transforms_are_active():
        return None
    if memory_of(tensor).node is None or is_hollow(tensor):
        return None
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_meta or not tensor.numel():
        return None
    if str(tensor.dtype).removeprefix("torch.") not in _DTYPES:
        return None
    sample = tensor.detach()
    while sample.numel() > 2 * _SAMPLED:
        dim = max(range(sample.dim()), key=sample.size)
        step = math.ceil(sample.numel() / _SAMPLED)
        sample = sample[(*[slice(None)] * dim, slice(None, None, step))]
    return sample.flatten().to("cpu").double()
