"""What the warm parent loads once, so that no trace has to."""

from __future__ import annotations

import gc
import importlib
import json
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from tensorsight.core import codec
from tensorsight.core.trace import Trace, TraceRequest
from tensorsight.worker.base import NO_KERNEL_COMPILER, SAFE_CUDA_CHECK, instrument

OLDEST_TORCH = (2, 4)
# The parent has no guard and must stay safe to fork, so it imports only libraries known to be inert.
INERT_LIBRARIES = frozenset({"numpy", "pandas", "scipy", "sklearn", "PIL", "einops", "tqdm", "torchvision"})
_PACKAGE_FOLDERS = [folder for folder in sys.path if folder.endswith("-packages")]


def import_torch() -> str | None:
    """Import torch and the worker, or say why tracing cannot work here."""
    gc.disable()
    # A library may ask for a GPU as it is imported.
    os.environ[SAFE_CUDA_CHECK] = "1"
    os.environ[NO_KERNEL_COMPILER] = "1"
    try:
        import torch
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "torch":
            return f"{sys.executable} has no torch; install it there, or choose another interpreter"
        return f"torch fails to import in {sys.executable}: {type(error).__name__}: {error}"
    if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < OLDEST_TORCH:
        return f"tracing needs torch 2.4 or later, and {sys.executable} has {torch.__version__}"
    from tensorsight.worker.base import compat

    compat.preload()
    importlib.import_module("tensorsight.worker.process.child")
    importlib.import_module("tensorsight.worker.simulation.placement").checked_ops()
    codec.prepare(TraceRequest, writing=False)
    codec.prepare(Trace, writing=True)
    gc.freeze()
    gc.enable()
    return None


def state_of_packages() -> list[int | None]:
    """Installing or removing a package changes the time of its folder."""
    return [os.stat(folder).st_mtime_ns if os.path.isdir(folder) else None for folder in _PACKAGE_FOLDERS]


def leave_notes(scratch: Path, known_modules: set[str]) -> None:
    """In the child: tell the parent what the next trace of this project will need."""
    imported = [
        name
        for name in list(sys.modules)
        if name not in known_modules and _is_inert(name) and _is_installed(name)
    ]
    (scratch / "imports").write_text(json.dumps(imported))
    (scratch / "code").write_bytes(instrument.export_fresh())


def learn_from(scratch: Path) -> None:
    with suppress(OSError, ValueError, EOFError):
        instrument.adopt((scratch / "code").read_bytes())
        for name in filter(_is_inert, json.loads((scratch / "imports").read_text())):
            with suppress(Exception):
                importlib.import_module(name)
    gc.freeze()


def _is_inert(module: str) -> bool:
    return module.partition(".")[0] in INERT_LIBRARIES


def _is_installed(module: str) -> bool:
    """The project may be a checkout of that library, beside which the installed one must not be loaded."""
    return "-packages" in str(vars(sys.modules[module.partition(".")[0]]).get("__file__"))
