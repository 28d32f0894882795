"""The pipes between the server, the warm parent and its child."""

from __future__ import annotations

import os
from collections.abc import Iterator


def read_lines(descriptor: int) -> Iterator[bytes]:
    """Read without a buffered file, whose lock a fork could inherit while it is held."""
    pending: list[bytes] = []
    while chunk := os.read(descriptor, 2**16):
        *complete, rest = chunk.split(b"\n")
        for line in complete:
            yield b"".join([*pending, line])
            pending = []
        pending.append(rest)


def take_standard_streams() -> tuple[int, int]:
    """Keep the protocol for ourselves: a program reads nothing, and prints to stderr."""
    incoming, outgoing = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return incoming, outgoing
