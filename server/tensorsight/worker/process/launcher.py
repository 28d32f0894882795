"""Starts, measures and ends the child that runs one trace."""

from __future__ import annotations

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from tensorsight.worker.sandbox.namespaces import fork_inside

# macOS has fork, but its system libraries crash after one.
CAN_FORK = sys.platform == "linux" and not os.environ.get("TENSORSIGHT_NO_FORK")


class Child:
    """A process that leads its own group. It reads its job, and then the order to stop, from `control`.

    If that is a socket, it answers once its trace is handed in, since the system is slow to clear it away.
    """

    def __init__(self, pid: int, control: int | socket.socket, wait: Callable[[], int]) -> None:
        self.pid = pid
        self.status: int | None = None
        self.is_done = False
        self._socket = control if isinstance(control, socket.socket) else None
        self._control = control if isinstance(control, int) else control.fileno()
        self._callback: Callable[[], None] = lambda: None
        self._waiters = [threading.Thread(target=self._wait, args=(wait,), daemon=True)]
        if self._socket:
            self._waiters.append(threading.Thread(target=self._await_answer, daemon=True))
        for waiter in self._waiters:
            waiter.start()

    def tell(self, message: dict[str, Any]) -> None:
        with suppress(OSError), open(self._control, "wb", closefd=False) as pipe:
            pipe.write(json.dumps(message).encode() + b"\n")

    def ask_to_stop(self) -> None:
        self.tell({"stop": True})

    def when_done(self, callback: Callable[[], None]) -> None:
        self._callback = callback

    def kill(self) -> None:
        """End it and whatever it started."""
        if hasattr(os, "killpg"):
            with suppress(OSError):
                os.killpg(self.pid, signal.SIGKILL)
        if self.status is None:
            with suppress(OSError):
                os.kill(self.pid, getattr(signal, "SIGKILL", signal.SIGTERM))

    def wait(self) -> None:
        self._waiters[0].join()

    def close(self) -> None:
        self.kill()
        if self._socket:
            self._socket.shutdown(socket.SHUT_RDWR)
        for waiter in self._waiters:
            waiter.join()
        self._socket.close() if self._socket else os.close(self._control)
        if CAN_FORK:
            with suppress(OSError):  # LLVM's OpenMP makes this in each fork, and only a plain exit removes it
                os.unlink(f"/dev/shm/__KMP_REGISTERED_LIB_{self.pid}_{os.getuid()}")

    def _wait(self, wait: Callable[[], int]) -> None:
        self.status, self.is_done = wait(), True
        self._callback()

    def _await_answer(self) -> None:
        with suppress(OSError):
            if os.read(self._control, 1):
                self.is_done = True
                self._callback()


class Launcher:
    """Keeps a spare process for the next trace: a fork, or where that is unsafe, a new Python."""

    def __init__(self, private: tuple[int, ...]) -> None:
        self._private = private
        self._spare: Child | None = None
        self._in_sandbox = False

    def prepare(self) -> None:
        if self._spare and self._spare.status is not None:
            self.close()
        self._spare = self._spare or (self._fork() if CAN_FORK else _spawn())

    def start(self, job: dict[str, Any], in_sandbox: bool) -> Child:
        """The next spare is made for the same guard."""
        if in_sandbox != self._in_sandbox:
            self.close()
            self._in_sandbox = in_sandbox
        self.prepare()
        child, self._spare = self._spare, None
        assert child
        child.tell(job)
        return child

    def close(self) -> None:
        spare, self._spare = self._spare, None
        if spare:
            spare.close()

    def _fork(self) -> Child:
        from tensorsight.worker.process.child import serve

        ours, theirs = socket.socketpair()
        with warnings.catch_warnings():
            # The only other thread is blocked in a plain read, and holds no lock.
            warnings.simplefilter("ignore", DeprecationWarning)
            pid = os.fork()
        if pid == 0:
            os.setsid()
            ours.close()
            for descriptor in self._private:
                os.close(descriptor)
            if self._in_sandbox:
                with suppress(OSError):  # the child then meets the error itself, and reports it
                    fork_inside()
            serve(theirs.detach())
        theirs.close()
        return Child(pid, ours, lambda: os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def _spawn() -> Child:
    reading, writing = os.pipe()
    command = [sys.executable, str(Path(__file__).with_name("boot.py")), "--spare"]
    process = subprocess.Popen(command, stdin=reading, stdout=2, start_new_session=True)
    os.close(reading)
    return Child(process.pid, writing, process.wait)
