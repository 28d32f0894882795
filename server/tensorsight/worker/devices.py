"""Chooses the device of a trace, and sets the process up for it."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from tensorsight.core.endings import NoGpu
from tensorsight.core.trace import TraceRequest
from tensorsight.worker import simulation, warmup
from tensorsight.worker.usercode import UserCode

_NAMED_GPU = re.compile(r"""["']cuda:(\d)["']|["']cuda["'], *(\d)\)|\.cuda\((\d)\)""")


class Device(NamedTuple):
    """`problem` says why the one that was asked for cannot be had."""

    kind: str
    name_for: Callable[[torch.Tensor], str | None] = lambda tensor: str(tensor.device)
    modes: tuple[Any, ...] = ()
    problem: NoGpu | None = None
    gpus: str = ""


def prepare(request: TraceRequest, code: UserCode) -> Device:
    """Must run before anything touches CUDA."""
    warmup.allow_cuda()
    if request.device in ("auto", "cuda"):
        # Each launch is waited for, so that an error is raised at its own line.
        os.environ["CUDA_LAUNCH_BLOCKING"] = "1"
        if request.gpu:
            os.environ["CUDA_VISIBLE_DEVICES"] = request.gpu
        if torch.cuda.is_available():
            _cap_memory(request.gpu_memory_limit)
            return Device(
                "cuda", gpus=", ".join(map(torch.cuda.get_device_name, range(torch.cuda.device_count())))
            )
        if request.device == "cuda":
            return Device("cuda", problem=NoGpu(request.gpu))
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    if request.device == "cpu":
        return Device("cpu")
    mode, _ = simulation.install(lambda: _gpus_named(code))
    return Device("simulated", simulation.device_name, (mode,))


def _cap_memory(megabytes: float) -> None:
    for index in range(torch.cuda.device_count() if megabytes else 0):
        share = megabytes * 2**20 / torch.cuda.get_device_properties(index).total_memory
        torch.cuda.set_per_process_memory_fraction(min(share, 1.0), index)


def _gpus_named(code: UserCode) -> int:
    """One, unless the code names more. With several, trainers would start a process for each."""
    named = (
        "".join(groups) for source in code.sources.values() for groups in _NAMED_GPU.findall(source.text)
    )
    return 1 + max(map(int, named), default=0)
