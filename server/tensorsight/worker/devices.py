"""Chooses the device of a trace."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import ExitStack

import torch

from tensorsight.core.endings import CannotStart
from tensorsight.worker.base import SAFE_CUDA_CHECK
from tensorsight.worker.base.errors import CannotTrace
from tensorsight.worker.base.features import Feature
from tensorsight.worker.base.patches import REMOVED, Patch, set_variable


class DeviceChoice(Feature):
    """It must come before anything touches CUDA."""

    def patches(self) -> Iterator[Patch]:
        yield set_variable(SAFE_CUDA_CHECK, REMOVED, "only the CUDA runtime knows whether the driver fits")
        if self._may_use_gpu:
            yield set_variable("CUDA_LAUNCH_BLOCKING", "1", "an error is raised at its own line")
            if gpu := self.run.request.gpu:
                yield set_variable("CUDA_VISIBLE_DEVICES", gpu, "the `gpu` setting")

    def start(self, on_removal: ExitStack) -> None:
        request, trace = self.run.request, self.run.trace
        trace.machine |= {"python": sys.version.split()[0], "torch": str(torch.__version__), "gpus": ""}
        if self._may_use_gpu and torch.cuda.is_available():
            trace.device, gpus = "cuda", range(torch.cuda.device_count())
            trace.machine["gpus"] = ", ".join(map(torch.cuda.get_device_name, gpus))
            for index in gpus if request.gpu_memory_limit else ():
                share = (
                    request.gpu_memory_limit * 2**20 / torch.cuda.get_device_properties(index).total_memory
                )
                torch.cuda.set_per_process_memory_fraction(min(share, 1.0), index)
        elif request.device == "cuda":
            trace.device = "cuda"
            raise CannotTrace(
                CannotStart("no gpu", "cuda", request.gpu and f" with `gpu` set to {request.gpu}")
            )
        else:
            trace.device = "cpu" if request.device == "cpu" else "simulated"
            self.patcher.apply([set_variable("CUDA_VISIBLE_DEVICES", "", "this trace uses no real GPU")])

    @property
    def _may_use_gpu(self) -> bool:
        return self.run.request.device in ("auto", "cuda")
