"""The files by which the processes of one trace, and the warm parent, talk."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from pathlib import Path

JOB = "job"
# Once this exists, each process but the first hands in what it has.
STOP = "stop"
# Once this exists, the trace is whole, and may yet be replaced by one that says more.
FOLLOWING_UP = "following-up"
# What the sweep of the data has read and found so far.
SWEPT = "swept"
_PROCESSES = "processes"


def new_process_folder(scratch: Path) -> Path:
    folder = scratch / _PROCESSES / f"{time.time_ns()}-{os.getpid()}"
    folder.mkdir(parents=True)
    return folder


def process_folders(scratch: Path) -> list[Path]:
    """In the order in which they started."""
    return sorted(scratch.glob(f"{_PROCESSES}/*"))


def has_unfinished_work(scratch: Path) -> bool:
    """Whether another process has seen tensors in the user's code, and has handed in nothing."""
    return any(
        _has_seen_tensors(folder) and not (folder / "trace").exists() for folder in process_folders(scratch)
    )


def processes_begun(scratch: Path) -> int | None:
    """How many have imported torch, or None once one of them is at work."""
    folders = [folder for folder in (scratch, *process_folders(scratch)) if (folder / "journal").exists()]
    return None if any(map(_has_seen_tensors, folders)) else len(folders)


def _has_seen_tensors(folder: Path) -> bool:
    """The journal's first line only names the device."""
    with suppress(OSError), open(folder / "journal", "rb") as journal:
        return bool(journal.readline() and journal.read(1))
    return False
