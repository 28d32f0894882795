"""Takes a glimpse of a live value, which runs none of its code and keeps it no longer alive."""

from __future__ import annotations

from itertools import islice
from typing import Any

import torch

from tensorsight.core.glimpses import Glimpse
from tensorsight.worker.base import identity

_PLAIN = frozenset({type(None), bool, int, float})
_LONGEST_STRING = 120
_MOST_KEYS = 24
_LARGEST_INTEGER = 2**53


def glimpse_of(value: Any) -> Glimpse:
    return Glimpse(*parts_of(value))


def parts_of(value: Any) -> tuple[str, Any, int]:
    """The fields of a `Glimpse`, which a probe has no time to build."""
    kind = type(value)
    # NaN is left out, as it equals nothing.
    if kind in _PLAIN and (not value or -_LARGEST_INTEGER < value < _LARGEST_INTEGER):
        return kind.__name__, value, 0
    if kind is str and len(value) <= _LONGEST_STRING:
        return "str", value, 0
    if kind is torch.dtype:
        return "dtype", str(value), 0
    # Libraries copy a dict as they pass it on, so its keys say more than its identity.
    if kind is dict and (keys := tuple([key for key in islice(value, _MOST_KEYS) if type(key) is str])):
        return "dict", keys, 0
    return kind.__name__, None, identity(value)
