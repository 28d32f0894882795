"""Imports of modules that the program has written. The import system itself finds only real files."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from types import CodeType

from tensorsight.worker.base.import_hooks import Finder
from tensorsight.worker.guard.python.view import View


class _Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        # Bytecode cached for the real file would be stale.
        return self.source_to_code(self.get_data(self.path), self.path)


class WrittenModules(Finder):
    def __init__(self, view: View) -> None:
        self._view = view

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if self._view.untouched:
            return None
        folders = [folder for folder in (sys.path if path is None else path) if isinstance(folder, str)]
        for index, folder in enumerate(folders):
            spec = self._written_in(folder, name)
            if spec is not None:
                # A real module wins if it comes earlier, or if this is only a folder.
                rival = PathFinder.find_spec(name, folders[:index] if spec.loader else folders)
                return spec if rival is None or (spec.loader and not rival.loader) else None
        return None

    def _written_in(self, folder: str, name: str) -> ModuleSpec | None:
        try:
            if not self._view.find(os.path.join(folder, os.curdir)).mirrored:
                return None
        except OSError:
            return None
        stem = os.path.abspath(os.path.join(folder, name.rpartition(".")[2]))
        for file in (os.path.join(stem, "__init__.py"), stem + ".py"):
            if self._view.find(file).mirrored:
                return spec_from_file_location(name, file, loader=_Loader(name, file))
        if self._view.find(stem).mirrored and os.path.isdir(stem):
            namespace = ModuleSpec(name, None, is_package=True)
            namespace.submodule_search_locations = [stem]
            return namespace
        return None
