"""The kernel's sandbox on Linux: namespaces, and overlayfs over all that can be written."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tensorsight.core.files import remove_tree
from tensorsight.worker.sandbox import namespaces
from tensorsight.worker.sandbox.mounts import Root

_FOLDER = "sandbox"


class Support(NamedTuple):
    """Why this system offers no sandbox, or else whether the changed files must be kept in memory."""

    problem: str = ""
    in_memory: bool = False


def enter(scratch: Path, needed: Sequence[str], in_memory: bool, allow_network: bool) -> None:
    """Go on in a new process inside the sandbox. The caller must have one thread, and ends as that one does.

    Only `scratch` is written in place. It raises if a folder of `needed` cannot be overlaid.
    """
    namespaces.fork_inside()
    if not allow_network:
        namespaces.leave_network()
    root = Root(scratch / _FOLDER, in_memory)
    root.build(scratch, needed)
    os.chroot(root.path)
    os.chdir(scratch)
    namespaces.drop_capabilities()


def bytes_in_memory(process: int, scratch: Path) -> int:
    """What the changed files of a sandbox take, if it keeps them `in_memory`."""
    try:
        inside = f"/proc/{process}/root{scratch / _FOLDER}"
        status = os.statvfs(inside)
        return (status.f_blocks - status.f_bfree) * status.f_frsize * os.path.ismount(inside)
    except OSError:
        return 0


def support(folder: Path) -> Support:
    """Tried once in a fork. The system's no is final."""
    if sys.platform != "linux":
        return Support("only Linux has one")
    # The disk may be unfit for an upper layer, as inside a container.
    on_disk = _try(folder, in_memory=False)
    return Support(_try(folder, in_memory=True), in_memory=True) if on_disk else Support()


def _try(folder: Path, in_memory: bool) -> str:
    top = Path(tempfile.mkdtemp(dir=folder))
    scratch, sample = top / "scratch", top / "sample" / "old"
    for made in (scratch, sample / "inside"):
        made.mkdir(parents=True)
    reading, writing = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            enter(scratch, [str(sample.parent)], in_memory, allow_network=False)
            # This needs extended attributes, which a tmpfs has only from Linux 6.6.
            shutil.rmtree(sample)
            sample.mkdir()
            os._exit(0)
        except Exception as error:
            os.write(writing, str(error).encode())
        finally:
            os._exit(1)
    os.close(writing)
    with open(reading, "rb") as pipe:
        problem = pipe.read().decode()
    status = os.waitpid(pid, 0)[1]
    remove_tree(top)
    return problem or ("its process was killed" if status else "")
