"""The fix for a tensor that a module keeps as a plain attribute."""

from __future__ import annotations

import ast

from tensorsight.core.findings import Fix
from tensorsight.core.source import Edit, Span
from tensorsight.rules.context import Site
from tensorsight.rules.fixes import edits


def as_buffer(statement: Site) -> Fix | None:
    """Leaves the `state_dict` as it is, so that saved checkpoints still load."""
    assert isinstance(statement.node, ast.Assign)
    target, value = statement.node.targets[0], statement.to(statement.node.value)
    name = getattr(target, "attr", "")
    opening = Edit(Span(*statement.span[:3], *value.span[1:3]), f'self.register_buffer("{name}", ')
    closing = Edit(Span(*value.span.end[:3], *statement.span[3:]), ", persistent=False)")
    title = f"register `{name}` as a buffer, so that it follows the module"
    return edits.fix("register", title, [opening, closing], subject=name)
