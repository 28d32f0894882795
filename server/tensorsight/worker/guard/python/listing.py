"""What `os.scandir` gives for a folder whose entries may come from either tree."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable
from dataclasses import dataclass

# Bound before the patches are applied, so this reaches the real file system.
from os import scandir
from typing import Any

from tensorsight.worker.guard.python.view import DELETED, Place, View


@dataclass(frozen=True, repr=False)
class Entry:
    """An `os.DirEntry` under the program's own path, whose links are followed through the overlay."""

    name: Any
    path: Any
    _native: os.DirEntry[str]
    _folder: str

    def __fspath__(self) -> Any:
        return self.path

    def __repr__(self) -> str:
        return f"<DirEntry {self.name!r}>"

    def inode(self) -> int:
        return self._native.inode()

    def is_symlink(self) -> bool:
        return self._native.is_symlink()

    def is_junction(self) -> bool:
        return bool(getattr(self._native, "is_junction", bool)())

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        if follow_symlinks and self.is_symlink():
            return self._target_is(stat.S_ISDIR)
        return self._native.is_dir(follow_symlinks=False)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        if follow_symlinks and self.is_symlink():
            return self._target_is(stat.S_ISREG)
        return self._native.is_file(follow_symlinks=False)

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(os.path.join(self._folder, self._native.name), follow_symlinks=follow_symlinks)

    def _target_is(self, kind: Callable[[int], bool]) -> bool:
        try:
            return kind(self.stat().st_mode)
        except FileNotFoundError:
            return False


class Listing:
    """The iterator and context manager that `os.scandir(path)` returns."""

    def __init__(self, view: View, folder: Place, path: Any) -> None:
        found = _scan(view.location(folder))
        if view.is_merged(folder):
            for name in view.deleted_names(folder):
                found.pop(name, None)
            found.update(_scan(view.mirror(folder.path)))
        found.pop(DELETED, None)
        prefix = "" if isinstance(path, int) else os.fspath(path)
        spell: Callable[[str], Any] = os.fsencode if isinstance(prefix, bytes) else str
        self._entries = (
            Entry(spell(name), os.path.join(prefix, spell(name)), native, folder.path)
            for name, native in found.items()
        )

    def __iter__(self) -> Listing:
        return self

    def __next__(self) -> Entry:
        return next(self._entries)

    def __enter__(self) -> Listing:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries.close()


def _scan(location: str) -> dict[str, os.DirEntry[str]]:
    with scandir(location) as entries:
        return {entry.name: entry for entry in entries}
