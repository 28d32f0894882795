"""Has the launchers inside Lightning and Accelerate run their rank 0 in this process, and start no other."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from typing import Any

import torch

from tensorsight.worker.base import LIGHTNING_PACKAGES
from tensorsight.worker.base.features import Feature
from tensorsight.worker.base.patches import Patch, ignore, replace, wrap
from tensorsight.worker.standins.distributed import pretend_launched
from tensorsight.worker.standins.placeholders import InertValue

_FABRIC_PACKAGES = ("lightning.fabric", "lightning_fabric")


class InProcessLaunchers(Feature):
    def patches(self) -> Iterator[Patch]:
        reason = "no other rank exists"
        for package in (*LIGHTNING_PACKAGES, *_FABRIC_PACKAGES):
            launchers = f"{package}.strategies.launchers"
            yield replace(f"{launchers}.subprocess_script:subprocess", InertValue("subprocess"), reason)
            yield wrap(f"{launchers}.subprocess_script:_launch_process_observer", ignore, reason)
            launch = _launch_fabric if package in _FABRIC_PACKAGES else _launch_trainer
            yield wrap(f"{launchers}.multiprocessing:_MultiProcessingLauncher.launch", launch, reason)
        for package in _FABRIC_PACKAGES:
            yield wrap(
                f"{package}.utilities.device_parser:_sanitize_gpu_ids",
                self._grant_gpus,
                "only rank 0 needs a GPU",
            )
        yield wrap("accelerate.launchers:notebook_launcher", self._launch_notebook, reason)

    def _grant_gpus(self, original: Callable[..., Any], gpus: list[int], *args: Any, **kwargs: Any) -> Any:
        device = self.run.trace.device
        if device == "cpu" or not kwargs.get("include_cuda", True):
            return original(gpus, *args, **kwargs)
        if device == "simulated" or gpus[0] < torch.cuda.device_count():
            return gpus
        self.run.assume(f"rank 0 runs on GPU 0, since this trace sees no GPU {gpus[0]}")
        return list(range(len(gpus)))

    def _launch_notebook(
        self,
        original: Callable[..., Any],
        function: Callable[..., Any],
        args: Any = (),
        num_processes: int | None = None,
        mixed_precision: str = "no",
        *more: Any,
        **kwargs: Any,
    ) -> None:
        if (num_processes or 1) > 1:
            pretend_launched(self.run, num_processes)
            os.environ["ACCELERATE_MIXED_PRECISION"] = mixed_precision
            function(*args)
        else:
            original(function, args, num_processes, mixed_precision, *more, **kwargs)


def _launch_fabric(_original: Any, _launcher: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


def _launch_trainer(
    _original: Any, _launcher: Any, function: Any, /, *args: Any, trainer: Any = None, **kwargs: Any
) -> Any:
    return function(*args, **kwargs)
