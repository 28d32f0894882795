"""Finds the rules, so that adding a rule is adding a file."""

from __future__ import annotations

import importlib
import pkgutil
from functools import cache

from tensorsight import rules
from tensorsight.rules.rule import Rule


@cache
def rules_by_name() -> dict[str, Rule]:
    found = {}
    for module in pkgutil.walk_packages(rules.__path__, f"{rules.__name__}."):
        declared = getattr(importlib.import_module(module.name), "check", None)
        if isinstance(declared, Rule):
            found[declared.name] = declared
    return dict(sorted(found.items()))
