"""What both guards do alike."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

from tensorsight.worker.base.patches import Patch, replace, set_variable
from tensorsight.worker.guard.refusals import Refusals

COPY_LIMIT = 1 << 30
"""The most bytes that one change may copy, so that moving a data set cannot fill the disk."""
WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND

Checks = dict[str, Callable[..., None]]


def common_patches() -> Iterator[Patch]:
    yield replace("sys:dont_write_bytecode", True, "it would be thrown away")
    reason = "joblib (scikit-learn's `n_jobs`) then runs its jobs here, where they are traced"
    yield set_variable("JOBLIB_MULTIPROCESSING", "0", reason)
    yield replace("joblib._parallel_backends:mp", None, reason)


def audit(checks: Checks, on_removal: ExitStack) -> None:
    """Call each check with the arguments of its audit event."""

    def hook(event: str, args: tuple[Any, ...]) -> None:
        # This runs for every `id()` and frame access, so other events must cost one look-up.
        if event in checks:
            checks[event](*args)

    sys.addaudithook(hook)
    on_removal.callback(checks.clear)  # Python never removes a hook


def check_copy(refusals: Refusals, path: str, size: int) -> None:
    if is_too_large_to_copy(size):
        reason = f"a trace changes only copies, and this is over {COPY_LIMIT >> 30} GiB"
        raise refusals.refuse(f"changing {path}", reason)


def is_too_large_to_copy(size: int) -> bool:
    return size > COPY_LIMIT
