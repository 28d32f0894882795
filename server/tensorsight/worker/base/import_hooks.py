"""Takes part in imports."""

from __future__ import annotations

import sys
from collections.abc import Callable, Container, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class Finder:
    """An entry of `sys.meta_path`."""

    def attach(self, before: object = None) -> None:
        finders: list[Any] = sys.meta_path
        if self not in finders:
            finders.insert(finders.index(before) if before in finders else 0, self)

    def detach(self) -> None:
        finders: list[Any] = sys.meta_path
        if self in finders:
            finders.remove(self)

    def find_elsewhere(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        """What the finders after this one find."""
        finders: list[Any] = sys.meta_path
        later = finders[finders.index(self) + 1 :]
        specs = (finder.find_spec(name, path) for finder in later if hasattr(finder, "find_spec"))
        return next(filter(None, specs), None)


class ImportWatcher(Finder):
    """Tells as soon as one of some modules has run."""

    def __init__(self, modules: Container[str], on_import: Callable[[str], None]) -> None:
        self._modules, self._on_import = modules, on_import

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        spec = self.find_elsewhere(name, path) if name in self._modules else None
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader, name, self._on_import)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any, name: str, on_import: Callable[[str], None]) -> None:
        self._loader, self._name, self._on_import = loader, name, on_import

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        self._on_import(self._name)


def real_loader(loader: object) -> object:
    return real_loader(loader._loader) if isinstance(loader, _Loader) else loader
