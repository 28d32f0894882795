"""Recognises an op that repeats an earlier one, so that recording it takes one look-up."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from tensorsight.core.evidence import Node
from tensorsight.worker.base import identity
from tensorsight.worker.base.compat import base_of
from tensorsight.worker.recording.graph import Memory, Tracked

_HASHABLE = frozenset({int, bool, str, type(None), type(...), torch.dtype, torch.Size})
_TENSORS = frozenset({torch.Tensor, torch.nn.Parameter})
_MOST_KEPT = 50_000
_SMALL = 2**14

Operands = list[tuple[Memory, Node]]


class Repeat(NamedTuple):
    node: Node
    dtype: torch.dtype
    has_base: bool
    is_small: bool
    # Makes the call with less work than the modes below the recorder would.
    shortcut: Callable[..., Any] | None


class Repeats:
    """`known` has the node that a call with each key gave, where that made one tensor and changed none.

    `exported` holds the ids of the numbers that were taken out of the graph, and may come back in.
    """

    def __init__(self, tracked: dict[int, Tracked]) -> None:
        self.known: dict[tuple[Any, ...], Repeat] = {}
        self.exported: set[int] = set()
        self._tracked = tracked

    def describe(self, values: Any, key: list[Any], operands: Operands) -> bool:
        """Add arguments to a key and their tensors to `operands`. False if that would not tell them apart."""
        for value in values:
            kind = type(value)
            if kind in _TENSORS:
                if (tracked := self._tracked.get(identity(value))) is None:
                    return False
                key.append(tracked.node)
                operands.append((tracked.memory, tracked.node))
            elif kind in _HASHABLE or (kind is float and identity(value) not in self.exported):
                key.append(value)
            elif kind is tuple or kind is list:
                key.append((kind, len(value)))
                if len(value) > 8 or not self.describe(value, key, operands):
                    return False
            elif kind is slice and {type(value.start), type(value.stop), type(value.step)} <= _HASHABLE:
                key.append((value.start, value.stop, value.step))
            else:
                return False
        return True

    def keep(
        self, key: tuple[Any, ...], node: Node, result: torch.Tensor, shortcut: Callable[..., Any] | None
    ) -> None:
        if len(self.known) > _MOST_KEPT:
            self.known.clear()
        shapes = (item.facts.shape or () for item in (node, *node.inputs))
        is_small = all(math.prod(size or 0 for size in shape) < _SMALL for shape in shapes)
        self.known[key] = Repeat(node, result.dtype, base_of(result) is not None, is_small, shortcut)
