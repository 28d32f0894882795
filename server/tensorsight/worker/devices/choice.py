"""Chooses the device of a trace, and hides the others."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import torch

from tensorsight.core.endings import CannotStart
from tensorsight.worker.base import SAFE_CUDA_CHECK
from tensorsight.worker.base.errors import CannotTrace
from tensorsight.worker.base.features import Feature
from tensorsight.worker.base.patches import REMOVED, Patch, answering, replace, set_variable, wrap
from tensorsight.worker.base.visible_gpus import NO_GPUS, VARIABLES, count_listed


class DeviceChoice(Feature):
    """It must come before anything touches CUDA, and leaves it to the program to start CUDA."""

    def patches(self) -> Iterator[Patch]:
        request, reason = self.run.request, "libraries would take it over the trace's device"
        for module in ("backends.mps", "mps", "xpu"):
            absent = "torch<2.5" if module == "mps" else ""
            yield replace(f"torch.{module}:is_available", answering(False), reason, absent)
        if request.name or request.call:
            reason = "a call's backward is tried in eval mode too, which cuDNN's recurrent layers refuse"
            yield replace("torch.backends.cudnn:enabled", False, reason)
        if self._may_use_gpu:
            yield set_variable(SAFE_CUDA_CHECK, "1", "the program may yet choose its GPUs")
            yield set_variable("CUDA_LAUNCH_BLOCKING", "1", "an error is raised at its own line")
            if request.gpu:
                yield from (set_variable(name, request.gpu, "the `gpu` setting") for name in VARIABLES)

    def start(self, on_removal: ExitStack) -> None:
        request, trace = self.run.request, self.run.trace
        trace.machine |= {"python": sys.version.split()[0], "torch": str(torch.__version__), "gpus": ""}
        if self._may_use_gpu and torch.cuda.is_available():
            trace.device = "cuda"
            if request.gpu:
                reason = "the `gpu` setting outranks the program's choice"
                self.patcher.apply([wrap("os:_Environ.__setitem__", self._keep_setting, reason)])
        elif request.device == "cuda":
            trace.device = "cuda"
            raise CannotTrace(
                CannotStart("no gpu", "cuda", request.gpu and f" with `gpu` set to {request.gpu}")
            )
        else:
            trace.device = "cpu" if request.device == "cpu" else "simulated"
            self._hide_gpus(on_removal)
        if request.gpu_problem:
            trace.machine["gpu problem"] = request.gpu_problem
            self.run.assume(f"CUDA is simulated, since the GPU cannot be used: {request.gpu_problem}")

    @property
    def _may_use_gpu(self) -> bool:
        return self.run.request.device in ("auto", "cuda")

    def _keep_setting(self, original: Callable[..., None], environ: Any, name: str, value: Any) -> None:
        """A program may still do without GPUs."""
        chooses = name in VARIABLES and isinstance(value, str) and count_listed(value)
        original(environ, name, self.run.request.gpu if chooses else value)

    def _hide_gpus(self, on_removal: ExitStack) -> None:
        """From native code only, so that `os.environ` holds what the user and the program put there."""
        for name in VARIABLES:
            on_removal.callback(_restore, os.putenv, os.unsetenv, name)
            os.putenv(name, NO_GPUS)
        reason = "this trace uses no real GPU"
        self.patcher.apply(
            [
                wrap("os:putenv unsetenv", _unless_about_gpus, reason),
                replace("torch.cuda:device_count", answering(0), reason),
                set_variable(SAFE_CUDA_CHECK, REMOVED, "the program did not set it"),
            ]
        )


def _unless_about_gpus(original: Callable[..., None], name: Any, /, *value: Any) -> None:
    if os.fsdecode(name) not in VARIABLES:
        original(name, *value)


def _restore(putenv: Callable[[str, str], None], unsetenv: Callable[[str], None], name: str) -> None:
    putenv(name, os.environ[name]) if name in os.environ else unsetenv(name)
