"""The files by which the processes of one trace, and the warm parent, talk."""

from __future__ import annotations

import os
import time
from pathlib import Path

JOB = "job"
# Once this exists, each process but the first hands in what it has.
STOP = "stop"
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
    journals = (folder / "journal" for folder in process_folders(scratch) if not (folder / "trace").exists())
    return any(journal.exists() and journal.read_bytes().count(b"\n") > 1 for journal in journals)
