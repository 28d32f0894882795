"""Long-lived processes that stand in for one cold command for each program."""

from __future__ import annotations

import json
import os
import queue
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tests.corpus.score import TIMEOUT_S, ToolError

ROOT = Path(__file__).resolve().parents[3]


class Pool:
    """Starts `module` once for each thread that is asking, and again if it has died."""

    def __init__(self, module: str, *arguments: str) -> None:
        self._command = [sys.executable, "-m", module, *arguments]
        self._idle: queue.SimpleQueue[subprocess.Popen[str]] = queue.SimpleQueue()

    def output(self, folder: Path) -> str:
        try:
            process = self._idle.get_nowait()
        except queue.Empty:
            # A report can depend on the order of a set.
            environment, pipe = {**os.environ, "PYTHONHASHSEED": "0"}, subprocess.PIPE
            process = subprocess.Popen(
                self._command, cwd=ROOT, env=environment, stdin=pipe, stdout=pipe, encoding="utf-8"
            )
        with suppress(BrokenPipeError):
            print(folder, file=process.stdin, flush=True)
        if not (answer := process.stdout.readline()):
            process.communicate()
            raise ToolError(f"{self._command[2]} ended with status {process.returncode}")
        self._idle.put(process)
        return json.loads(answer)

    def close(self) -> None:
        while not self._idle.empty():
            self._idle.get().communicate()


def serve(run_here: Callable[[], str]) -> None:
    """The other end: answers each folder with what `run_here` gives in it."""
    folders, answers = os.fdopen(os.dup(0), encoding="utf-8"), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    for folder in folders:
        os.chdir(folder.rstrip("\n"))
        signal.alarm(TIMEOUT_S)
        output = run_here()
        signal.alarm(0)
        os.chdir(ROOT)
        print(json.dumps(output), file=answers, flush=True)
