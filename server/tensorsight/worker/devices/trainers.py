"""Keeps trainers on one GPU unless the program asks for more."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from typing import Any

from tensorsight.worker.base import FABRIC_PACKAGES, LIGHTNING_PACKAGES
from tensorsight.worker.base.features import Feature, Run
from tensorsight.worker.base.patches import Patch, derive, wrap
from tensorsight.worker.base.visible_gpus import VARIABLES


class TrainersOnOneGpu(Feature):
    """Left to take all GPUs, Lightning starts the script again, and Trainer scales the batch."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._inherited = list(map(os.environ.get, VARIABLES))

    def patches(self) -> Iterator[Patch]:
        reason = "it would take every GPU in sight"
        yield derive("transformers.training_args:TrainingArguments.n_gpu", self._capped_property, reason)
        for package in (*LIGHTNING_PACKAGES, *FABRIC_PACKAGES):
            yield wrap(f"{package}.accelerators.cuda:CUDAAccelerator.auto_device_count", self._capped, reason)

    def _capped_property(self, original: property) -> property:
        return property(lambda arguments: self._capped(original.__get__, arguments))

    def _capped(self, count_gpus: Callable[..., int], /, *args: Any) -> int:
        count = count_gpus(*args)
        if count <= 1 or list(map(os.environ.get, VARIABLES)) != self._inherited:
            return count
        self.run.assume(f"the trainer uses 1 of {count} GPUs, since the program does not ask for more")
        return 1
