"""The process of one trace: sets up the recording, runs the target, and hands in the Trace."""

from __future__ import annotations

import faulthandler
import json
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from dataclasses import fields
from pathlib import Path
from typing import Any, NoReturn

import torch

from tensorsight.core import codec, endings
from tensorsight.core.evidence import Evidence
from tensorsight.core.trace import Trace, TraceRequest
from tensorsight.worker import compat, devices, distributed, guard, hollow, patches, probes, runtime, warmup
from tensorsight.worker.diagnosis.doubts import reconsider
from tensorsight.worker.diagnosis.endings import Diagnosis, explain
from tensorsight.worker.guard import landlock
from tensorsight.worker.processes import read_lines
from tensorsight.worker.recorder import Recorder
from tensorsight.worker.standins import StandIns
from tensorsight.worker.targets import run_target
from tensorsight.worker.usercode import UserCode
from tensorsight.worker.watchers.backward import BackwardWatcher
from tensorsight.worker.watchers.functions import FunctionWatcher
from tensorsight.worker.watchers.layers import LayerWatcher
from tensorsight.worker.watchers.loaders import LoaderWatcher
from tensorsight.worker.watchers.loops import LoopWatcher
from tensorsight.worker.watchers.optimizers import OptimizerWatcher


def serve(control: int) -> NoReturn:
    """Wait for one job, do it, and exit without running the program's exit handlers."""
    try:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        orders = read_lines(control)
        if line := next(orders, None):
            job = json.loads(line)
            _Run(codec.decode(TraceRequest, job["request"]), Path(job["scratch"])).run(orders)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(70)


class _Run:
    def __init__(self, request: TraceRequest, scratch: Path) -> None:
        self._request = request
        self._scratch = scratch
        self._pid = os.getpid()
        self._known_modules = set(sys.modules)
        self._finishing = threading.Lock()
        code = UserCode(request)
        self._device = devices.prepare(request, code)
        self._trace = Trace(endings.Completed(), self._device.kind)
        self._recorder = Recorder(code, self._device.name_for)
        self._guard: guard.Guard | None = None
        self._doubts = hollow.Doubts() if request.hollow else None
        self._modes: list[Any] = [*filter(None, [self._doubts]), *self._device.modes, self._recorder]
        self._backward = BackwardWatcher(self._recorder, self._modes)

    def run(self, orders: Iterator[bytes]) -> NoReturn:
        request, recorder = self._request, self._recorder
        if self._device.problem:
            self._finish(Diagnosis(self._device.problem))
        faulthandler.enable(self._open("fault"), all_threads=False)
        journal = self._open("journal")
        os.write(journal, json.dumps({"device": self._trace.device}).encode() + b"\n")
        probes.install(recorder, journal)
        layers = LayerWatcher(recorder, self._backward)
        loops = LoopWatcher(recorder, request, self._trace)
        stand_ins = StandIns(request, recorder.code, self._trace, loops)
        watchers = (
            self._backward,
            layers,
            OptimizerWatcher(recorder, layers),
            LoaderWatcher(recorder),
            FunctionWatcher(recorder),
            loops,
            stand_ins,
        )
        patches.apply(
            [
                *runtime.prepare(recorder.code),
                *distributed.patches(recorder.code, self._trace.assume),
                *(patch for watcher in watchers for patch in watcher.patches()),
            ]
        )
        self._fit_in_memory()
        self._guard = guard.install(self._scratch, allow_network=request.allow_network)
        self._trace.machine = {
            "python": sys.version.split()[0],
            "torch": str(torch.__version__),
            "gpus": self._device.gpus,
            "landlock": landlock.reach(),
        }
        threading.Thread(target=self._obey, args=(orders, threading.get_ident()), daemon=True).start()
        try:
            with compat.modes_set_to(self._modes):
                run_target(request, recorder, self._trace)
        except BaseException as error:
            with compat.modes_set_to(self._modes), recorder.muting():
                ending = explain(error, recorder)
                ending = reconsider(ending, error, recorder, loops, stand_ins)
            if (
                self._doubts
                and ending.ending != endings.Completed()
                and self._doubts.cover(error, ending.failure)
            ):
                ending = ending._replace(
                    ending=endings.Inconclusive(ending.ending, "hollow tensors"), failure=None
                )
            self._finish(ending)
        self._finish(Diagnosis(endings.Completed()))

    def _fit_in_memory(self) -> None:
        def give_up() -> None:
            self._finish(Diagnosis(endings.ModelTooLarge(self._request.memory_limit), self._recorder.here()))

        if self._doubts:
            patches.apply(self._doubts.patches())
            hollow.install(self._doubts)
        elif self._device.kind != "cuda":  # a real GPU holds what the limit does not count
            hollow.watch_parameters(self._request.memory_limit, give_up)

    def _open(self, name: str) -> int:
        return os.open(self._scratch / name, os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def _obey(self, orders: Iterator[bytes], main_thread: int) -> None:
        """On a thread of its own, so that it can answer while a long op runs."""
        if next(orders, None):
            sys.setswitchinterval(60)
            self._finish(
                Diagnosis(
                    endings.Cancelled(), self._recorder.code.stack(sys._current_frames().get(main_thread))
                )
            )
        if hasattr(os, "killpg"):  # the parent is gone
            os.killpg(0, signal.SIGKILL)
        os._exit(1)

    def _snapshot(self) -> Evidence:
        live = self._recorder.evidence
        return Evidence(**{field.name: copy(getattr(live, field.name)) for field in fields(live)})

    def _finish(self, ending: Diagnosis) -> NoReturn:
        # A process that the program forked may run off the end of the script too.
        if os.getpid() == self._pid:
            self._finishing.acquire()
            self._hand_in(ending, self._snapshot())
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
        os._exit(0)

    def _hand_in(self, ending: Diagnosis, evidence: Evidence) -> None:
        trace, recorder = self._trace, self._recorder
        evidence.failures += filter(None, [ending.failure])
        evidence.overwrites += [*ending.overwrites, *self._backward.unconfirmed_overwrites()]
        trace.ending, trace.stopped_at = ending.ending, next(iter(ending.stack), None)
        trace.sources = {path: source.digest for path, source in recorder.code.sources.items()}
        trace.assumptions += [f"refused: {what}" for what in (self._guard.refusals if self._guard else ())]
        trace.progress, trace.evidence = recorder.time, evidence
        warmup.leave_notes(self._scratch, self._known_modules)
        (self._scratch / "unfinished").write_text(json.dumps(codec.encode(trace), separators=(",", ":")))
        os.replace(self._scratch / "unfinished", self._scratch / "trace")
