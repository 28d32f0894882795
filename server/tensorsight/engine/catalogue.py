"""The rules, for front ends to list and explain."""

from __future__ import annotations

from tensorsight.rules.registry import rules_by_name
from tensorsight.rules.rule import Rule

__all__ = ["Rule", "all_rules", "find_rule"]


def all_rules() -> list[Rule]:
    return list(rules_by_name().values())


def find_rule(name: str) -> Rule | None:
    return rules_by_name().get(name)
