"""The debug log. It keeps clear of `logging`, which the program is free to reconfigure."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_descriptor: int | None = None
_began = 0.0


def write_to(path: Path) -> None:
    """Unbuffered, so that the log outlives a crash."""
    global _descriptor, _began
    _descriptor, _began = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), time.monotonic()


def note(verb: str, text: str) -> None:
    if _descriptor is not None:
        line = f"{(time.monotonic() - _began) * 1000:8.1f} ms  {verb:9} {text}\n"
        os.write(_descriptor, line.encode("utf-8", "backslashreplace"))


@contextmanager
def timed(verb: str, text: str) -> Iterator[None]:
    began = time.monotonic()
    try:
        yield
    finally:
        note(verb, f"{text} in {(time.monotonic() - began) * 1000:.1f} ms")
