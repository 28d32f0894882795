"""Runs the calls that a search proposes: quickly and unrecorded, or recorded to see why one fails."""

from __future__ import annotations

import math
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import nn

from tensorsight.core.error_texts import ErrorText
from tensorsight.core.evidence import Failure
from tensorsight.worker.base.calls import moved, tensors_in
from tensorsight.worker.base.compat import version_of
from tensorsight.worker.base.errors import text_of
from tensorsight.worker.base.features import Feature, Run
from tensorsight.worker.base.patches import Patch, wrap
from tensorsight.worker.base.rendering import constructor_arguments, constructor_frame
from tensorsight.worker.diagnosis import diagnose
from tensorsight.worker.diagnosis.basis import is_slip
from tensorsight.worker.recording.recorder import Recorder
from tensorsight.worker.targets.calling import Arguments, consumed, run_backward
from tensorsight.worker.targets.scope import Scope
from tensorsight.worker.targets.synthesis.budget import Costly, Counter, processor_time
from tensorsight.worker.targets.synthesis.call_text import CallText

TOO_COSTLY = "it computes too much"
ARGUMENTS = "_tensorsight_arguments"
_SECONDS_TO_BUILD = 3
_MOST_ELEMENTS = 30_000_000
_SLOW_INITIALISERS = (
    "kaiming_uniform_ kaiming_normal_ xavier_uniform_ xavier_normal_ trunc_normal_ normal_ orthogonal_"
)
# The ops that ran or the modules that were built, and then the lines of the calls that were running.
Progress = tuple[int, ...]


class Result(NamedTuple):
    """`error` is None if the call ran to its end."""

    call: CallText
    progress: Progress
    error: str | None


class Diagnosed(NamedTuple):
    """`failure` is None unless torch reported one."""

    passes: bool
    ops: int
    failure: Failure | None = None


class Reached(BaseException):
    """The part has been called, and the rest of its model is not needed."""


class QuickBuilds(Feature):
    """A search builds many models, and needs their arguments but not their values."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.count = 0

    def patches(self) -> Iterator[Patch]:
        yield wrap("torch.nn:Module.__init__", self._note_arguments, "a part can be built again by itself")
        yield wrap(f"torch.nn.init:{_SLOW_INITIALISERS}", _fill, "drawing random weights is slow")

    def _note_arguments(
        self, original: Callable[..., None], module: nn.Module, /, *args: Any, **kwargs: Any
    ) -> None:
        original(module, *args, **kwargs)
        self.count += 1
        if frame := constructor_frame(module):
            vars(module)[ARGUMENTS] = constructor_arguments(frame)


class Attempts(ExitStack):
    """Inside it nothing is recorded, except in `diagnosed`. It keeps what it has built last."""

    def __init__(self, run: Run, scope: Scope, device: str) -> None:
        super().__init__()
        self.scope, self._run, self.device = scope, run, device
        self._recorder, self._builds = run.require(Recorder), run.require(QuickBuilds)
        self._last: tuple[str, Any, list[tuple[nn.Module, bool]]] = ("", None, [])
        self.is_bounded, self.was_costly, self.deadline = True, False, math.inf
        # The builds that failed on a name which no argument could supply.
        self.slips: list[str] = []
        # The search itself decides whether a guess is to blame.
        run.request = replace(run.request, unavoidable=True)

    def __enter__(self) -> Attempts:
        self.enter_context(self._recorder.muting())
        return self

    def built(self, text: str) -> Any:
        """On the device, and in the mode that it was built in. Raises what building raises, or `Costly`."""
        if text != self._last[0]:
            self._last = ("", None, [])
            try:
                with processor_time(_SECONDS_TO_BUILD if self.is_bounded else math.inf):
                    made = self.scope.evaluate(text)
            except (NameError, AttributeError) as error:
                self.slips += [text] * is_slip(error, self._run.code)
                raise
            parts = list(made.modules()) if isinstance(made, nn.Module) else []
            self._last = text, moved(made, self.device), [(part, part.training) for part in parts]
        for part, training in self._last[2]:
            part.training = training
        return self._last[1]

    def build_error(self, text: str) -> tuple[BaseException, Progress] | None:
        before = self._builds.count
        try:
            self.built(text)
        except Costly:
            return None
        except (Exception, SystemExit) as error:
            return error, (self._builds.count - before, *_lines(error))
        return None

    def forward(self, call: CallText) -> Result:
        counter = self._counter()
        try:
            callee, (args, kwargs) = self._prepared(call)
            with torch.no_grad(), counter:
                consumed(callee(*args, **kwargs))
        except Reached:
            pass
        except Costly:
            self.was_costly = True
            return Result(call, (counter.count,), TOO_COSTLY)
        except (Exception, SystemExit) as error:
            # It is the program's own fault if a tensor that it makes is on another device.
            text = None if ErrorText.MIXED_DEVICES.found_in(error) else text_of(error) or type(error).__name__
            return Result(call, (counter.count, *_lines(error)), text)
        return Result(call, (counter.count,), None)

    def overwrites(self, call: CallText) -> bool:
        """Whether backward misses a tensor that was overwritten, and the inputs are left as they were."""
        versions: list[tuple[torch.Tensor, int]] = []
        try:
            callee, given = self._prepared(call)
            versions = [(tensor, version_of(tensor)) for tensor in tensors_in(given)]
            with self._counter() as counter:
                result = callee(*given[0], **given[1])
            if counter.has_written:
                run_backward(result)
        except (Exception, SystemExit, Costly) as error:
            is_intact = all(version_of(tensor) == version for tensor, version in versions)
            return is_intact and ErrorText.SAVED_TENSOR_OVERWRITTEN.found_in(error)
        return False

    def diagnosed(self, call: CallText, afresh: bool = False) -> Diagnosed:
        """The module keeps the state of earlier attempts, unless it is built `afresh`. Raises `Costly`."""
        if afresh:
            self._last = ("", None, [])
        try:
            callee, given = self._prepared(call)
        except (Exception, SystemExit):
            return Diagnosed(False, -1)
        counter = self._counter(slack=8)
        with self._recording():
            for tensor in tensors_in(given):
                self._recorder.node_of(tensor).guessed = True
            try:
                with counter:
                    consumed(callee(*given[0], **given[1]))
            except (Exception, SystemExit) as error:
                return Diagnosed(False, counter.count, diagnose(error, self._run).failure)
        return Diagnosed(True, counter.count)

    def _prepared(self, call: CallText) -> tuple[Any, Arguments]:
        callee = self.built(call.build)
        if call.is_eval:
            callee.eval()
        given = self.scope.evaluate(f"(lambda *args, **kwargs: (args, kwargs))({call.inputs})")
        return callee, moved(given, self.device, members=True)

    def _counter(self, slack: int = 1) -> Counter:
        return Counter(slack * _MOST_ELEMENTS if self.is_bounded else math.inf, self.deadline)

    @contextmanager
    def _recording(self) -> Iterator[None]:
        self.close()
        try:
            yield
        finally:
            self.enter_context(self._recorder.muting())


def _lines(error: BaseException) -> list[int]:
    frames = traceback.walk_tb(error.__traceback__)
    return [
        line or 0
        for frame, line in frames
        if not frame.f_globals.get("__name__", "").startswith(("tensorsight.", "torch."))
    ]


def _fill(_original: Any, tensor: torch.Tensor, *_args: Any, **_kwargs: Any) -> torch.Tensor:
    with torch.no_grad():
        return tensor.fill_(0.01)
