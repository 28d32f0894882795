"""Landlock, by which a Linux process gives up rights for good, for its native code and children too."""

from __future__ import annotations

import ctypes
import os
import struct
import sys
from contextlib import ExitStack
from functools import cache

from tensorsight.worker.base.features import Feature, Run

# The numbers of the kernel's interface, the same on every architecture that torch runs on.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_NO_NEW_PRIVILEGES = 38
_WRITE_FILE = 1 << 1
_MAKE_AND_REMOVE = sum(1 << bit for bit in range(4, 13))
_MOVE_BETWEEN_FOLDERS = 1 << 13
_TRUNCATE = 1 << 14
_CONNECT_TCP = 1 << 1
_SIGNAL_OUTSIDERS = 1 << 1

# Version 1 forbids every move between folders, which the overlay needs.
_OLDEST_VERSION = 2
_TRUNCATE_VERSION, _NETWORK_VERSION, _SIGNAL_VERSION = 3, 4, 6


class Landlock(Feature):
    """The kernel never takes it back. It holds only the threads that start after it."""

    @staticmethod
    def applies(run: Run) -> bool:
        return run.request.guard != "kernel"

    def start(self, on_removal: ExitStack) -> None:
        scratch, allowed = str(self.run.shared), self.run.request.allow_network
        self.enforced = has_landlock() and _confine(scratch, allow_network=allowed)
        # What it holds here: nothing, the files, or the network too.
        reach = "network" if _version() >= _NETWORK_VERSION else "files"
        self.run.trace.machine["landlock"] = reach if self.enforced else ""


def has_landlock() -> bool:
    """Whether this system can hold native code and child processes to the guard's rules for files."""
    return _version() >= _OLDEST_VERSION


def _confine(scratch: str, *, allow_network: bool) -> bool:
    """Restrict this thread and all that it starts. Returns whether that worked."""
    if sys.platform != "linux":
        return False
    version = _version()
    files = _WRITE_FILE | _MAKE_AND_REMOVE | _MOVE_BETWEEN_FOLDERS
    files |= _TRUNCATE if version >= _TRUNCATE_VERSION else 0
    network = _CONNECT_TCP if version >= _NETWORK_VERSION and not allow_network else 0
    scopes = _SIGNAL_OUTSIDERS if version >= _SIGNAL_VERSION else 0
    # An older kernel accepts the longer structure as long as the fields that it lacks are zero.
    handled = struct.pack("=QQQ", files, network, scopes)
    ruleset = _call("syscall", _CREATE_RULESET, handled, len(handled), 0)
    if ruleset < 0:
        return False
    try:
        # CUDA opens /dev/nvidia* and /dev/shm, and names its threads through /proc/self.
        for folder in filter(os.path.isdir, (scratch, "/dev", "/proc/self")):
            descriptor = os.open(folder, os.O_PATH)
            rule = struct.pack("=Qi", files, descriptor)
            failed = _call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
            os.close(descriptor)
            if failed:
                return False
        _call("prctl", _NO_NEW_PRIVILEGES, 1, 0, 0, 0)
        return _call("syscall", _RESTRICT_SELF, ruleset, 0) == 0
    finally:
        os.close(ruleset)


@cache
def _version() -> int:
    return _call("syscall", _CREATE_RULESET, 0, 0, _ASK_VERSION) if sys.platform == "linux" else 0


def _call(function: str, *args: int | bytes) -> int:
    # Both functions are variadic, so an int must be widened by hand.
    widened = [ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in args]
    return int(getattr(ctypes.CDLL(None), function)(*widened))
