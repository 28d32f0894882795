"""The warm parent: it imports torch once, and watches over one child for each trace.

It runs no op and never touches CUDA, because a fork after either can hang the child. Messages are
lines of JSON on what were stdin and stdout.
"""

from __future__ import annotations

import json
import os
import queue
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from tensorsight.core.files import remove_tree
from tensorsight.core.trace import PROTOCOL
from tensorsight.worker import sandbox
from tensorsight.worker.base.scratch import (
    FOLLOWING_UP,
    STOP,
    SWEPT,
    has_unfinished_work,
    process_folders,
    processes_begun,
)
from tensorsight.worker.process import warmup
from tensorsight.worker.process.launcher import CAN_FORK, Child, Launcher
from tensorsight.worker.process.memory import bytes_used
from tensorsight.worker.process.pipes import read_lines, take_standard_streams

_POLL_SECONDS = 0.02
# How long a child gets to hand in what it has recorded, once told to stop.
_GRACE_SECONDS = 5
_START_SECONDS = 120
# A sweep looks at the clock only between batches.
_SWEEP_GRACE_SECONDS = 3
# A trace stops before its files leave less than this of the room that there was.
_SHARE_OF_DISK_LEFT = 0.1
_NO_FORK = sandbox.Support("it needs a worker that forks")


def main(arguments: list[str]) -> None:
    incoming, outgoing = take_standard_streams()
    if arguments == ["--spare"]:
        warmup.import_torch()
        from tensorsight.worker.process.child import serve

        serve(incoming)
    supervisor = _Supervisor(Path(arguments[0]), incoming, outgoing)
    # Ctrl-C in a terminal is for the server, which then closes the pipe.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        supervisor.run()
    except (BrokenPipeError, EOFError):
        pass
    finally:
        supervisor.close()
    os._exit(0)


class _Supervisor:
    def __init__(self, folder: Path, incoming: int, outgoing: int) -> None:
        self._folder = folder
        self._incoming, self._outgoing = incoming, outgoing
        self._inbox: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        self._launcher = Launcher(private=(incoming, outgoing))

    def run(self) -> None:
        self._sandbox = sandbox.support(self._folder) if CAN_FORK or sys.platform != "linux" else _NO_FORK
        threading.Thread(target=self._listen, args=(read_lines(self._incoming),), daemon=True).start()
        packages = warmup.state_of_packages()
        if problem := warmup.import_torch():
            self._send({"fatal": problem})
            return
        if not CAN_FORK:
            self._launcher.prepare()
        while True:
            message = self._next(None)
            if message.get("protocol", PROTOCOL) != PROTOCOL:
                self._send({"fatal": "the server and the worker are of different releases"})
                return
            if "request" in message and (packages != warmup.state_of_packages() or not self._folder.exists()):
                self._send({"outdated": True})
                return
            if "request" in message:
                self._trace(message)

    def close(self) -> None:
        self._launcher.close()
        remove_tree(self._folder)

    def _listen(self, lines: Iterator[bytes]) -> None:
        for line in lines:
            self._inbox.put(json.loads(line))
        self._inbox.put({"closed": True})

    def _next(self, timeout: float | None) -> dict[str, Any]:
        try:
            message = self._inbox.get(timeout=timeout)
        except queue.Empty:
            return {}
        if "closed" in message:
            raise EOFError
        return message

    def _send(self, message: dict[str, Any], payload: bytes = b"") -> None:
        data = memoryview(json.dumps(message).encode() + b"\n" + payload)
        while data:
            data = data[os.write(self._outgoing, data) :]

    def _trace(self, message: dict[str, Any]) -> None:
        scratch = Path(tempfile.mkdtemp(dir=self._folder))
        began = time.monotonic()
        job = {"request": message["request"], "scratch": str(scratch), "sandbox": self._sandbox}
        child = self._launcher.start(
            job, in_sandbox=message["guard"] != "python" and not self._sandbox.problem
        )
        try:
            self._send({"started": child.pid})
            child.when_done(lambda: self._inbox.put({}))
            limits = message["timeout"], message["memory_limit"] * 2**20
            stopped, seconds = self._watch(child, scratch, *limits), time.monotonic() - began
            if not stopped and not child.is_done:
                self._watch_follow_ups(child, scratch, *limits, message["sweep_time"], seconds)
            child.kill()
            if not child.is_done:
                child.wait()
            if swept := _read(scratch / SWEPT):
                self._send({"swept": swept.decode()})
            self._answer(scratch, {"stopped": stopped, "status": child.status, "seconds": seconds})
        finally:
            child.close()
        warmup.learn_from(scratch)
        remove_tree(scratch)
        self._launcher.prepare()

    def _answer(self, scratch: Path, ending: dict[str, Any]) -> bytes:
        payload, others = (
            _read(scratch / "trace"),
            [_account(item, "trace") for item in process_folders(scratch)],
        )
        self._send(
            {"ended": {**ending, **_account(scratch, "log"), "others": others, "bytes": len(payload)}},
            payload,
        )
        return payload

    def _watch(self, child: Child, scratch: Path, timeout: float, memory_limit: float) -> str | None:
        """Wait for the child's trace, and say why it had to be stopped, if it had."""
        deadline = latest = time.monotonic() + timeout + _START_SECONDS
        stopped = None
        begun: int | None = 0
        least_room = _free_bytes(scratch) * _SHARE_OF_DISK_LEFT
        while not child.is_done:
            if "cancel" in self._next(_POLL_SECONDS):
                return "cancelled"
            if child.is_done or (scratch / FOLLOWING_UP).exists():
                break
            # Importing torch, in a spare or below a launcher, is not the program's time.
            if begun is not None and not stopped and (now := processes_begun(scratch)) != begun:
                if now is not None or not begun:
                    deadline = min(latest, time.monotonic() + timeout)
                begun = now
            memory = bytes_used(child.pid, memory_limit) + sandbox.bytes_in_memory(child.pid, scratch)
            limits = {"time": time.monotonic() > deadline, "memory": memory > memory_limit}
            limits["disk"] = _free_bytes(scratch) < least_room
            if stopped and (limits["time"] or memory > 1.25 * memory_limit):
                break
            if not stopped and (stopped := next((name for name, is_hit in limits.items() if is_hit), None)):
                _stop_others(scratch)
                deadline = time.monotonic() + _GRACE_SECONDS
                child.ask_to_stop()
        return stopped

    def _watch_follow_ups(
        self,
        child: Child,
        scratch: Path,
        timeout: float,
        memory_limit: float,
        sweep_time: float,
        seconds: float,
    ) -> None:
        """The sweep comes last, and has a time limit of its own."""
        early = {"stopped": None, "status": None, "seconds": seconds, "goes_on": True}
        first = self._answer(scratch, early)
        deadline, told = time.monotonic() + timeout, b""
        least_room = _free_bytes(scratch) * _SHARE_OF_DISK_LEFT
        while not child.is_done and "cancel" not in self._next(_POLL_SECONDS):
            if (swept := _read(scratch / SWEPT)) != told:
                if not told:
                    deadline = time.monotonic() + sweep_time + _SWEEP_GRACE_SECONDS
                    if _read(scratch / "trace") != first:  # the news of earlier work need not wait for it
                        self._answer(scratch, early)
                self._send({"swept": (told := swept).decode()})
            memory = bytes_used(child.pid, memory_limit) + sandbox.bytes_in_memory(child.pid, scratch)
            if time.monotonic() > deadline or memory > memory_limit or _free_bytes(scratch) < least_room:
                break


def _stop_others(scratch: Path) -> None:
    """They go first, since they end with the first process."""
    deadline = time.monotonic() + _GRACE_SECONDS / 2
    with suppress(OSError):
        (scratch / STOP).touch()
        while has_unfinished_work(scratch) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)


def _free_bytes(folder: Path) -> int:
    return shutil.disk_usage(folder).free if folder.exists() else 0


def _account(folder: Path, *more: str) -> dict[str, Any]:
    """What one process has left, and when."""
    files = {
        name: _read(folder / name).decode("utf-8", "replace") for name in ("journal", "fault", "crash", *more)
    }
    return {**files, "time": folder.stat().st_mtime if folder.exists() else 0}


def _read(path: Path) -> bytes:
    return path.read_bytes() if path.exists() else b""
