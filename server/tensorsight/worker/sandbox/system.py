"""The system calls that Python lacks."""

from __future__ import annotations

import ctypes
import os
import struct
from functools import cache

BIND, RECURSIVE, SLAVE = 1 << 12, 1 << 14, 1 << 19
_MOUNT_SETATTR = 442  # the same on every architecture that torch runs on
_AT_WORKING_FOLDER, _AT_RECURSIVE, _READ_ONLY = -100, 0x8000, 1


class Unsafe(Exception):
    """Real files are mounted and writable. It is no OSError, so that no fallback passes over it."""


def call(function: str, *args: int | str | bytes | None, doing: str = "") -> int:
    # Some of the functions are variadic, so an int must be widened by hand.
    given = [
        ctypes.c_long(arg) if isinstance(arg, int) else os.fsencode(arg) if isinstance(arg, str) else arg
        for arg in args
    ]
    result = int(_libc()[function](*given))
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"cannot {doing or function}: {os.strerror(code)}")
    return result


def mount(
    source: str, target: str, kind: str | None = None, flags: int = 0, options: str | None = None
) -> None:
    call("mount", source, target, kind, flags, options, doing=f"mount {source}")


def bind_read_only(source: str, target: str) -> None:
    """With all that is mounted under it."""
    mount(source, target, flags=BIND | RECURSIVE)
    change = struct.pack("=4Q", _READ_ONLY, 0, 0, 0)
    arguments = _AT_WORKING_FOLDER, target, _AT_RECURSIVE, change, len(change)
    try:
        call("syscall", _MOUNT_SETATTR, *arguments, doing=f"make {source} read-only")
    except OSError as error:
        raise Unsafe(error.strerror) from None


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)
