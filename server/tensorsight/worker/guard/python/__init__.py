"""The guard for where the kernel offers no sandbox.

Three layers: patches send writes to an overlay that the program reads back; an audit hook refuses
what gets past them; and Landlock, where the kernel has it, holds native code.
"""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator
from contextlib import ExitStack
from importlib.machinery import PathFinder

from tensorsight.core.endings import DataMissing, Inconclusive, Raised
from tensorsight.core.trace import Trace
from tensorsight.worker.base.errors import Diagnosis
from tensorsight.worker.base.features import Feature, Run
from tensorsight.worker.base.patches import Patch, replace, set_variable
from tensorsight.worker.guard.common import audit, common_patches
from tensorsight.worker.guard.network import NetworkPolicy
from tensorsight.worker.guard.python import patches, writes
from tensorsight.worker.guard.python.imports import WrittenModules
from tensorsight.worker.guard.python.overlay import Overlay
from tensorsight.worker.guard.python.processes import ProcessPolicy
from tensorsight.worker.guard.python.view import View, is_within
from tensorsight.worker.guard.refusals import Refusals

_FOLDER_VARIABLES = {
    "TMPDIR": "tmp",
    "TEMP": "tmp",
    "TMP": "tmp",
    "SQLITE_TMPDIR": "tmp",
    "CUDA_CACHE_PATH": "cache",
    "NUMBA_CACHE_DIR": "cache",
    "PYTORCH_KERNEL_CACHE_PATH": "cache",
    "TORCHINDUCTOR_CACHE_DIR": "cache",
    "TRITON_CACHE_DIR": "cache",
}


class PythonGuard(Feature):
    """Leaves only the run's scratch folder and devices writable."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._scratch = scratch = run.shared.resolve(strict=True)
        for folder in {"overlay", *_FOLDER_VARIABLES.values()}:
            (scratch / folder).mkdir(exist_ok=True)
        self.refusals = Refusals()
        self._view = View(str(scratch), str(scratch / "overlay"))
        self._network = NetworkPolicy(self.refusals, run.request.allow_network, self._is_in_scratch)
        self._processes = ProcessPolicy(run, self._view, self.refusals)

    @staticmethod
    def applies(run: Run) -> bool:
        return run.request.guard != "kernel"

    def patches(self) -> Iterator[Patch]:
        reason = "native code writes to this folder, so the overlay cannot stand in for it"
        for name, folder in _FOLDER_VARIABLES.items():
            yield set_variable(name, str(self._scratch / folder), reason)
        yield replace("tempfile:tempdir", str(self._scratch / "tmp"), reason)
        yield from common_patches()
        yield from patches.of_files(Overlay(self._view, self.refusals))
        yield from self._network.patches()
        yield from self._processes.patches()

    def start(self, on_removal: ExitStack) -> None:
        finder = WrittenModules(self._view)
        finder.attach(before=PathFinder)
        on_removal.callback(finder.detach)
        audit(
            writes.checks(self._view, self.refusals) | self._network.checks() | self._processes.checks(),
            on_removal,
        )

    def reconsider(self, error: BaseException, diagnosis: Diagnosis) -> Diagnosis | None:
        """What a missing program or a native write leaves undone shows as an error outside torch."""
        ending = diagnosis.ending.cause if isinstance(diagnosis.ending, DataMissing) else diagnosis.ending
        if diagnosis.torch_failure or not isinstance(ending, Raised):
            return None
        if asked := [name for name, by_user in self._processes.absent.items() if by_user]:
            return Diagnosis(Inconclusive(ending, "absent program", asked[-1]), diagnosis.stack)
        if os.strerror(errno.EACCES) in str(error):
            return Diagnosis(Inconclusive(ending, "native code"), diagnosis.stack)
        return None

    def contribute(self, trace: Trace) -> None:
        trace.machine["guard"] = "python"
        trace.assumptions += [f"refused: {action}" for action in self.refusals.descriptions]
        if absent := ", ".join(f"`{name}`" for name in self._processes.absent):
            trace.assume(f"other programs are not started, and look absent: {absent}")

    def _is_in_scratch(self, path: str) -> bool:
        return is_within(self._view.find_real(path).path, self._view.scratch)
