"""Gives a process users, processes, mounts and a network of its own."""

from __future__ import annotations

import os
import signal
import socket
import struct
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NoReturn

from tensorsight.worker.sandbox.system import call, mount

_MOUNTS, _IPC, _USERS, _PROCESSES, _NETWORK = (1 << bit for bit in (17, 27, 28, 29, 30))
_ON_PARENT_DEATH, _DUMPABLE, _DROP_FROM_BOUNDING_SET, _CHILD_SUBREAPER, _NO_NEW_PRIVILEGES = 1, 4, 24, 36, 38
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1
_SHARED_MEMORY, _DETACH = "/dev/shm", 2
_CAPABILITY_VERSION = 0x20080522
# Root keeps its say over files: CHOWN, DAC_OVERRIDE, DAC_READ_SEARCH, FOWNER and FSETID.
_OVER_FILES = 0b11111


@cache
def fork_inside() -> None:
    """Returns in a new process. This one waits for it, and then all that it has started is killed.

    It needs nothing of the request, so it can be done ahead. A second call does nothing.
    """
    user, group = os.geteuid(), os.getegid()
    call("unshare", _USERS | _MOUNTS | _PROCESSES | _IPC, doing="make a user namespace")
    for name, text in (
        ("setgroups", "deny"),
        ("uid_map", f"{user} {user} 1"),
        ("gid_map", f"{group} {group} 1"),
    ):
        Path("/proc/self", name).write_text(text)
    call("prctl", _ON_PARENT_DEATH, signal.SIGKILL)
    # At each fork, LLVM's OpenMP leaves a file here under its process's id, and in here those repeat.
    if has_shared_memory := os.path.isdir(_SHARED_MEMORY):
        mount("tmpfs", _SHARED_MEMORY, "tmpfs")
    # The program must not be the namespace's first process, on which signals act otherwise.
    reading, writing = os.pipe()
    if (first := os.fork()) == 0:
        _hold_namespace(ready=writing)
    os.close(writing)
    os.read(reading, 1)
    os.close(reading)
    if program := os.fork():
        _end_like(program, first)
    if has_shared_memory:
        call("umount2", _SHARED_MEMORY, _DETACH)
    os.setsid()


def leave_network() -> None:
    call("unshare", _NETWORK, doing="make a network namespace")
    with socket.socket() as handle:
        request = struct.pack("16sH22x", b"lo", _UP)
        call("ioctl", handle.fileno(), _SET_INTERFACE_FLAGS, request, doing="start the loopback")


def drop_capabilities() -> None:
    """A program that runs as root could otherwise undo the mounts."""
    kept = _OVER_FILES if os.geteuid() == 0 else 0
    with suppress(OSError):  # past the last one
        for capability in range(kept.bit_length(), 64):
            call("prctl", _DROP_FROM_BOUNDING_SET, capability)
    call("capset", struct.pack("=Ii", _CAPABILITY_VERSION, 0), struct.pack("=6I", kept, kept, 0, 0, 0, 0))
    call("prctl", _NO_NEW_PRIVILEGES, 1, 0, 0, 0)


def adopt_orphans() -> None:
    """Become the parent of what a command leaves running in the background."""
    if sys.platform == "linux":
        call("prctl", _CHILD_SUBREAPER, 1, 0, 0, 0)


def _hold_namespace(ready: int) -> NoReturn:
    call("prctl", _ON_PARENT_DEATH, signal.SIGKILL)
    os.close(ready)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # which reaps orphans
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    while True:
        signal.pause()


def _end_like(program: int, first: int) -> NoReturn:
    status = os.waitstatus_to_exitcode(os.waitpid(program, 0)[1])
    os.kill(first, signal.SIGKILL)
    os.waitpid(first, 0)
    if status < 0:
        call("prctl", _DUMPABLE, 0)  # it would leave a core file outside the sandbox
        with suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status & 0xFF)
