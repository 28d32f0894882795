"""Calls a kept model again, in eval mode, where neither the trace nor the program's output shows it."""

from __future__ import annotations

import io
import random
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any

import torch
from torch import nn

from tensorsight.worker.base.calls import tensors_in
from tensorsight.worker.base.errors import EndsTrace
from tensorsight.worker.following.experiments.subjects import Subject
from tensorsight.worker.following.experiments.tapes import Tape
from tensorsight.worker.recording.recorder import Recorder
from tensorsight.worker.recording.watchers.layers import LayerWatcher


class Replays:
    def __init__(self, recorder: Recorder, layers: LayerWatcher) -> None:
        self._recorder, self._layers = recorder, layers
        self.tape: Tape | None = None

    @contextmanager
    def of(self, subject: Subject) -> Iterator[None]:
        """An error ends the block and nothing else: the program never made these calls."""
        modules = list(nn.Module.modules(subject.module))
        with ExitStack() as stack:
            stack.enter_context(suppress(Exception, SystemExit, EndsTrace))
            stack.enter_context(self._recorder.muting())
            # Loops inside a layer are never cut.
            stack.enter_context(self.inside(subject.module))
            stack.enter_context(redirect_stdout(io.StringIO()))
            stack.enter_context(redirect_stderr(io.StringIO()))
            stack.enter_context(warnings.catch_warnings())
            warnings.simplefilter("ignore")
            # `eval()` may be the user's own, and would count as a step of the program.
            for module in modules:
                stack.callback(vars(module).update, dict(vars(module)))
                vars(module)["training"] = False
            yield

    @contextmanager
    def inside(self, module: nn.Module) -> Iterator[None]:
        self._recorder.enter_layer(self._layers.layer_of(module))
        try:
            yield
        finally:
            self._recorder.leave_layer()

    def outputs(self, subject: Subject, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
        with torch.no_grad():
            return list(tensors_in(_seeded_call(subject, [tensor.clone() for tensor in tensors])))

    def taped(self, subject: Subject, tensors: list[torch.Tensor], output: int) -> Tape:
        copies = [tensor.clone() for tensor in tensors]
        tape = self.tape = Tape(self._recorder, copies)
        try:
            with torch.no_grad(), tape:
                result = _seeded_call(subject, copies)
        finally:
            self.tape = None
        tape.end_at(list(tensors_in(result))[output])
        return tape


def _seeded_call(subject: Subject, tensors: list[torch.Tensor]) -> Any:
    """A model that samples in eval mode then draws the same numbers in each call."""
    torch.default_generator.manual_seed(0)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(0)
    random.seed(0)
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed(0)
    return subject.given(tensors).run()
