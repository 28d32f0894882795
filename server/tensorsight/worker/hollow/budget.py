"""Notices, while a model is still being built, that it will not fit in memory."""

from __future__ import annotations

import sys
import weakref
from contextlib import ExitStack

import torch
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.nn.parameter import UninitializedParameter

from tensorsight.core.endings import OutOfMemory
from tensorsight.worker.base.compat import raw_torch
from tensorsight.worker.base.errors import Diagnosis
from tensorsight.worker.base.features import Feature, Run

# Training keeps four copies: the weights, their gradients, and Adam's two averages.
_SHARE_OF_ALL = 1 / 4
# A model is many times its largest weight. Judging by that spares filling memory only to find out.
_SHARE_OF_ONE = 1 / 20


class ParameterBudget(Feature):
    """Stops the run at the parameter that passes the budget, which its layer has yet to initialise."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._megabytes: dict[int, float] = {}
        self._total = 0.0

    @staticmethod
    def applies(run: Run) -> bool:
        # A real GPU holds what the limit does not count.
        return not run.request.hollow and run.trace.device != "cuda"

    def start(self, on_removal: ExitStack) -> None:
        on_removal.enter_context(register_module_parameter_registration_hook(self._count))

    def _count(self, _module: torch.nn.Module, _name: str, parameter: torch.Tensor) -> None:
        with raw_torch():
            if (
                id(parameter) in self._megabytes
                or isinstance(parameter, UninitializedParameter)
                or not parameter.is_cpu
            ):
                return
            size = self._megabytes[id(parameter)] = parameter.numel() * parameter.element_size() / 2**20
        self._total += size
        weakref.finalize(parameter, self._forget, id(parameter))
        limit = self.run.request.memory_limit
        if size > limit * _SHARE_OF_ONE or self._total > limit * _SHARE_OF_ALL:
            self.run.stop(
                Diagnosis(OutOfMemory(None, limit, foreseen=True), self.run.code.stack(sys._getframe()))
            )

    def _forget(self, key: int) -> None:
        self._total -= self._megabytes.pop(key)
