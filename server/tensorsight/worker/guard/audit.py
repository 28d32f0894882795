"""The audit hook: it applies the policies, and refuses writes that got past the patches."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any

from tensorsight.worker.guard.calls import WRITE_FLAGS, database_file
from tensorsight.worker.guard.network import NetworkPolicy
from tensorsight.worker.guard.processes import ProcessPolicy
from tensorsight.worker.guard.refusals import Refusals
from tensorsight.worker.guard.view import View, is_within

# For each event, the position of its command.
_COMMAND_EVENTS = {
    "subprocess.Popen": 1,
    "os.system": 0,
    "os.exec": 1,
    "os.posix_spawn": 1,
    "os.spawn": 2,
    "os.startfile": 0,
    "pty.spawn": 0,
    "_winapi.CreateProcess": 1,
}


def install(
    view: View, refusals: Refusals, network: NetworkPolicy, processes: ProcessPolicy
) -> Callable[[], None]:
    """Returns what switches the hook off, since Python never removes one."""

    def write(path: Any, dir_fd: int | None = None, *, follow: bool = True) -> None:
        if isinstance(path, int) and os.name != "posix":
            return
        place = view.find_real(path, None if dir_fd == -1 else dir_fd, follow=follow)
        if not place.direct:
            reason = "this way of writing cannot be sent to the trace's copy of the files"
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

    def command_at(position: int) -> Callable[..., None]:
        return lambda *args: processes.refuse_command(args[position])

    checks: dict[str, Callable[..., None]] = {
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
        "socket.bind": network.check_bind,
        "socket.connect": network.check_peer,
        "socket.sendmsg": network.check_peer,
        "socket.sendto": network.check_peer,
        "socket.getaddrinfo": network.check_address_of,
        "socket.gethostbyname": network.check_address_of,
        "socket.gethostbyaddr": network.check_lookup,
        "socket.getnameinfo": network.check_lookup,
        "os.kill": processes.check_signal,
        "os.killpg": processes.check_signal,
        **{event: command_at(position) for event, position in _COMMAND_EVENTS.items()},
    }

    def hook(event: str, args: tuple[Any, ...]) -> None:
        # This runs for every `id()` and frame access, so other events must cost one look-up.
        if event in checks:
            checks[event](*args)

    sys.addaudithook(hook)
    return checks.clear
