"""Refuses the writes that got past the patches, by their audit events."""

from __future__ import annotations

import os
from typing import Any

from tensorsight.worker.guard.common import WRITE_FLAGS, Checks
from tensorsight.worker.guard.python.calls import database_file
from tensorsight.worker.guard.python.view import View, is_within
from tensorsight.worker.guard.refusals import Refusals


def checks(view: View, refusals: Refusals) -> Checks:
    def write(path: Any, dir_fd: int | None = None, *, follow: bool = True) -> None:
        if isinstance(path, int) and os.name != "posix":
            return
        place = view.find_real(path, None if dir_fd == -1 else dir_fd, follow=follow)
        if not place.direct:
            reason = "the Python guard cannot redirect this way of writing. The kernel's sandbox on Linux can"
            raise refusals.refuse(f"changing {place.path}", reason)

    def entry(path: Any, dir_fd: int | None = None) -> None:
        write(path, dir_fd, follow=False)

    def two_entries(source: Any, target: Any, source_fd: int, target_fd: int) -> None:
        entry(source, source_fd)
        entry(target, target_fd)

    def metadata(path: Any, dir_fd: int | None = None) -> None:
        # These events do not say whether a link is followed. A link in scratch comes from a patch
        # that was told not to follow it, as when `shutil` copies one.
        write(path, dir_fd, follow=not (isinstance(path, str) and is_within(path, view.scratch)))

    def open_path(path: Any, _mode: object, flags: int) -> None:
        if flags & WRITE_FLAGS and not isinstance(path, int):
            write(path)

    def connect_database(database: Any) -> None:
        path = database_file(database)
        if path is not None and not os.fsdecode(database).endswith("?immutable=1"):
            write(path)

    return {
        "open": open_path,
        "os.mkdir": lambda path, _mode, dir_fd: entry(path, dir_fd),
        "os.remove": entry,
        "os.rmdir": entry,
        "os.rename": two_entries,
        "os.link": two_entries,
        "os.symlink": lambda _target, path, dir_fd: entry(path, dir_fd),
        "os.truncate": lambda path, _length: None if isinstance(path, int) else write(path),
        "os.chmod": lambda path, *rest: metadata(path, rest[-1]),
        "os.chown": lambda path, *rest: metadata(path, rest[-1]),
        "os.utime": lambda path, *rest: metadata(path, rest[-1]),
        "os.chflags": lambda path, *_: metadata(path),
        "os.setxattr": lambda path, *_: metadata(path),
        "os.removexattr": lambda path, *_: metadata(path),
        "sqlite3.connect": connect_database,
    }
