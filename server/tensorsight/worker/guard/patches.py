"""The guard's patches."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import partial
from types import BuiltinFunctionType
from typing import Any

from tensorsight.worker.base.patches import REMOVED, Patch, derive, rebind, replace, set_variable, wrap
from tensorsight.worker.guard import calls
from tensorsight.worker.guard.calls import Call, PathArgument
from tensorsight.worker.guard.network import NetworkPolicy
from tensorsight.worker.guard.overlay import Overlay
from tensorsight.worker.guard.processes import ProcessPolicy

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
# Position 1 follows `self`.
_NATIVE_FILE_FUNCTIONS: dict[str, Call] = {
    "torch._C:PyTorchFileWriter.__init__": PathArgument("overwrite", 1),
    "torch._C:PyTorchFileReader.__init__": PathArgument("read", 1),
    "torch._C:ScriptModule.save _save_for_mobile": PathArgument("overwrite", 1, "filename"),
    "torch._C:ScriptFunction.save": PathArgument("overwrite", 1, "filename"),
    "torch._C:import_ir_module": PathArgument("read", 1),
    "torch:from_file": calls.map_file,
    "torch:UntypedStorage.from_file": calls.map_file,
    "sqlite3:connect": calls.connect_database,
    "sqlite3.dbapi2:connect": calls.connect_database,
    "safetensors:serialize_file": PathArgument("overwrite", 1, "filename"),
    "safetensors:safe_open": PathArgument("read", 0, "filename"),
}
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
    for target, call in _NATIVE_FILE_FUNCTIONS.items():
        yield wrap(
            target, partial(call, overlay), "it opens files from native code, which no audit hook sees"
        )
    for target, absent in _EARLY_REFERENCES.items():
        yield rebind(target, "it took its own reference when it was imported", absent)
    yield replace(
        "_winapi:CopyFile2", REMOVED, "`shutil` then copies through `open`", "linux darwin python<3.12"
    )


def of_sockets(policy: NetworkPolicy) -> Iterator[Patch]:
    reason = "it would look a host name up before its audit event"
    yield wrap("socket:socket.connect connect_ex", partial(_after_check, policy.check_peer), reason)
    yield wrap("socket:socket.sendto", partial(_after_check, policy.check_datagram), reason)
    yield wrap("socket:socket.listen", partial(_after_check, policy.check_listen), "it has no audit event")


def of_processes(policy: ProcessPolicy) -> Iterator[Patch]:
    yield wrap("os:fork", policy.fork, "a trace may signal its own forks", "win32")
    yield wrap(
        "_posixsubprocess:fork_exec",
        lambda _original, command, *_: policy.refuse_command(command),
        "multiprocessing's `spawn` starts Python through it, with no audit event",
        "win32",
    )
    reason = "joblib (scikit-learn's `n_jobs`) then starts no Python"
    yield set_variable("JOBLIB_MULTIPROCESSING", "0", reason)
    yield replace("joblib._parallel_backends:mp", None, reason)


def _after_check(check: Call, original: Call, /, *args: Any) -> Any:
    check(*args)
    return original(*args)
