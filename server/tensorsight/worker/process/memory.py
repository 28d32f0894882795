"""Measures the memory of a trace's processes, less the files that they have mapped."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

_RESIDENT = re.compile(r"^Rss(?:Anon|Shmem):\s+(\d+)", re.MULTILINE)
_PROPORTIONAL = re.compile(r"^Pss_(?:Anon|Shmem):\s+(\d+)", re.MULTILINE)


def bytes_used(process: int, limit: float) -> int:
    """Of a process and all below it. It may be too high while under `limit`, and is 0 on Windows."""
    if sys.platform == "linux":
        family = _family(process)
        resident = {member: _field(member, "status", _RESIDENT) for member in family}
        if (total := sum(resident.values())) <= limit:
            return total
        # Forks share most of their pages, which only this slower count knows.
        return sum(_field(member, "smaps_rollup", _PROPORTIONAL) or resident[member] for member in family)
    return _from_listing(process) if os.name == "posix" else 0


def _family(process: int) -> list[int]:
    family = [process]
    for member in family:
        with suppress(OSError):
            for thread in os.listdir(f"/proc/{member}/task"):
                family += map(int, Path(f"/proc/{member}/task/{thread}/children").read_text().split())
    return family


def _field(process: int, file: str, pattern: re.Pattern[str]) -> int:
    with suppress(OSError):
        return 1024 * sum(map(int, pattern.findall(Path(f"/proc/{process}/{file}").read_text("latin-1"))))
    return 0


def _from_listing(process: int) -> int:
    """`ps` counts mapped files too."""
    children, resident = defaultdict(list), {}
    with suppress(OSError, ValueError):
        listing = subprocess.run(["ps", "-Ao", "pid=,ppid=,rss="], capture_output=True).stdout
        for member, parent, kilobytes in (map(int, line.split()) for line in listing.splitlines()):
            children[parent].append(member)
            resident[member] = 1024 * kilobytes
    family = [process]
    for member in family:
        family += children[member]
    return sum(resident.get(member, 0) for member in family)
