"""Gives the target's file the import path that it would have had, and loads files for their definitions."""

from __future__ import annotations

import argparse
import ast
import os
import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType
from typing import Any

from tensorsight.core.collector import collector_paused
from tensorsight.core.trace import TraceRequest
from tensorsight.worker.base.features import Feature, Run
from tensorsight.worker.base.patches import Patch, wrap
from tensorsight.worker.base.usercode import UserCode
from tensorsight.worker.targets.definitions import Definitions

DEFINITIONS = "__tensorsight_definitions__"
# Such code needs definitions that it never names.
_LOOKS_UP_BY_NAME = re.compile(
    r"(?i:registry)|[A-Z]\.(get|build)\(|\b(build|create)_\w+\(|__dict__\[|globals\(\)"
)


def package_of(path: str) -> tuple[str, list[str]]:
    """The folder that a file is imported from, and the packages between that and the file."""
    top, packages = os.path.dirname(path), list[str]()
    while os.path.isfile(os.path.join(top, "__init__.py")) and os.path.dirname(top) != top:
        top, package = os.path.split(top)
        packages.insert(0, package)
    return top, packages


def module_name(path: str, top: str) -> str:
    parts = os.path.splitext(os.path.relpath(path, top))[0].split(os.sep)
    return ".".join(parts[:-1] if parts[-1] == "__init__" else parts)


def script_module(request: TraceRequest) -> ModuleType:
    top, packages = package_of(request.path)
    _set_path(request, [os.path.dirname(request.path), top])
    module = sys.modules["__main__"] = ModuleType("__main__")
    module.__file__, module.__package__ = request.path, ".".join(packages) or None
    return module


def put_first_on_path(folder: str) -> None:
    sys.path.insert(0, folder)
    _forget_shadowed(folder)


class LazyModules(Feature):
    """Each of the user's files runs only what is needed of it."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.eagerly = bool(_LOOKS_UP_BY_NAME.search(run.code.read(run.request.path).text))

    def patches(self) -> Iterator[Patch]:
        yield wrap(
            "importlib.machinery:SourceFileLoader.exec_module",
            self._load,
            "an import must not start training",
        )
        yield wrap(
            "argparse:ArgumentParser.parse_known_args", _parse_defaults, "nobody gave the required options"
        )

    def fill_registries(self) -> bool:
        """From now on, all imports, definitions and registrations run. False if they already did."""
        if self.eagerly:
            return False
        self.eagerly = True
        for module in list(sys.modules.values()):
            if type(module) is ModuleType and DEFINITIONS in vars(module):
                vars(module)[DEFINITIONS].begin(eagerly=True)
        return True

    def _load(self, original: Callable[..., None], loader: SourceFileLoader, module: ModuleType) -> None:
        code, path = self.run.code, os.path.abspath(loader.path)
        if code.owns(path) or path == self.run.request.path:
            _attach(code, path, module, self.eagerly)
        else:
            original(loader, module)


@collector_paused(freeze=True)
def load_definitions(run: Run) -> Definitions:
    request, code = run.request, run.code
    top = _top_folder(request, code)
    name = module_name(request.path, top)
    _set_path(request, [top])
    _forget(lambda module: code.owns(getattr(module, "__file__", None) or ""))
    eagerly = run.require(LazyModules).eagerly
    if request.path.endswith(".py") and all(part.isidentifier() for part in name.split(".")):
        sys.modules.pop(name, None)
        module = import_module(name)
        if DEFINITIONS in vars(module) and module.__file__ == request.path:
            found: Definitions = vars(module)[DEFINITIONS]
            return found
    # A notebook, a file that exists only in the editor, or a name that no import could spell.
    module = sys.modules[name] = ModuleType(name)
    module.__file__, module.__package__ = request.path, name.rpartition(".")[0]
    module.__spec__ = ModuleSpec(name, None, origin=request.path)
    return _attach(code, request.path, module, eagerly)


def _top_folder(request: TraceRequest, code: UserCode) -> str:
    """A relative import shows a package also where there is no `__init__.py`."""
    top, packages = package_of(request.path)
    tree = ast.parse(code.read(request.path).code, request.path)
    level = max((node.level for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)), default=0)
    for _ in range(level - len(packages)):
        top = os.path.dirname(top)
    return top


def _set_path(request: TraceRequest, first: list[str]) -> None:
    folder = os.path.dirname(request.path)
    sys.path[:0] = dict.fromkeys(first)
    between = []
    while folder.startswith(request.root) and folder not in between:
        between.append(folder)
        folder = os.path.dirname(folder)
    sys.path += [request.root, os.path.join(request.root, "src"), os.path.dirname(request.path), *between]
    _forget_shadowed(first[0])


def _forget(is_own: Callable[[Any], bool]) -> None:
    """The warm parent may have loaded a library that is now the project."""
    for name in [
        name for name, module in sys.modules.items() if type(module) is ModuleType and is_own(module)
    ]:
        del sys.modules[name]


def _forget_shadowed(folder: str) -> None:
    """A fresh Python would import the project's `profile.py`, not the library's that is loaded here."""
    if os.path.basename(folder) in ("site-packages", "dist-packages"):
        return
    for entry in os.listdir(folder):
        name = entry.removesuffix(".py")
        is_module = name != entry or os.path.isfile(os.path.join(folder, entry, "__init__.py"))
        if (
            is_module
            and name in sys.modules
            and name not in ("tensorsight", "torch", *sys.builtin_module_names)
        ):
            for loaded in [loaded for loaded in sys.modules if loaded.partition(".")[0] == name]:
                del sys.modules[loaded]


def _attach(code: UserCode, path: str, module: ModuleType, eagerly: bool) -> Definitions:
    source = code.read(path)
    definitions = Definitions(ast.parse(source.code, path).body, vars(module), partial(code.compile, path))

    def provide(name: str) -> Any:
        try:
            return definitions.get(name)
        except KeyError:
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}") from None

    vars(module).update({DEFINITIONS: definitions, "__getattr__": provide})
    definitions.begin(eagerly)
    return definitions


def _parse_defaults(
    original: Callable[..., Any], parser: argparse.ArgumentParser, /, *args: Any, **kwargs: Any
) -> Any:
    """A class needs the defaults of its script's options, and none of those that are required."""
    for action in parser._actions:
        action.required = False
    return original(parser, *args, **kwargs)
