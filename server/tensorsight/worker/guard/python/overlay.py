"""Changes to the program's view of the file system. Each is made in the overlay, never in place."""

from __future__ import annotations

import errno
import os
import stat
from contextlib import suppress
from io import FileIO

# Bound before the patches are applied, so these reach the real file system.
from os import chmod, listdir, lstat, mkdir, readlink, replace, rmdir, symlink, unlink, utime
from shutil import copyfileobj

from tensorsight.worker.guard.common import check_copy
from tensorsight.worker.guard.python.view import DELETED, Place, View, is_within, mode_of, os_error
from tensorsight.worker.guard.refusals import Refusals


class Overlay:
    def __init__(self, view: View, refusals: Refusals) -> None:
        self.view = view
        self._refusals = refusals

    def writable(self, place: Place, *, keep_content: bool = True) -> str:
        """Where to write a place, which is copied there first if it is real."""
        if place.direct:
            return place.path
        mirror = self.view.mirror(place.path)
        if not place.mirrored:
            self._mirror_parent(place)
            if not place.hidden and mode_of(place.path):
                self._copy(place.path, mirror, keep_content)
        return mirror

    def vacant(self, place: Place) -> str:
        """Where to create a place that must not exist yet."""
        if mode_of(self.view.location(place)):
            raise os_error(errno.EEXIST, place.path)
        return self.writable(place)

    def remove(self, place: Place, *, folder: bool) -> None:
        if place.direct:
            (rmdir if folder else unlink)(place.path)
        else:
            self._check_removable(place, folder)
            self._hide(place)
            if place.mirrored:
                _erase(self.view.mirror(place.path))
        self.view.note_change()

    def move(self, source: Place, target: Place) -> None:
        is_folder = stat.S_ISDIR(lstat(self.view.location(source)).st_mode)
        if source.path == target.path:
            return
        if is_within(target.path, source.path):
            raise os_error(errno.EINVAL, source.path)
        if is_within(self.view.scratch, source.path):
            raise self._refusals.refuse(f"moving {source.path}", "the trace's own files are in it")
        if mode_of(self.view.location(target)):
            self._check_removable(target, is_folder)
        if not target.direct:
            self._mirror_parent(target)
        origin = self._copy_tree(source)
        destination = target.path if target.direct else self.view.mirror(target.path)
        if is_folder and target.mirrored:
            _erase(destination)
        replace(origin, destination)
        self._hide(source)
        self._hide(target)
        self.view.note_change()

    def _check_removable(self, place: Place, folder: bool) -> None:
        if stat.S_ISDIR(lstat(self.view.location(place)).st_mode) != folder:
            raise os_error(errno.ENOTDIR if folder else errno.EISDIR, place.path)
        if folder and self.view.names(place):
            raise os_error(errno.ENOTEMPTY, place.path)

    def _hide(self, place: Place) -> None:
        if place.direct or place.hidden or not mode_of(place.path):
            return
        parent, name = os.path.split(self.view.mirror(place.path))
        _make_folders(os.path.join(parent, DELETED))
        FileIO(os.path.join(parent, DELETED, name), "w").close()

    def _mirror_parent(self, place: Place) -> None:
        parent = self.view.find(os.path.dirname(place.path))
        if not stat.S_ISDIR(lstat(self.view.location(parent)).st_mode):
            raise os_error(errno.ENOTDIR, place.path)
        _make_folders(self.view.mirror(parent.path))
        if not parent.mirrored or self.view.untouched:
            self.view.note_change()

    def _copy_tree(self, root: Place) -> str:
        """Bring all of a file or folder into the overlay, so that it can move as one entry."""
        if root.direct:
            return root.path
        places, size = [root], 0
        for place in places:
            status = lstat(self.view.location(place))
            if stat.S_ISDIR(status.st_mode):
                places += [self.view.child(place, name) for name in self.view.names(place)]
            elif not place.mirrored:
                size += status.st_size
                check_copy(self._refusals, root.path, size)
        for place in places:
            self.writable(place)
        self._hide(root)
        for place in filter(self.view.deleted_names, places):
            _erase(os.path.join(self.view.mirror(place.path), DELETED))
        self.view.note_change()
        return self.view.mirror(root.path)

    def _copy(self, path: str, mirror: str, keep_content: bool) -> None:
        status = lstat(path)
        if stat.S_ISDIR(status.st_mode):
            _make_folders(mirror)
            self.view.note_change()
        elif stat.S_ISLNK(status.st_mode):
            symlink(readlink(path), mirror)
        elif stat.S_ISREG(status.st_mode):
            if keep_content:
                check_copy(self._refusals, path, status.st_size)
                with FileIO(path) as original, FileIO(mirror, "w") as copy:
                    copyfileobj(original, copy)
            else:
                FileIO(mirror, "w").close()
            utime(mirror, ns=(status.st_atime_ns, status.st_mtime_ns))
            chmod(mirror, stat.S_IMODE(status.st_mode))
        else:
            raise self._refusals.refuse(f"changing {path}", "a trace cannot copy a pipe, socket or device")


def _make_folders(location: str) -> None:
    if not mode_of(location):
        _make_folders(os.path.dirname(location))
        with suppress(FileExistsError):  # Another thread or fork got there first.
            mkdir(location)


def _erase(location: str) -> None:
    if stat.S_ISDIR(mode_of(location)):
        for name in listdir(location):
            _erase(os.path.join(location, name))
        rmdir(location)
    else:
        unlink(location)
