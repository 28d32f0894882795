"""The process of one trace: builds the run, runs the target, and hands in the Trace."""

from __future__ import annotations

import json
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NoReturn

from tensorsight.core import codec
from tensorsight.core.endings import Cancelled
from tensorsight.core.trace import Trace, TraceRequest
from tensorsight.worker import profiles
from tensorsight.worker.base import log
from tensorsight.worker.base.errors import Diagnosis, EndsTrace, internal_error
from tensorsight.worker.base.features import Run
from tensorsight.worker.diagnosis import diagnose_call
from tensorsight.worker.process import warmup
from tensorsight.worker.process.pipes import read_lines
from tensorsight.worker.targets.running import run_target


def serve(control: int) -> NoReturn:
    """Wait for one job, do it, and exit without running the program's exit handlers."""
    crash_file = sys.stderr.fileno()
    try:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        orders = read_lines(control)
        if line := next(orders, None):
            job = json.loads(line)
            scratch = Path(job["scratch"])
            # Now, since the program or the guard may leave no way to open it.
            crash_file = os.open(scratch / "crash", os.O_WRONLY | os.O_CREAT)
            _Job(codec.decode(TraceRequest, job["request"]), scratch, crash_file).do(orders)
    except BaseException as error:
        _note_crash(crash_file, error)
    finally:
        os._exit(1)


class _Job:
    def __init__(self, request: TraceRequest, scratch: Path, crash_file: int) -> None:
        if request.debug:
            log.write_to(scratch / "log")
        self._run = Run(request, scratch, self._finish)
        self._pid, self._crash_file = os.getpid(), crash_file
        self._known_modules = set(sys.modules)
        self._finishing = threading.Lock()

    def do(self, orders: Iterator[bytes]) -> NoReturn:
        run = self._run
        try:
            run.install(profiles.TRACE)
            threading.Thread(target=self._obey, args=(orders, threading.get_ident()), daemon=True).start()
            diagnosis = diagnose_call(partial(run_target, run), run)
        except EndsTrace as error:
            diagnosis = Diagnosis(error.ending)
        except BaseException as error:
            diagnosis = Diagnosis(internal_error(error))
        self._finish(diagnosis)

    def _obey(self, orders: Iterator[bytes], main_thread: int) -> None:
        """On a thread of its own, so that it can answer while a long op runs."""
        if next(orders, None):
            sys.setswitchinterval(60)
            self._finish(Diagnosis(Cancelled(), self._run.code.stack(sys._current_frames().get(main_thread))))
        if hasattr(os, "killpg"):  # the parent is gone
            os.killpg(0, signal.SIGKILL)
        os._exit(1)

    def _finish(self, diagnosis: Diagnosis) -> NoReturn:
        # A process that the program forked may run off the end of the script too.
        if os.getpid() == self._pid:
            self._finishing.acquire()
            try:
                self._hand_in(self._run.result(diagnosis))
            except BaseException as error:
                _note_crash(self._crash_file, error)
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
        os._exit(0)

    def _hand_in(self, trace: Trace) -> None:
        scratch = self._run.scratch
        with log.timed("encoded", f"{len(trace.evidence.nodes)} nodes"):
            text = json.dumps(codec.encode(trace), separators=(",", ":"))
        with suppress(Exception):  # they only speed up the next trace
            warmup.leave_notes(scratch, self._known_modules)
        (scratch / "unfinished").write_text(text)
        os.replace(scratch / "unfinished", scratch / "trace")


def _note_crash(file: int, error: BaseException) -> None:
    """For when no trace can be handed in. The server then keeps the facts in the journal."""
    os.write(file, json.dumps(codec.encode(internal_error(error))).encode())
