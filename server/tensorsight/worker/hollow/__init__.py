"""Hollow tensors, for models that are larger than memory.

A hollow tensor is a real CPU tensor on pages that nothing touches, so autograd, views and simulated CUDA
treat it as any other. Ops on large tensors work out only the shapes and dtypes of their results.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from tensorsight.core.endings import Halted, Inconclusive
from tensorsight.worker.base import compat
from tensorsight.worker.base.errors import CannotTrace, Diagnosis
from tensorsight.worker.base.features import Feature, Run
from tensorsight.worker.base.patches import Patch, wrap
from tensorsight.worker.hollow.budget import ParameterBudget
from tensorsight.worker.hollow.made_up_values import MadeUpValues
from tensorsight.worker.hollow.mode import hollow_mode
from tensorsight.worker.hollow.storage import is_hollow

__all__ = ["HollowTensors", "ParameterBudget", "is_hollow"]

_LARGEST_SAVED = 2**20


class HollowTensors(Feature):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._made_up = MadeUpValues()

    @staticmethod
    def applies(run: Run) -> bool:
        return run.request.hollow

    def patches(self) -> Iterator[Patch]:
        yield wrap(
            "torch.serialization:location_tag", _before_saving, "saving would write every byte to disk"
        )

    def modes(self) -> list[Any]:
        return [self._made_up, hollow_mode(self._made_up)]

    def reconsider(self, error: BaseException, diagnosis: Diagnosis) -> Diagnosis | None:
        if not self._made_up.may_have_caused(error, diagnosis.failure):
            return None
        return diagnosis._replace(ending=Inconclusive(diagnosis.ending, "hollow tensors"), failure=None)


def _before_saving(original: Callable[..., Any], storage: Any) -> Any:
    memory = compat.untyped(storage)
    if is_hollow(memory) and memory.nbytes() > _LARGEST_SAVED:
        raise CannotTrace(Halted("hollow save"))
    return original(storage)
