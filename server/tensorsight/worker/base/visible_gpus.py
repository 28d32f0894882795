"""The variables by which a process chooses its GPUs. The driver reads them once, as it starts."""

from __future__ import annotations

import os
import re
from itertools import takewhile

import torch

# ROCm reads both, and the first wins.
VARIABLES = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")[0 if torch.version.hip else 1 :]
# On Windows, an empty value would unset the variable.
NO_GPUS = "-1"
_GPU = re.compile(r"\s*(\d|GPU-|MIG-)")


def count_listed(value: str) -> int:
    """The list ends at the first entry that names no GPU."""
    return len(list(takewhile(_GPU.match, value.split(","))))


def chosen_gpus() -> dict[str, str]:
    return {name: os.environ[name] for name in VARIABLES if name in os.environ}
