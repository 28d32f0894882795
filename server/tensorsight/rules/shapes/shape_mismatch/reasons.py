"""Rival explanations of one failure."""

from __future__ import annotations

from typing import NamedTuple

from tensorsight.rules.rule import Fault


class Guess(NamedTuple):
    """One explanation. The lower its rank, the more often it is what went wrong."""

    rank: float
    fault: Fault
