"""Examines the set-up for a folder, by tracing a small program of its own there."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from dataclasses import fields
from typing import Literal, NamedTuple

from tensorsight import __version__
from tensorsight.core.settings import Settings
from tensorsight.core.source import Source
from tensorsight.core.trace import Trace
from tensorsight.engine.engine import Engine
from tensorsight.engine.results import DEVICE_NAMES, GUARD_NAMES

Verdict = Literal["ok", "note", "problem"]
_PROGRAM = """import torch
device = "cuda" if torch.cuda.is_available() else "cpu"
torch.nn.Linear(2, 1).to(device)(torch.ones(2, device=device)).backward()
"""


class Result(NamedTuple):
    verdict: Verdict
    topic: str
    text: str


def examine(engine: Engine, folder: str, problems: list[str]) -> Iterator[Result]:
    """`problems` is where the engine's messages about the settings arrive."""
    # It exists only in memory.
    path = os.path.join(folder, "tensorsight_doctor.py")
    yield Result("ok", "server", f"Tensorsight {__version__} in {sys.executable}")
    settings, defaults = engine.settings_for(path), Settings()
    yield from (Result("problem", "settings", problem) for problem in problems)
    chosen = [
        f"{item.name.replace('_', '-')} = {value!r}"
        for item in fields(settings)
        if (value := getattr(settings, item.name)) != getattr(defaults, item.name)
    ]
    yield Result("ok", "settings", ", ".join(chosen) or "the defaults")
    engine.open(Source(path, _PROGRAM))
    report = engine.trace(path, verify=False)
    trace = report.trace
    if report.reason:
        yield Result("problem", "tracing", report.reason)
        yield Result(
            "note",
            "tracing",
            "`check` still works. --python, or the `python` setting, picks another interpreter",
        )
        return
    yield Result("ok", "interpreter", f"{engine.python_for(path)} (Python {trace.machine['python']})")
    yield from _of_machine(trace)


def _of_machine(trace: Trace) -> Iterator[Result]:
    machine = trace.machine
    yield Result("ok", "torch", machine["torch"])
    yield Result("ok", "device", ": ".join(filter(None, (DEVICE_NAMES[trace.device], machine["gpus"]))))
    if problem := machine.get("gpu problem"):
        yield Result("note", "device", f"the GPU cannot be used: {problem}")
    if machine["guard"] == "kernel":
        yield Result(
            "ok", "guard", f"{GUARD_NAMES['kernel']}, which holds native code and other programs too"
        )
        return
    why = (
        f"this system offers no kernel sandbox ({problem})"
        if (problem := machine["no sandbox"])
        else "it is set"
    )
    guard = f"{GUARD_NAMES['python']}, since {why}. It starts no other programs"
    if machine["landlock"] == "network":
        yield Result("ok", "guard", f"{guard}, and holds native code through Landlock")
    else:
        unheld = "connections" if machine["landlock"] else "writes and connections"
        yield Result("note", "guard", f"{guard}, and here does not hold the {unheld} of native code")
