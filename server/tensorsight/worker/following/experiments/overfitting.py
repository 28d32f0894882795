"""Trains a model on one batch, to show what a fault that is already known costs."""

from __future__ import annotations

import torch

from tensorsight.core.evidence import Node
from tensorsight.core.experiments import Overfit, evidence
from tensorsight.worker.base.calls import tensors_in
from tensorsight.worker.following.experiments.replays import Replays
from tensorsight.worker.following.experiments.subjects import Subject, weights_of

_SAMPLES = 16
_STEPS = 50
_RATE = 0.02
_LONGEST_PASS = 0.002


def overfit(subject: Subject, replays: Replays) -> Node | None:
    """Only where the loss is one of torch's, straight from the model's output, can it be computed again."""
    loss, size = subject.loss, subject.tensors[0].shape[:1]
    if loss is None or not size or loss.node.inputs[0] is not subject.outputs[0]:
        return None
    samples = min(size[0], _SAMPLES)
    if loss.target.shape[:1] != size or subject.seconds(samples / size[0]) > _LONGEST_PASS:
        return None
    with replays.of(subject), torch.enable_grad():
        inputs = [item[:samples] if item.shape[:1] == size else item for item in subject.tensors]
        function, target = getattr(torch.nn.functional, loss.node.op), loss.target[:samples]
        weights = [item for item in weights_of(subject.module) if item.requires_grad]
        saved, adam, losses = [item.detach().clone() for item in weights], _Adam(weights), []
        try:
            for _ in range(_STEPS):
                result = subject.given([item.clone() for item in inputs]).run()
                value = function(next(tensors_in(result)), target)
                losses.append(float(value.detach()))
                adam.step(torch.autograd.grad(value, weights, allow_unused=True))
        finally:
            for weight, values in zip(weights, saved, strict=True):
                weight.detach().copy_(values)
        found = evidence(Overfit(samples, _STEPS, losses[0], min(losses)))
        found.layer = subject.layer
        return found
    return None


class _Adam:
    """Torch's own would be recorded as one of the program's optimizers."""

    def __init__(self, weights: list[torch.Tensor]) -> None:
        self._states = [(item.detach(), torch.zeros_like(item), torch.zeros_like(item)) for item in weights]
        self._steps = 0

    def step(self, gradients: tuple[torch.Tensor | None, ...]) -> None:
        self._steps += 1
        rate = _RATE * (1 - 0.999**self._steps) ** 0.5 / (1 - 0.9**self._steps)
        for (weight, mean, square), gradient in zip(self._states, gradients, strict=True):
            if gradient is not None:
                mean.lerp_(gradient, 0.1)
                square.lerp_(gradient * gradient, 0.001)
                weight.addcdiv_(mean, square.sqrt() + 1e-8, value=-rate)
