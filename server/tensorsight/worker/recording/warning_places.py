"""Gives a warning the line that it has in a plain run, where no frame of the worker lies in between."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from types import FrameType
from typing import Any

import torch

from tensorsight.worker.base import WORKER_FOLDER
from tensorsight.worker.base.features import Feature
from tensorsight.worker.base.patches import Patch, wrap

_DISPATCH = torch.overrides.__file__
_BETWEEN = (WORKER_FOLDER, _DISPATCH)


class WarningPlaces(Feature):
    def patches(self) -> Iterator[Patch]:
        yield wrap("warnings:_showwarnmsg", _show, "a warning would name a line of the worker")

    def start(self, on_removal: ExitStack) -> None:
        # The filters, and showing a warning only once, must go by its true place.
        warnings.filterwarnings("always", module=r"tensorsight\.worker\.")
        on_removal.callback(_remove_filter, warnings.filters[0])


def _remove_filter(entry: object) -> None:
    filters: Any = warnings.filters
    if entry in filters:
        filters.remove(entry)


def _show(original: Callable[[Any], None], warning: Any) -> None:
    if not warning.filename.startswith(WORKER_FOLDER):
        original(warning)
        return
    frames = list(_outwards(sys._getframe(2)))  # past the patch
    places = [(frame.f_code.co_filename, frame.f_lineno) for frame in frames]
    plain = [
        frame
        for frame, (called, _) in zip(frames, [("", 0), *places], strict=False)
        # A function that hands itself to a mode is there twice.
        if not frame.f_code.co_filename.startswith(_BETWEEN) and called != _DISPATCH
    ]
    if not plain or (place := (warning.filename, warning.lineno)) not in places:
        return
    frame = plain[min(places.index(place), len(plain) - 1)]
    names = frame.f_globals
    warnings.warn_explicit(
        warning.message,
        warning.category,
        frame.f_code.co_filename,
        frame.f_lineno or 0,
        names.get("__name__", "<string>"),
        names.setdefault("__warningregistry__", {}),
    )


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back
