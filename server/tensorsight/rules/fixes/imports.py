"""Writes a qualified name as a file would, and adds the import that it needs."""

from __future__ import annotations

import ast

from tensorsight.core.source import Edit, Span
from tensorsight.rules.context import Site
from tensorsight.rules.fixes.edits import Edits
from tensorsight.static.syntax.tree import ParsedFile


def spell(site: Site, name: str) -> tuple[str, Edits | None]:
    """How to write a qualified name at this place, and the import to add. None if it cannot be written."""
    file = site.file
    fitting = [
        (len(full), alias) for alias, full in file.imports.items() if f"{name}.".startswith(f"{full}.")
    ]
    if fitting:
        length, alias = max(fitting)
        return alias + name[length:], []
    return name, _add_import(file, name.partition(".")[0])


def _add_import(file: ParsedFile, module: str) -> Edits:
    body = file.tree.body[int(ast.get_docstring(file.tree) is not None) :]
    # A notebook's magic is a number in the tree, and must stay first in its cell.
    code = (item for item in body if not file.source.line(item.lineno).lstrip().startswith("%"))
    first = next(item for item in code if getattr(item, "module", None) != "__future__")
    line = min(item.lineno for item in (first, *getattr(first, "decorator_list", ())))
    return [Edit(Span(file.path, line, 1, line, 1), f"import {module}{file.source.newline}")]
