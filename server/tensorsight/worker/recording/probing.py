"""Gets probes into the user's code: as it is imported, or into functions that exist already."""

from __future__ import annotations

import gc
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from importlib.machinery import SourceFileLoader
from types import CodeType, FunctionType
from typing import Any

from tensorsight.core.files import UnreadableSource
from tensorsight.worker.base.features import Feature
from tensorsight.worker.base.patches import Patch, replace, wrap


class ProbedImports(Feature):
    def patches(self) -> Iterator[Patch]:
        yield wrap("importlib.machinery:SourceFileLoader.get_code", self._load, "probes the user's files")
        yield wrap("runpy:_get_code_from_file", self._load_script, "a spawned process runs the script again")

    def _load(self, original: Callable[..., Any], loader: SourceFileLoader, name: str) -> CodeType:
        code, path = self.run.code, os.path.abspath(loader.path)
        return code.compile(path) if code.owns(path) else original(loader, name)

    def _load_script(self, original: Callable[..., Any], /, *args: Any) -> Any:
        code, path, loaded = self.run.code, os.path.abspath(args[-1]), original(*args)
        if not code.owns(path):
            return loaded
        # Before Python 3.12 the file's name comes with the code.
        return (code.compile(path), *loaded[1:]) if isinstance(loaded, tuple) else code.compile(path)


class ProbedFunctions(Feature):
    """A call that has begun keeps its code, so its ops are placed, but its values are not seen."""

    def patches(self) -> Iterator[Patch]:
        by_file = defaultdict(list)
        for item in gc.get_objects():
            if type(item) is FunctionType:
                by_file[item.__code__.co_filename].append(item)
        code = self.run.code
        for path in sorted(filter(code.owns, by_file)):
            probed = self._probed_twins(path)
            if not all(function.__code__ in probed for function in by_file[path]):
                self.run.assume(f"{os.path.basename(path)} is not the code that runs, so it is left out")
                continue
            code.adopt(path)
            for function in by_file[path]:
                target = f"{function.__module__}:{function.__qualname__}.__code__"
                yield replace(target, probed[function.__code__], "probes a function", holder=function)

    def _probed_twins(self, path: str) -> dict[CodeType, CodeType]:
        """By the code that a plain import of the file, as it is now, gives."""
        try:
            plain, probed = self.run.code.both_ways(path)
        except (UnreadableSource, SyntaxError):
            return {}
        twins = dict(_pairs(plain, probed))
        # A closure that an earlier recording saw being made has kept its probes.
        return twins | {twin: twin for twin in twins.values()}


def _pairs(plain: CodeType, probed: CodeType) -> Iterator[tuple[CodeType, CodeType]]:
    yield plain, probed
    ours, theirs = ([item for item in code.co_consts if type(item) is CodeType] for code in (plain, probed))
    for inner in ours:
        alike = [
            item
            for item in theirs
            if (item.co_name, item.co_firstlineno) == (inner.co_name, inner.co_firstlineno)
        ]
        # Two lambdas on one line cannot be told apart, and stay as they are.
        yield from _pairs(inner, alike[0] if len(alike) == 1 else inner)
