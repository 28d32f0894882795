"""The guard's patches."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import partial
from types import BuiltinFunctionType

from tensorsight.worker.base.patches import REMOVED, Patch, derive, rebind, replace, wrap
from tensorsight.worker.guard.python import calls, native
from tensorsight.worker.guard.python.calls import Call, PathArgument
from tensorsight.worker.guard.python.overlay import Overlay

_READ, _READ_LINK = PathArgument("read"), PathArgument("read", follow=False)
# The target, its handler, and where it is absent.
_FILE_FUNCTIONS: list[tuple[str, Call, str]] = [
    ("builtins:open", calls.open_file, ""),
    ("_io:open_code", _READ, ""),
    ("os:open", calls.open_descriptor, ""),
    ("os:listdir", calls.list_names, ""),
    ("os:scandir", calls.scan_folder, ""),
    ("os:rmdir", calls.remove_folder, ""),
    ("os:link", calls.hard_link, ""),
    ("os:symlink", PathArgument("create", 1, "dst", follow=False), ""),
    ("os:truncate", PathArgument("change"), ""),
    ("os:fchmod", calls.change_descriptor("chmod"), "win32"),
    ("os:fchown", calls.change_descriptor("chown"), "win32"),
    ("os:stat access chdir", _READ, ""),
    ("os:statvfs pathconf", _READ, "win32"),
    ("os:getxattr listxattr", _READ, "win32 darwin"),
    ("os:lstat readlink", _READ_LINK, ""),
    ("os:getcwd getcwdb", calls.current_folder, ""),
    ("os:mkdir", PathArgument("create", follow=False), ""),
    ("os:mkfifo mknod", PathArgument("create", follow=False), "win32"),
    ("os:remove unlink", calls.remove_file, ""),
    ("os:rename replace", calls.move, ""),
    ("os:chmod utime", calls.change_metadata, ""),
    ("os:chown", calls.change_metadata, "win32"),
    ("os:chflags", calls.change_metadata, "win32 linux"),
    ("os:setxattr removexattr", calls.change_metadata, "win32 darwin"),
    ("os:lchown", PathArgument("change", follow=False), "win32"),
    ("os:lchmod lchflags", PathArgument("change", follow=False), "win32 linux"),
]
_PATH_TESTS = {"exists": _READ, "isdir": _READ, "isfile": _READ, "lexists": _READ_LINK, "islink": _READ_LINK}
_EARLY_REFERENCES = {
    "io:": "",
    "bz2:": "",
    "tarfile:": "",
    "tokenize:": "",
    "glob:_StringGlobber": "python<3.13",
    "pathlib:_NormalAccessor": "python>=3.11",
    "tempfile:_TemporaryFileCloser": "",
    "numpy.lib._datasource:_file_openers._file_openers": "",
}


def of_files(overlay: Overlay) -> Iterator[Patch]:
    reason = "the program reads and writes the overlay"
    yield from (
        wrap(target, partial(call, overlay), reason, absent) for target, call, absent in _FILE_FUNCTIONS
    )
    yield derive("io:FileIO", partial(calls.raw_file_class, overlay), reason)
    # They are written in C on Windows. Elsewhere they call `os.stat`.
    for name, test in _PATH_TESTS.items():
        if isinstance(getattr(os.path, name), BuiltinFunctionType):
            yield wrap(f"os:path.{name}", partial(test, overlay), reason)
    yield from native.patches(overlay)
    for target, absent in _EARLY_REFERENCES.items():
        yield rebind(target, "it took its own reference when it was imported", absent)
    yield replace(
        "_winapi:CopyFile2", REMOVED, "`shutil` then copies through `open`", "linux darwin python<3.12"
    )
