"""Answers the program's imports of loggers and of packages that are not installed."""

from __future__ import annotations

import ast
import importlib
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import reduce
from importlib.machinery import ModuleSpec, PathFinder
from types import FrameType
from typing import Any

from tensorsight.core.endings import Inconclusive
from tensorsight.core.error_texts import ErrorText
from tensorsight.worker.base.errors import Diagnosis, notes_of
from tensorsight.worker.base.features import Feature, Run
from tensorsight.worker.base.import_hooks import Finder
from tensorsight.worker.base.patches import Patch, wrap
from tensorsight.worker.standins.loggers import LOGGERS, PLOTTERS
from tensorsight.worker.standins.placeholders import InertValue, MissingImport, Placeholder

_ABOUT_IMPORTS = re.compile(r"\b(ImportError|ModuleNotFoundError)\b")
_ABOUT_ANYTHING = re.compile(r"^$|\b(Base)?Exception\b")


class MissingImports(Feature, Finder):
    """Nothing that is missing enters `sys.modules`, so libraries still see what is installed."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._missing: dict[str, None] = {}
        self._starred: list[str] = []
        self._code, self._assume = run.code, run.assume
        self._inert: dict[str, InertValue] = {}
        self._trees: dict[str, ast.Module] = {}

    def patches(self) -> Iterator[Patch]:
        yield wrap("builtins:__import__", self._import, "a missing package matters only where it is used")

    def start(self, on_removal: ExitStack) -> None:
        self.attach()
        on_removal.callback(self.detach)

    def reconsider(self, error: BaseException, diagnosis: Diagnosis) -> Diagnosis | None:
        ending, attempt = diagnosis.ending, notes_of(error).attempt
        arguments = [*attempt.call.args, *attempt.call.kwargs.values()] if attempt else []
        parts = (part for item in arguments for part in (item if type(item) in (list, tuple) else [item]))
        if given := [part for part in parts if isinstance(part, Placeholder)]:
            ending = Inconclusive(ending, "placeholder", repr(given[0]))
        elif ErrorText.MISSING_PACKAGE_USED.found_in(error):
            ending = Inconclusive(ending, "missing package", ", ".join(self._missing))
        elif ErrorText.INERT_PACKAGE_USED.found_in(error):
            ending = Inconclusive(ending, "inert package")
        elif isinstance(error, NameError) and self._starred:
            ending = Inconclusive(ending, "star import", ", ".join(self._starred))
        else:
            return None
        return Diagnosis(ending, diagnosis.stack)

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        """An installed logger is inert for libraries too."""
        logger = _logger_of(name)
        if logger is None or self._is_own(logger):
            return None
        if name == logger and self.find_elsewhere(name, path) is None:
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> Any:
        logger = _logger_of(spec.name) or spec.name
        value = _below(self._inert_package(logger), spec.name.removeprefix(logger))
        return value if isinstance(value, Placeholder) else InertValue(spec.name)

    def exec_module(self, module: Any) -> None:
        """An inert module has no code."""

    def _is_own(self, package: str) -> bool:
        spec = None if "." in package else PathFinder.find_spec(package)
        return bool(spec and spec.origin and self._code.owns(spec.origin))

    def _inert_package(self, name: str) -> InertValue:
        if name not in self._inert:
            self._inert[name] = LOGGERS.get(name, InertValue)(name)
            self._assume(f"`{name}` does nothing")
        return self._inert[name]

    def _import(
        self,
        original: Callable[..., Any],
        name: str,
        globals: Any = None,
        locals: Any = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> Any:
        try:
            return original(name, globals, locals, fromlist, level)
        except ModuleNotFoundError as error:
            missing, top, caller = error.name or ".", name.partition(".")[0], sys._getframe(2)
            if (
                "." in missing
                or level
                or caller.f_code.co_filename not in self._code.sources
                or (not fromlist and top in sys.modules)
                or self._is_expected(caller)
            ):
                raise
        if top in LOGGERS or top in PLOTTERS:
            package: Placeholder = self._inert_package(top)
        else:
            package, self._missing[missing] = MissingImport(top, missing), None
            self._assume(f"`{missing}` is not installed, which matters only where it is used")
        if fromlist and "*" in fromlist:
            self._starred.append(missing)
            return MissingImport(name, missing)
        return _below(package, name.removeprefix(top)) if fromlist else package

    def _is_expected(self, frame: FrameType | None) -> bool:
        """Whether the program is ready for this import to fail."""
        # A catch-all around `main()` is not there for the imports that happen to be below it.
        importing = True
        while frame is not None:
            path = frame.f_code.co_filename
            if path in self._code.sources:
                if path not in self._trees:
                    self._trees[path] = ast.parse(self._code.sources[path].code)
                for caught in _caught_at(self._trees[path], frame.f_lineno):
                    if _ABOUT_IMPORTS.search(caught) or (importing and _ABOUT_ANYTHING.search(caught)):
                        return True
                importing = frame.f_code.co_name == "<module>"
            elif frame.f_code is importlib.import_module.__code__:
                importing = True
            frame = frame.f_back
        return False


def _caught_at(tree: ast.Module, line: int) -> list[str]:
    """The text of each `except` clause and `suppress` around a line."""
    caught = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Try | ast.With) and node.lineno <= line <= (node.body[-1].end_lineno or 0):
            if isinstance(node, ast.With):
                caught += [ast.unparse(item) for item in node.items]
            else:
                caught += [ast.unparse(handler.type) if handler.type else "" for handler in node.handlers]
    return caught


def _logger_of(module: str) -> str | None:
    return next((name for name in LOGGERS if f"{module}.".startswith(f"{name}.")), None)


def _below(package: Placeholder, path: str) -> Any:
    return reduce(lambda value, name: getattr(value, name, package), path.split(".")[1:], package)
