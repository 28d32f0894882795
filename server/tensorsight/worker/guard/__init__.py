"""Keeps a traced program from changing the user's files or reaching the network.

Three layers: patches send writes to an overlay that the program reads back; an audit hook refuses
what gets past them; and Landlock, where the kernel has it, holds native code. It prevents accidents
and is no sandbox for hostile code.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from importlib.machinery import PathFinder

from tensorsight.core.trace import Trace
from tensorsight.worker.base.features import Feature, Run
from tensorsight.worker.base.patches import Patch, replace, set_variable
from tensorsight.worker.guard import audit, patches
from tensorsight.worker.guard.imports import WrittenModules
from tensorsight.worker.guard.landlock import Landlock, kernel_support
from tensorsight.worker.guard.network import NetworkPolicy
from tensorsight.worker.guard.overlay import Overlay
from tensorsight.worker.guard.processes import ProcessPolicy
from tensorsight.worker.guard.refusals import Refusals, Refused
from tensorsight.worker.guard.view import View

__all__ = ["Landlock", "PythonGuard", "Refused", "kernel_support"]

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
        self._scratch = scratch = run.scratch.resolve(strict=True)
        for folder in {"overlay", *_FOLDER_VARIABLES.values()}:
            (scratch / folder).mkdir(exist_ok=True)
        self.refusals = Refusals()
        self._view = View(str(scratch), str(scratch / "overlay"))
        self._network = NetworkPolicy(self._view, self.refusals, run.request.allow_network)
        self._processes = ProcessPolicy(self.refusals)

    def patches(self) -> Iterator[Patch]:
        reason = "native code writes to this folder, so the overlay cannot stand in for it"
        for name, folder in _FOLDER_VARIABLES.items():
            yield set_variable(name, str(self._scratch / folder), reason)
        yield replace("tempfile:tempdir", str(self._scratch / "tmp"), reason)
        yield replace("sys:dont_write_bytecode", True, "imports would write into the project")
        yield from patches.of_files(Overlay(self._view, self.refusals))
        yield from patches.of_sockets(self._network)
        yield from patches.of_processes(self._processes)

    def start(self, on_removal: ExitStack) -> None:
        finder = WrittenModules(self._view)
        finder.attach(before=PathFinder)
        on_removal.callback(finder.detach)
        on_removal.callback(audit.install(self._view, self.refusals, self._network, self._processes))

    def contribute(self, trace: Trace) -> None:
        trace.assumptions += [f"refused: {action}" for action in self.refusals.descriptions]
