"""Notes the config files that the program reads, and gives it their unsaved text."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from typing import Any

from tensorsight.core.files import MAX_CONFIG_BYTES, UnreadableSource, encoding_of, is_config, source_in
from tensorsight.core.trace import Trace
from tensorsight.worker.base.features import Feature, Run
from tensorsight.worker.base.patches import Patch, rebind, wrap

# A program reads its configs before its data, which may be a JSON file for each sample.
MOST_CONFIGS = 100


class ConfigFiles(Feature):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._buffers = {source.path: source for source in run.request.buffers}
        self._digests: dict[str, str] = {}
        # The file in the scratch folder that stands in for each one with other text in a buffer.
        self._copies: dict[str, str] = {}
        self._written: set[str] = set()

    def patches(self) -> Iterator[Patch]:
        yield wrap("builtins:open", self._open, "a config file may have unsaved text, or a fix to try")
        reason = "it has its own reference to `open`"
        yield rebind("io:", reason)
        yield rebind("pathlib:_NormalAccessor", reason, "python>=3.11")

    def contribute(self, trace: Trace) -> None:
        trace.configs = dict(self._digests)

    def _open(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        stream = original(*args, **kwargs)
        name = getattr(stream, "name", None)
        if not isinstance(name, str | bytes) or not is_config(os.fsdecode(name)):
            return stream
        path = self.run.code.name_of(os.path.abspath(os.fsdecode(name)))
        if stream.writable():
            self._written.add(path)
        elif path not in self._written and self.run.code.owns(path):
            if path not in self._digests and len(self._digests) < MOST_CONFIGS:
                self._note(path, original)
            if path in self._copies:
                # The stream keeps its name, by which loaders find the files that this one includes.
                with original(self._copies[path], "rb") as copy:
                    os.dup2(copy.fileno(), stream.fileno(), inheritable=False)
        return stream

    def _note(self, path: str, plain_open: Callable[..., Any]) -> None:
        try:
            if not os.path.isfile(path) or os.path.getsize(path) > MAX_CONFIG_BYTES:
                return
            with plain_open(path, "rb") as file:
                data = file.read()
            saved = source_in(path, data)
            source = self._buffers.get(path, saved)
            if source != saved:
                copy = str(self.run.scratch / f"config-{os.getpid()}-{len(self._digests)}")
                with plain_open(copy, "wb") as file:
                    file.write(source.text.encode(encoding_of(path, data)))
                self._copies[path] = copy
        except (UnreadableSource, UnicodeError, OSError):
            return
        self._digests[path] = source.digest
