"""Finds the rules, so that adding a rule is adding a file."""

from __future__ import annotations

import importlib
import os
from collections.abc import Iterator
from functools import cache

from tensorsight.rules.rule import Rule


@cache
def rules_by_name() -> dict[str, Rule]:
    found = {}
    for name in _modules():
        declared = getattr(importlib.import_module(name), "check", None)
        if isinstance(declared, Rule):
            found[declared.name] = declared
    return dict(sorted(found.items()))


def _modules() -> Iterator[str]:
    """`pkgutil.walk_packages` does the same, and adds more to the start of every command."""
    root = os.path.dirname(__file__)
    for folder, inner, files in os.walk(root):
        inner[:] = sorted(name for name in inner if name.isidentifier() and name != "__pycache__")
        package = f"{__package__}{folder.removeprefix(root).replace(os.sep, '.')}"
        for name, extension in sorted(map(os.path.splitext, files)):
            if extension == ".py" and name.isidentifier():
                yield package if name == "__init__" else f"{package}.{name}"
