"""Builds a root that looks like the real one, in which every change goes to a temporary layer.

A Unix socket cannot be reached through an overlay, so those of daemons are hidden too.
"""

from __future__ import annotations

import errno
import itertools
import os
import re
import shutil
import stat
import sysconfig
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tensorsight.worker.sandbox import system

# Programs only read these, which spares their overlays.
_SYSTEM = re.compile(r"/(s?bin|boot|dev|etc|lib(x?\d\d)?|snap|sys|usr)")
_MOST_ENTRIES = 256
_LARGEST_COPY = 2**20


class Root:
    def __init__(self, folder: Path, in_memory: bool) -> None:
        self._mounts = _mount_points()
        self._numbers = itertools.count()
        self._folder = folder
        folder.mkdir()
        system.mount("none", "/", flags=system.RECURSIVE | system.SLAVE)
        if in_memory:
            system.mount("tmpfs", str(folder), "tmpfs")
        self.path = self._new_folder()

    def build(self, scratch: Path, needed: Sequence[str]) -> None:
        self._rebuild("/", os.listdir("/"))
        system.mount("proc", f"{self.path}/proc", "proc")
        system.bind_read_only(f"{self.path}/proc/sys", f"{self.path}/proc/sys")
        usual = [os.path.expanduser("~"), tempfile.gettempdir(), "/dev/shm", "/var/tmp"]
        wanted = [*needed, *usual, sysconfig.get_path("purelib"), str(scratch.parent)]
        # Above these may lie a system folder, or another user's, which overlayfs cannot copy.
        for path in sorted({os.path.realpath(path) for path in wanted if os.path.isdir(path)}):
            if not self._is_writable(path):
                self._mirror(path)
        for path in map(os.path.realpath, needed):
            if os.access(path, os.W_OK) and not self._is_writable(path):
                raise OSError(errno.EROFS, f"cannot lay an overlay over {path}")
        system.mount(str(scratch), f"{self.path}{scratch}", flags=system.BIND)

    def _is_writable(self, path: str) -> bool:
        try:
            status = os.stat(self.path + path)
            os.utime(self.path + path, ns=(status.st_atime_ns, status.st_mtime_ns))
        except OSError:
            return False
        return True

    def _mirror(self, path: str) -> None:
        """What cannot be overlaid is read-only."""
        try:
            if self._mounts.get(path) == "autofs":
                raise OSError(errno.ENOTSUP, "listing it would mount all that it has")
            if not any(point.startswith(os.path.join(path, "")) for point in self._mounts):
                self._overlay(path)
            elif len(names := os.listdir(path)) <= _MOST_ENTRIES:
                self._rebuild(path, names)
            else:
                raise OSError(errno.E2BIG, "too many entries")
        except OSError:
            self._show(path)

    def _overlay(self, path: str) -> None:
        upper, work = self._new_folder(like=path), self._new_folder()
        # Descriptors, since the options have no sure way to quote a comma.
        lower, *layers = (os.open(folder, os.O_PATH) for folder in (path, upper, work))
        names = "lowerdir={0}{1},upperdir={0}{2},workdir={0}{3}".format("/proc/self/fd/", lower, *layers)
        try:
            system.mount("overlay", self.path + path, "overlay", options=f"{names},userxattr,volatile")
        finally:
            for descriptor in (lower, *layers):
                os.close(descriptor)

    def _rebuild(self, path: str, names: list[str]) -> None:
        """An overlay cannot cover a folder with mounts in it, so its entries are mirrored one by one."""
        system.mount(self._new_folder(like=path), self.path + path, flags=system.BIND)
        for entry in (os.path.join(path, name) for name in names):
            with suppress(OSError):  # what cannot be read is left out
                self._add(entry)

    def _add(self, path: str) -> None:
        status, target = os.lstat(path), self.path + path
        if stat.S_ISLNK(status.st_mode):
            os.symlink(os.readlink(path), target)
        elif stat.S_ISDIR(status.st_mode):
            os.mkdir(target)
            if _SYSTEM.fullmatch(path):
                self._show(path)
            elif path != "/proc" and os.access(path, os.X_OK) and not self._is_empty(path):
                self._mirror(path)
        elif stat.S_ISREG(status.st_mode) and status.st_size <= _LARGEST_COPY:
            shutil.copy2(path, target)
        elif stat.S_ISREG(status.st_mode):
            Path(target).touch()
            self._show(path)

    def _is_empty(self, path: str) -> bool:
        if self._mounts.get(path) == "autofs" or not os.access(path, os.R_OK):
            return False
        with os.scandir(path) as entries:
            return next(entries, None) is None

    def _show(self, path: str) -> None:
        system.bind_read_only(path, self.path + path)

    def _new_folder(self, like: str | None = None) -> str:
        folder = f"{self._folder}/{next(self._numbers)}"
        os.mkdir(folder)
        if like:
            os.chmod(folder, stat.S_IMODE(os.stat(like).st_mode) | stat.S_IRWXU)
        return folder


def _mount_points() -> dict[str, str]:
    """With the kind of file system at each."""
    lines = map(bytes.split, Path("/proc/self/mountinfo").read_bytes().splitlines())
    return {
        os.fsdecode(re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), words[4])): words[
            -3
        ].decode()
        for words in lines
    }
