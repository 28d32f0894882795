"""Puts questions to the live model.

What one look at a step's tensors answers is noted as the program runs. The rest takes forward passes with
changed inputs, which follow the run up.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

from torch import nn

from tensorsight.core.evidence import Event, Node
from tensorsight.core.experiments import FUSED_ATTENTION
from tensorsight.core.ops import LOSSES
from tensorsight.core.trace import Trace
from tensorsight.worker.base import compat
from tensorsight.worker.base.calls import Call, tensors_in
from tensorsight.worker.base.features import Feature, Run
from tensorsight.worker.base.patches import Patch, wrap
from tensorsight.worker.base.step_hooks import hooking_steps
from tensorsight.worker.following.experiments import leaks, questions
from tensorsight.worker.following.experiments.gradients import DeadGradients
from tensorsight.worker.following.experiments.operands import Operands
from tensorsight.worker.following.experiments.overfitting import overfit
from tensorsight.worker.following.experiments.questions.design import Experiment
from tensorsight.worker.following.experiments.replays import Replays
from tensorsight.worker.following.experiments.subjects import Subject, Subjects
from tensorsight.worker.recording.recorder import Observer, Op, Recorder
from tensorsight.worker.recording.watchers.layers import LayerWatcher

_LOOKED_AT = LOSSES | FUSED_ATTENTION | {"embedding"}


class Experiments(Feature, Observer):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._recorder, layers = run.require(Recorder), run.require(LayerWatcher)
        self._subjects = Subjects(self._recorder, layers)
        self._operands = Operands(self._recorder, self._subjects)
        self._gradients = DeadGradients(run)
        self._replays = Replays(self._recorder, layers)
        self._followed_up: list[Node] = []
        self._has_leak = False

    def patches(self) -> Iterator[Patch]:
        yield wrap("torch.nn:Module.__call__", self._call, "keeps a model's first inputs")
        yield wrap(compat.RUN_BACKWARD, self._backward, "finds the op at which a gradient becomes zero")

    def start(self, on_removal: ExitStack) -> None:
        on_removal.enter_context(self._recorder.observed_by(self))
        on_removal.enter_context(hooking_steps(self._stepped))

    def contribute(self, trace: Trace) -> None:
        trace.evidence.nodes += [*self._operands.found, *self._gradients.found(trace), *self._followed_up]
        trace.is_followed_up |= self._has_leak

    def follow_up(self) -> Callable[[], bool] | None:
        # With hollow tensors, a forward pass computes nothing.
        subjects = list(self._subjects) if compat.can_add_modes() else []
        asked = [(subject, posed) for subject in subjects if (posed := questions.posed_by(subject))]
        work = [partial(self._find_leak, *pair) for pair in asked]
        work += [partial(self._overfit, item) for item in subjects if self._gradients.starve(item.module)]
        return (lambda: sum(step() for step in work) > 0) if work else None

    def saw_op(self, op: Op) -> None:
        if self._gradients.is_searching:
            self._gradients.saw_op(op)
        if op.results[0][1].op in _LOOKED_AT:
            self._operands.look_at(op)

    def saw_event(self, event: Event) -> None:
        if event.kind == "backward":
            self._operands.end_step()

    def _find_leak(self, subject: Subject, posed: list[Experiment]) -> bool:
        """One leak for each model, since an op that mixes samples may also fail the other experiments."""
        found = next(filter(None, (leaks.find(subject, item, self._replays) for item in posed)), None)
        if found:
            self._followed_up.append(found)
            self._has_leak = True
        return bool(found)

    def _overfit(self, subject: Subject) -> bool:
        if found := overfit(subject, self._replays):
            self._followed_up.append(found)
        return bool(found)

    def _call(self, original: Callable[..., Any], module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        recorder = self._recorder
        if self._replays.tape is not None:
            with self._replays.inside(module):
                return original(module, *args, **kwargs)
        if recorder.layers or recorder.muted or not self._subjects.wants(module):
            return original(module, *args, **kwargs)
        subject = None
        with self.run.containment.around(self):
            subject = self._subjects.before_call(Call(module, args, kwargs))
        result = original(module, *args, **kwargs)
        if subject:
            with self.run.containment.around(self):
                self._subjects.after_call(subject, result)
        return result

    def _backward(self, original: Callable[..., Any], outputs: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not (self._gradients.is_searching and kwargs.get("accumulate_grad")):
            return original(outputs, *args, **kwargs)
        with ExitStack() as hooks:
            with self.run.containment.around(self):
                self._gradients.watch(list(tensors_in(outputs)), hooks)
            return original(outputs, *args, **kwargs)

    def _stepped(self, optimizer: Any, _args: Any, _kwargs: Any) -> None:
        with self.run.containment.around(self):
            self._gradients.after_step(optimizer)
