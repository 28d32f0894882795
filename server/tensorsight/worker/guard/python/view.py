"""The file system as the program sees it: the real tree, with the overlay laid over it.

The overlay folder mirrors absolute paths. A file in it stands in for the real one, and a name in a
mirrored folder's `DELETED` subfolder hides the real entry and all beneath it. All of that is on
disk, so all of a trace's processes share it. This module only looks; `overlay` makes the changes.
"""

from __future__ import annotations

import errno
import mmap
import os
import stat
import sys
from collections.abc import Callable

# Bound before the patches are applied, so these reach the real file system.
from os import getcwd, listdir, lstat, readlink
from typing import Any, NamedTuple

DELETED = ".tensorsight-deleted"
DEVICE_FOLDERS = ("/dev", "/proc/self", "/proc/thread-self")
_WINDOWS = os.name == "nt"
_WINDOWS_DEVICES = "\\\\.\\"
# Without this before it, a path has 260 characters at most, and a folder's has fewer.
_WINDOWS_LONG = "\\\\?\\"
_LONGEST_ON_WINDOWS = 200
_MOST_LINKS = 40
_UNCHANGED = bytes(8)


class Place(NamedTuple):
    """A path with its links resolved. A tuple, because one is built for every `stat`."""

    path: str
    direct: bool = False
    """Writable as it is: in scratch, or a device."""
    mirrored: bool = False
    """The overlay has an entry for it."""
    hidden: bool = False
    """The real entry, if any, was deleted."""


def os_error(code: int, path: str) -> OSError:
    return OSError(code, os.strerror(code), path)


def mode_of(location: str) -> int:
    """The mode of a real entry, without following a link; 0 if there is none."""
    try:
        return lstat(location).st_mode
    except OSError:
        return 0


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def descriptor_location(descriptor: int) -> str:
    if sys.platform == "darwin":
        import fcntl

        return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
    return readlink(f"/proc/self/fd/{descriptor}")


class View:
    def __init__(self, scratch: str, overlay: str) -> None:
        self.scratch = scratch
        self._overlay = overlay
        self._direct = {scratch, *DEVICE_FOLDERS}
        # Shared, so that a change in one process expires the folder cache of all.
        with open(os.path.join(scratch, "version"), "a+b") as file:
            file.write(_UNCHANGED)
            file.flush()
            self._version = mmap.mmap(file.fileno(), len(_UNCHANGED))
        self._cache: tuple[bytes, dict[str, Place]] = (_UNCHANGED, {})

    @property
    def untouched(self) -> bool:
        return self._version[:] == _UNCHANGED

    def note_change(self) -> None:
        """Call after any change that can alter what a path to a folder means."""
        self._version[:] = os.urandom(len(_UNCHANGED))

    def mirror(self, path: str) -> str:
        """Where the overlay keeps its entry for `path`."""
        if _WINDOWS:
            drive, rest = os.path.splitdrive(path)
            path = os.sep + drive.replace(":", "%3A").replace(os.sep, "%5C") + rest
        location = (self._overlay + path).rstrip(os.sep)
        return _WINDOWS_LONG + location if _WINDOWS and len(location) > _LONGEST_ON_WINDOWS else location

    def apparent(self, location: str) -> str:
        """The path by which the program knows a real location."""
        if not is_within(location, self._overlay):
            return location
        path = location[len(self._overlay) :] or os.sep
        return path[1:].replace("%3A", ":").replace("%5C", os.sep) if _WINDOWS else path

    def location(self, place: Place) -> str:
        """Where to read a place from. A folder in both trees is the real one."""
        if not (place.mirrored or place.hidden):
            return place.path
        return place.path if self.is_merged(place) else self.mirror(place.path)

    def is_merged(self, place: Place) -> bool:
        return place.mirrored and not place.hidden and stat.S_ISDIR(mode_of(place.path))

    def names(self, folder: Place) -> list[str]:
        names = listdir(self.location(folder))
        if self.is_merged(folder):
            deleted = self.deleted_names(folder)
            names = [name for name in names if name not in deleted] + listdir(self.mirror(folder.path))
        return [name for name in dict.fromkeys(names) if name != DELETED]

    def deleted_names(self, folder: Place) -> set[str]:
        markers = os.path.join(self.mirror(folder.path), DELETED)
        return set(listdir(markers)) if mode_of(markers) else set()

    def find(self, path: Any, dir_fd: int | None = None, *, follow: bool = True) -> Place:
        """The place that a path, or an open descriptor, means to the program."""
        if isinstance(path, int):
            return self.find(self.apparent(descriptor_location(path)), follow=False)
        folder, name = os.path.split(_absolute(path, dir_fd, self.apparent))
        version, folders = self._cache
        if version != self._version[:]:
            _, folders = self._cache = (self._version[:], {})
        if folder not in folders:
            folders[folder] = self._walk(None, folder, True, self.child)
        return self._walk(folders[folder], name, follow, self.child)

    def find_real(self, path: Any, dir_fd: int | None = None, *, follow: bool = True) -> Place:
        """The place that it means to the kernel, which knows nothing of the overlay."""
        location = descriptor_location(path) if isinstance(path, int) else _absolute(path, dir_fd, str)
        return self._walk(None, location, follow, self._real_child)

    def child(self, folder: Place, name: str) -> Place:
        place = self._real_child(folder, name)
        if place.direct or not (folder.mirrored or folder.hidden):
            return place
        mirror = self.mirror(folder.path)
        return Place(
            place.path,
            mirrored=bool(mode_of(os.path.join(mirror, name))),
            hidden=folder.hidden or bool(mode_of(os.path.join(mirror, DELETED, name))),
        )

    def _real_child(self, folder: Place, name: str) -> Place:
        path = folder.path.rstrip(os.sep) + os.sep + name
        return Place(path, direct=folder.direct or path in self._direct)

    def _walk(
        self, start: Place | None, path: str, follow: bool, step: Callable[[Place, str], Place]
    ) -> Place:
        """Resolve a name at a time as the kernel does, since a link may lead from one tree to the other."""
        place, pending = _begin(start, path)
        links = 0
        while pending:
            name = pending.pop()
            if name in ("", os.curdir):
                continue
            if name == os.pardir:
                lstat(os.path.join(self.location(place), os.curdir))
                place = self._walk(None, os.path.dirname(place.path), False, step)
                continue
            entry = step(place, name)
            target = self._link_target(entry) if pending or follow else None
            if target is None:
                place = entry
                continue
            links += 1
            if links > _MOST_LINKS:
                raise os_error(errno.ELOOP, path)
            place, names = _begin(place, target)
            pending += names
        return place

    def _link_target(self, place: Place) -> str | None:
        # Most links in /proc name open files or this process, and only the kernel can follow them.
        if place.path.startswith("/proc/") and not place.path.endswith(("/cwd", "/root")):
            return None
        location = self.location(place)
        return readlink(location).removeprefix(_WINDOWS_LONG) if stat.S_ISLNK(mode_of(location)) else None


def _absolute(path: Any, dir_fd: int | None, translate: Callable[[str], str]) -> str:
    text = os.fsdecode(path)
    if not text:
        raise os_error(errno.ENOENT, text)
    if _WINDOWS:
        return translate(os.path.abspath(text).removeprefix(_WINDOWS_LONG))
    if text.startswith(os.sep):
        return text
    return os.path.join(translate(getcwd() if dir_fd is None else descriptor_location(dir_fd)), text)


def _begin(folder: Place | None, path: str) -> tuple[Place, list[str]]:
    """Where the walk of `path` starts, and its names, last first."""
    drive, rest = os.path.splitdrive(path)
    if folder is None or drive or rest.startswith(os.sep):
        device = drive.startswith(_WINDOWS_DEVICES)
        folder = Place(drive if device else drive + os.sep, direct=device, mirrored=not device)
    return folder, rest.split(os.sep)[::-1]
