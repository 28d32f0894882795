"""What a trace may do with processes: fork, start this Python under the same guard, and signal its own.

Other programs are not started even under Landlock, which leaves them free to change a file's mode, send
UDP or ask a daemon to act for them. They would not see the overlay either. They look absent.
"""

from __future__ import annotations

import errno
import inspect
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from tensorsight.core.commands import command_from
from tensorsight.worker.base.features import Run
from tensorsight.worker.base.patches import Patch, wrap
from tensorsight.worker.base.relaunch import BOOT, RESOURCE_TRACKER, is_this_python, joining
from tensorsight.worker.guard.common import Checks
from tensorsight.worker.guard.python.view import View
from tensorsight.worker.guard.refusals import Refusals, Refused

# As from a shell. A program that does not check the status goes on, with no output.
_NOT_FOUND = 127
_ABSENT = ("-I", "-S", "-c", f"raise SystemExit({_NOT_FOUND})  # absent from a trace")
_REASON = "the Python guard starts no other programs. The kernel's sandbox on Linux does"
_MOST_LISTED = 20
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


class _NotFound(Refused, FileNotFoundError, subprocess.CalledProcessError):
    """A program may be ready for either way in which another one can be missing."""

    def __init__(self, name: str, failure: subprocess.CalledProcessError) -> None:
        OSError.__init__(self, errno.ENOENT, os.strerror(errno.ENOENT), name)
        vars(self).update(vars(failure), action=f"running `{name}`", why=_REASON)


class ProcessPolicy:
    """`absent` names the programs that were not started, and says whether the user's own code asked."""

    def __init__(self, run: Run, view: View, refusals: Refusals) -> None:
        self.absent: dict[str, bool] = {}
        self._run, self._view, self._refusals = run, view, refusals
        self._family = {os.getpid()}

    def patches(self) -> Iterator[Patch]:
        yield wrap("os:fork", self._fork, "a trace may signal its own forks", "win32")
        reason = "this Python starts under the guard, and any other program looks absent"
        yield wrap("subprocess:Popen.__init__", self._open, reason)
        yield wrap("subprocess:run check_call", self._checked, reason)
        yield wrap("os:system", _through_subprocess, reason)
        yield wrap("shutil:which", _only_python, reason)
        reason = "multiprocessing starts Python with no audit event"
        yield wrap("_posixsubprocess:fork_exec", self._fork_exec, reason, "win32")
        yield wrap("multiprocessing.spawn:get_command_line", self._spawn_command, reason)

    def checks(self) -> Checks:
        def command_at(position: int) -> Callable[..., None]:
            return lambda *args: self._check_command(args[position])

        signals = dict.fromkeys(("os.kill", "os.killpg"), self._check_signal)
        return {**signals, **{event: command_at(at) for event, at in _COMMAND_EVENTS.items()}}

    def _fork(self, original: Callable[[], int]) -> int:
        pid = original()
        self._family.add(pid or os.getpid())
        return pid

    def _open(self, original: Callable[..., None], process: Any, /, *args: Any, **kwargs: Any) -> None:
        given = inspect.signature(original).bind(process, *args, **kwargs).arguments
        words = _words(given["args"], given.get("shell", False))
        command = self._contained([os.fsdecode(given.get("executable") or words[0]), *words[1:]])
        if command is None and len(self.absent) < _MOST_LISTED:
            name = _program_name(words)
            self.absent[name] = self.absent.get(name) or _is_asked_by_user(self._run)
        changed = {"args": command or [sys.executable, *_ABSENT], "shell": False, "executable": None}
        if given.get("cwd"):
            changed["cwd"] = self._view.location(self._view.find(given["cwd"]))
        original(**{**given, **changed})
        process.args = given["args"]
        self._family.add(process.pid)

    def _checked(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        try:
            return original(*args, **kwargs)
        except subprocess.CalledProcessError as failure:
            name = _program_name(_words(failure.cmd, kwargs.get("shell", False)))
            if failure.returncode != _NOT_FOUND or name not in self.absent:
                raise
            raise _NotFound(name, failure) from None

    def _contained(self, words: Sequence[str]) -> list[str] | None:
        if not is_this_python(words[0]):
            return None
        return joining([sys.executable, *words[1:]], self._view.scratch)

    def _spawn_command(self, original: Callable[..., list[str]], /, **options: Any) -> list[str]:
        command = original(**options)
        return self._contained(list(map(os.fsdecode, command))) or command

    def _fork_exec(self, original: Callable[..., int], command: Any, /, *args: Any) -> int:
        contained = self._contained(list(map(os.fsdecode, command))) or command
        self._check_command(contained)
        pid = original(contained, *args)
        self._family.add(pid)
        return pid

    def _check_command(self, command: Any) -> None:
        shown = (
            " ".join(map(os.fsdecode, command)) if isinstance(command, list | tuple) else os.fsdecode(command)
        )
        if not any(mark in shown for mark in (BOOT, RESOURCE_TRACKER, _ABSENT[-1])):
            raise self._refusals.refuse(f"running `{shown}`", _REASON)

    def _check_signal(self, pid: int, signal: int) -> None:
        """`pid` names a process or a group's leader, and 0 this process's group."""
        only_asks = signal == 0 and os.name == "posix"
        target = abs(pid) if pid or os.name != "posix" else os.getpgrp()
        if not only_asks and (pid == -1 or target not in self._family):
            raise self._refusals.refuse(f"signalling process {pid}", "it is not part of the trace")


def _words(command: Any, shell: bool) -> list[str]:
    words = [
        os.fsdecode(word)
        for word in ([command] if isinstance(command, str | bytes | os.PathLike) else command)
    ]
    if shell:
        with suppress(ValueError):
            return list(command_from(words[0])) or words
    return words


def _program_name(words: list[str]) -> str:
    """Of a line for the shell, its first."""
    return os.path.basename(words[2].split()[0] if words[:2] == ["sh", "-c"] and words[2:] else words[0])[:80]


def _is_asked_by_user(run: Run) -> bool:
    frame: Any = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in (
        "tensorsight",
        "subprocess",
        "os",
    ):
        frame = frame.f_back
    return run.code.called_directly(frame)


def _through_subprocess(_original: Any, command: Any) -> int:
    status = subprocess.call(command, shell=True)
    return status if os.name != "posix" else status << 8 if status >= 0 else -status


def _only_python(original: Callable[..., Any], cmd: Any, *args: Any, **kwargs: Any) -> Any:
    return original(cmd, *args, **kwargs) if is_this_python(os.fsdecode(cmd)) else None
