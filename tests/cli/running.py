"""Runs the command line as a user does, and watches the processes that it starts."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
COMMAND = [sys.executable, "-m", "tensorsight"]
ENVIRONMENT = {**os.environ, "PYTHONPATH": str(ROOT / "server"), "CUDA_VISIBLE_DEVICES": ""}
PATIENCE_SECONDS = 120

STATIC_FAULT = "import torch\n\nweight = torch.zeros(3)\nweight.require_grad = True\n"
ENDLESS = "print('running', flush=True)\nwhile True:\n    pass\n"

needs_proc = pytest.mark.skipif(not Path("/proc/self/stat").exists(), reason="lists processes through /proc")


def tensorsight(*arguments, cwd):
    return subprocess.run(
        [*COMMAND, *arguments],
        cwd=cwd,
        env=ENVIRONMENT,
        capture_output=True,
        encoding="utf-8",
        timeout=PATIENCE_SECONDS,
    )


def copy_sample(name, folder):
    shutil.copytree(ROOT / "samples" / name, folder, dirs_exist_ok=True)


def line_of(path, text):
    (number,) = [n for n, line in enumerate(path.read_text().split("\n"), start=1) if text in line]
    return number


def _parents():
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            state, parent = stat.read_text().rpartition(")")[2].split()[:2]
        except (OSError, ValueError):
            continue
        if state != "Z":
            parents[int(stat.parent.name)] = int(parent)
    return parents


def children(process_id):
    return {child for child, parent in _parents().items() if parent == process_id}


def descendants(process_id):
    parents, found = _parents(), [process_id]
    for known in found:
        found += [child for child, parent in parents.items() if parent == known]
    return set(found[1:])


def survivors(process_ids):
    """Those that are still alive after being given time to end."""
    deadline = time.monotonic() + 30
    while (alive := process_ids & _parents().keys()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return alive
