"""Leaves a process's Trace where the warm parent finds it.

The first process of a trace writes to the scratch folder, and each other one to a folder of its own in there.
"""

from __future__ import annotations

import json
import os
import sys
from contextlib import suppress
from pathlib import Path

from tensorsight.core import codec
from tensorsight.core.trace import Trace
from tensorsight.worker.base import log
from tensorsight.worker.base.errors import internal_error


def hand_in(trace: Trace, folder: Path) -> None:
    with log.timed("encoded", f"{len(trace.evidence.nodes)} nodes"):
        text = json.dumps(codec.encode(trace), separators=(",", ":"))
    (folder / "unfinished").write_text(text)
    os.replace(folder / "unfinished", folder / "trace")


def open_crash_file(folder: Path) -> int:
    """Before the program runs, since it or the guard may leave no way to open it."""
    return os.open(folder / "crash", os.O_WRONLY | os.O_CREAT)


def note_crash(file: int, error: BaseException) -> None:
    """For when no trace can be handed in. The server then keeps the facts in the journal."""
    os.write(file, json.dumps(codec.encode(internal_error(error))).encode())


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()
