"""Writes each new fact to disk at once, so that it outlives a process that crashes or is killed."""

from __future__ import annotations

import faulthandler
import json
import os
from contextlib import ExitStack

from tensorsight.core.evidence import Value
from tensorsight.worker.base.features import Feature
from tensorsight.worker.recording.recorder import Observer, Recorder


class Journal(Feature, Observer):
    """The warm parent counts the time limit from when the journal exists."""

    def start(self, on_removal: ExitStack) -> None:
        faulthandler.enable(self._open("fault", on_removal), all_threads=False)
        on_removal.callback(faulthandler.disable)
        self._journal = self._open("journal", on_removal)
        self._write({"device": self.run.trace.device})
        on_removal.enter_context(self.run.require(Recorder).observed_by(self))

    def saw_value(self, value: Value, tensor: object) -> None:
        self._write([value.span, value.facts, value.assigned, self.run.code.sources[value.span.path].digest])

    def _open(self, name: str, on_removal: ExitStack) -> int:
        descriptor = os.open(self.run.scratch / name, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        on_removal.callback(os.close, descriptor)
        return descriptor

    def _write(self, entry: object) -> None:
        os.write(self._journal, json.dumps(entry).encode() + b"\n")
