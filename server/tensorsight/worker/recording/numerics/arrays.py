"""Finds the expression at which a NumPy array or a pandas table first held a NaN or an infinity."""

from __future__ import annotations

import sys
from collections import OrderedDict
from typing import Any

from tensorsight.core.evidence import Birth, Node
from tensorsight.core.facts import TensorFacts
from tensorsight.core.ops import Marker
from tensorsight.core.source import Span
from tensorsight.worker.recording.recorder import Recorder

_KEPT = 256
# A larger one that was finite is read once, since a data set looks at it again for every sample.
_LARGE = 2**16


class Arrays:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        # By id, each with the array, so that the id stays its own.
        self._known: OrderedDict[int, tuple[Any, Birth | None]] = OrderedDict()
        self._latest: tuple[Span, Birth] | None = None

    def births_of(self, value: Any) -> tuple[Birth, ...]:
        birth = self._known.get(id(value), (None, None))[1]
        return (birth,) if birth else ()

    def see(self, value: Any, marker: str) -> None:
        if type(value).__name__ not in ("ndarray", "DataFrame", "Series"):
            return
        span = self._recorder.code.place(marker)[0]
        if id(value) in self._known:
            self._known.move_to_end(id(value))
        elif (birth := self._birth(value, span)) or value.size > _LARGE:
            self._known[id(value)] = value, birth
            if len(self._known) > _KEPT:
                self._known.popitem(last=False)
        for birth in self.births_of(value):
            self._latest = span, birth

    def _birth(self, value: Any, span: Span) -> Birth | None:
        numpy = sys.modules["numpy"]
        array = numpy.asarray(value.select_dtypes("floating") if hasattr(type(value), "columns") else value)
        if array.dtype.kind != "f" or (finite := numpy.isfinite(array)).all():
            return None
        # It was computed from a part of this expression that had one already.
        if self._latest and span != self._latest[0] and span.contains(self._latest[0]):
            return self._latest[1]
        index = tuple(map(int, numpy.unravel_index(finite.argmin(), array.shape)))
        stack = self._recorder.code.extended(self._recorder.here()[1:], span)
        node = Node(Marker.ARRAY, TensorFacts(array.shape, str(array.dtype)), stack)
        if hasattr(type(value), "columns"):
            node.options["column"] = str(value.select_dtypes("floating").columns[index[1]])
        return Birth(node, float(array[index]), index)
