"""Notes the searches for files that find none, so that what fails for lack of data is no finding."""

from __future__ import annotations

import ast
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from tensorsight.core.endings import NoFiles, Raised
from tensorsight.core.source import Span
from tensorsight.core.trace import Trace
from tensorsight.worker.base.calls import tensors_in
from tensorsight.worker.base.errors import Diagnosis, notes_of
from tensorsight.worker.base.features import Feature, Run
from tensorsight.worker.base.patches import Patch, wrap
from tensorsight.worker.standins.dependents import Dependents

# What a repository keeps in a folder whose data it leaves out.
_NOT_DATA = re.compile(r"(?i)\.|readme|licen[cs]e|__init__\.py")
_FROM_EMPTINESS = (
    ArithmeticError,
    AssertionError,
    LookupError,
    NameError,
    RuntimeError,
    StopIteration,
    ValueError,
)
Original = Callable[..., Any]


class EmptyFolders(Feature):
    """It comes after the guard, which answers some listings by itself."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        # What was looked for in vain at each place, or None once anything has been found there.
        self._searches: dict[Span, str | None] = {}

    def patches(self) -> Iterator[Patch]:
        reason = "notes a search for files that finds none"
        for target, test in (
            ("os:listdir scandir walk", _folder_without_data),
            ("pathlib:Path.iterdir", _folder_without_data),
            ("glob:glob iglob", _pattern_without_data),
            ("pathlib:Path.glob rglob", _pattern_without_data),
        ):
            yield wrap(target, partial(self._search, test), reason)

    def contribute(self, trace: Trace) -> None:
        for place, sought in self._in_vain()[:1]:
            if not isinstance(trace.ending, NoFiles):
                trace.leave_unchecked(f"the files of `{sought}`, since none are here", place)

    def reconsider(self, error: BaseException, diagnosis: Diagnosis) -> Diagnosis | None:
        if not isinstance(diagnosis.ending, Raised) or not isinstance(error, _FROM_EMPTINESS):
            return None
        attempt = notes_of(error).attempt
        operands = list(tensors_in([attempt.call.args, attempt.call.kwargs])) if attempt else []
        if not self._in_vain() or (operands and all(tensor.numel() for tensor in operands)):
            return None
        trees = {path: ast.parse(source.code) for path, source in self.run.code.sources.items()}
        for place, sought in reversed(self._in_vain()):
            if any(map(Dependents(trees, place).include, diagnosis.stack)):
                return Diagnosis(NoFiles(sought, diagnosis.ending), diagnosis.stack)
        return None

    def _in_vain(self) -> list[tuple[Span, str]]:
        return [(place, sought) for place, sought in list(self._searches.items()) if sought]

    def _search(
        self, test: Callable[..., str | None], original: Original, /, *args: Any, **kwargs: Any
    ) -> Any:
        result, code, frame = original(*args, **kwargs), self.run.code, sys._getframe(2)
        if (
            frame.f_code.co_filename in code.sources
            and self._searches.get(place := code.stack(frame)[0], "") is not None
        ):
            # A lazy search has yet to reject its arguments.
            with suppress(OSError, TypeError, ValueError, NotImplementedError):
                self._searches[place] = test(original, args, kwargs)
        return result


def _folder_without_data(_original: Original, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
    folder = os.fsdecode(args[0] if args else kwargs.get("path") or kwargs.get("top") or os.curdir)
    for _, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".")]
        if not all(map(_NOT_DATA.match, names)):
            return None
    return folder


def _pattern_without_data(original: Original, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
    if all(_NOT_DATA.match(os.path.basename(os.fsdecode(path))) for path in original(*args, **kwargs)):
        named = [kwargs[name] for name in ("root_dir", "pathname", "pattern") if kwargs.get(name)]
        return os.path.join(*map(os.fsdecode, (*args, *named) if "pattern" in kwargs else (*named, *args)))
    return None
