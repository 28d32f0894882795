"""The guard of a process that is inside the kernel's sandbox, which `worker/sandbox` builds.

The kernel does the holding. This words its refusals, and makes up for where overlayfs differs from a disk.
"""

from __future__ import annotations

import errno
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from typing import Any

from tensorsight.core.endings import BeyondSandbox
from tensorsight.core.trace import Trace
from tensorsight.worker.base.errors import Diagnosis, describe
from tensorsight.worker.base.features import Feature, Run
from tensorsight.worker.base.patches import Patch, set_variable, wrap
from tensorsight.worker.guard.common import WRITE_FLAGS, audit, check_copy, common_patches
from tensorsight.worker.guard.network import NetworkPolicy
from tensorsight.worker.guard.refusals import Refusals

# Changing a file of another user or group, and writing where no overlay could be mounted.
_OVERLAY_ERRORS = (errno.EOVERFLOW, errno.EROFS, errno.EXDEV)


class KernelGuard(Feature):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.refusals = Refusals()
        self._network = NetworkPolicy(self.refusals, run.request.allow_network)
        self._began = run.shared.stat().st_ctime

    @staticmethod
    def applies(run: Run) -> bool:
        return run.request.guard == "kernel"

    def patches(self) -> Iterator[Patch]:
        yield from common_patches()
        yield from self._network.patches()
        yield wrap("os:rename replace", self._move, "overlayfs moves no folder that existed before")
        if not self.run.request.allow_network:
            yield set_variable("GLOO_SOCKET_IFNAME", "lo", "the sandbox has no other interface")

    def start(self, on_removal: ExitStack) -> None:
        audit({"open": self._check_open, **self._network.checks()}, on_removal)

    def reconsider(self, error: BaseException, diagnosis: Diagnosis) -> Diagnosis | None:
        cause: BaseException | None = error
        while cause and not any(os.strerror(code) in describe(cause).message for code in _OVERLAY_ERRORS):
            cause = cause.__cause__ or cause.__context__
        return Diagnosis(BeyondSandbox(describe(cause)), diagnosis.stack) if cause else None

    def contribute(self, trace: Trace) -> None:
        trace.machine["guard"] = "kernel"
        trace.assumptions += [f"refused: {action}" for action in self.refusals.descriptions]

    def _check_open(self, path: Any, _mode: object, flags: int) -> None:
        if flags & WRITE_FLAGS and not flags & os.O_TRUNC and not isinstance(path, int):
            check_copy(self.refusals, os.fsdecode(path), self._bytes_to_copy(path))

    def _bytes_to_copy(self, path: Any) -> int:
        """What the trace has written itself is in the overlay already."""
        with suppress(OSError, ValueError):
            status = os.stat(path)
            return status.st_size if status.st_ctime < self._began else 0
        return 0

    def _move(self, original: Callable[..., None], src: Any, dst: Any, **folders: int | None) -> None:
        try:
            original(src, dst, **folders)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            self._move_copy(
                original, _at(src, folders.get("src_dir_fd")), _at(dst, folders.get("dst_dir_fd"))
            )

    def _move_copy(self, rename: Callable[[str, str], None], source: str, target: str) -> None:
        inside = (os.path.join(top, name) for top, _, names in os.walk(source) for name in names)
        size = 0
        for path in (source,) if os.path.isfile(source) else inside:
            size += self._bytes_to_copy(path)
            check_copy(self.refusals, source, size)
        # The copy is then renamed, so that a target that is in the way fails as it would have.
        copy = f"{target}.{os.getpid()}.moving"
        is_folder = os.path.isdir(source) and not os.path.islink(source)
        remove: Callable[[str], None] = shutil.rmtree if is_folder else os.unlink
        if is_folder:
            shutil.copytree(source, copy, symlinks=True)
        else:
            shutil.copy2(source, copy, follow_symlinks=False)
        try:
            rename(copy, target)
        except OSError as error:
            remove(copy)
            raise OSError(error.errno, error.strerror, source, None, target) from None
        remove(source)


def _at(path: Any, folder: int | None) -> str:
    name = os.fsdecode(path).rstrip(os.sep)
    return name if folder is None else os.path.join(f"/proc/self/fd/{folder}", name)
