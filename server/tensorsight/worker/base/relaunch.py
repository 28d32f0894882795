"""How a Python that a traced program starts joins the trace. Neither this nor what it imports needs torch."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence

from tensorsight.core.commands import is_python, python_call
from tensorsight.worker.base import WORKER_FOLDER

BOOT = os.path.join(WORKER_FOLDER, "process", "boot.py")
JOIN = "--join"
# It only removes the semaphores and shared memory that its parent leaves.
RESOURCE_TRACKER = "from multiprocessing.resource_tracker import main"


def joining(command: Sequence[str], scratch: str) -> list[str] | None:
    """A command line of Python's, changed to run under the trace. None if it names no program."""
    call = python_call(command[1:])
    if call is None:
        return None
    if call.target == BOOT or call.target.startswith(RESOURCE_TRACKER):
        return list(command)
    return [command[0], *call.flags, BOOT, JOIN, scratch, call.kind, call.target, *call.arguments]


def is_this_python(program: str) -> bool:
    """A bare `python` counts as the project's. Another environment may link to the same file, and is not."""
    folder = os.path.dirname(program)
    if not is_python(program):
        return program == sys.executable
    return not folder or os.path.realpath(folder) == os.path.realpath(os.path.dirname(sys.executable))
