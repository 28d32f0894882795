"""Has `datasets` hash the user's functions as they are without probes, so that it finds its cache."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType
from typing import Any

from tensorsight.core.source import Source
from tensorsight.worker.base.features import Feature, Run
from tensorsight.worker.base.patches import Patch, wrap

_Place = tuple[str, int]


class PlainFingerprints(Feature):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._files: dict[str, dict[_Place, list[CodeType]]] = {}

    def patches(self) -> Iterator[Patch]:
        yield wrap("datasets.utils._dill:Pickler.save", self._save, "a function's code is hashed")
        yield wrap("dill.detect:nestedglobals", self._globals_of, "and so are the globals that it reads")

    def _save(self, original: Callable[..., None], pickler: Any, obj: Any, *args: Any, **kwargs: Any) -> None:
        original(pickler, self._plain(obj) if type(obj) is CodeType else obj, *args, **kwargs)

    def _globals_of(self, original: Callable[..., Any], func: Any, *args: Any, **kwargs: Any) -> Any:
        code = func.__code__ if type(func) is FunctionType else func
        return original(self._plain(code) if type(code) is CodeType else func, *args, **kwargs)

    def _plain(self, code: CodeType) -> CodeType:
        """In doubt it stays as it is: a miss costs time, and another function's cache is wrong data."""
        path, sources = code.co_filename, self.run.code.sources
        if path not in sources:
            return code
        if path not in self._files:
            self._files[path] = defaultdict(list)
            for plain in _functions_in(sources[path]):
                self._files[path][_place(plain)].append(plain)
        alike = self._files[path][_place(code)]
        if len(alike) > 1:  # lambdas on one line
            alike = [plain for plain in alike if _columns(plain) & _columns(code)]
        return alike[0] if len(alike) == 1 else code


def _functions_in(source: Source) -> Iterator[CodeType]:
    if not source.cells:
        yield from _nested(compile(source.code, source.path, "exec", dont_inherit=True))
        return
    # Jupyter compiles each statement alone, under a file name that `datasets` leaves out, as it does this.
    for statement in ast.parse(source.code).body:
        yield from _nested(compile(ast.Module([statement], []), "<cell>", "exec", dont_inherit=True))


def _nested(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from (constant, *_nested(constant))


def _place(code: CodeType) -> _Place:
    return getattr(code, "co_qualname", code.co_name), code.co_firstlineno


def _columns(code: CodeType) -> set[tuple[int | None, ...]]:
    """The positions of its expressions. Python 3.10 keeps none."""
    return {position for position in getattr(code, "co_positions", tuple)() if position[3]}
