"""Prints, as JSON, the machine, its versions, and the GPUs that torch can compute on."""

import importlib.metadata
import json
import os
import platform
import subprocess
from contextlib import suppress

PACKAGES = ("pytest", "numpy", "torchvision", "timm", "transformers", "lightning", "accelerate")


def output_of(*command):
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(command, capture_output=True, text=True, timeout=20, check=True).stdout.strip()
    return None


def describe():
    import torch

    versions = {"python": platform.python_version(), "torch": torch.__version__, "cuda": torch.version.cuda}
    for package in PACKAGES:
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    gpus = []
    for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
        assert torch.ones(3, device=index).sum().item() == 3
        gpu = torch.cuda.get_device_properties(index)
        gpus.append({"name": gpu.name, "capability": f"{gpu.major}.{gpu.minor}", "bytes": gpu.total_memory})
    return {
        "platform": platform.platform(),
        "cores": os.cpu_count(),
        "gpus": gpus,
        "driver": output_of("nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"),
        "versions": versions,
        "commit": output_of("git", "describe", "--always", "--dirty"),
    }


if __name__ == "__main__":
    print(json.dumps(describe()))
