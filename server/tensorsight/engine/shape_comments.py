"""Writes what is known of a line's tensors into a comment."""

from __future__ import annotations

from collections.abc import Sequence

from tensorsight.core.comments import line_for_comment
from tensorsight.core.findings import Fix
from tensorsight.core.lexing import skeleton
from tensorsight.core.source import Edit, Source
from tensorsight.engine.results import TensorView


def shape_comment(source: Source, views: Sequence[TensorView], line: int) -> Fix | None:
    """None if the line has a comment already, or nothing on it has a current shape."""
    shapes = [
        (view.text, " or ".join(facts.shape_text(dims) for facts, dims in view.states()))
        for view in views
        if view.span.line == line
        and not view.stale
        and all(facts.shape is not None and None not in facts.shape for facts in view.facts)
    ]
    line = line_for_comment(source, line)
    if not shapes or line > len(source.lines) or skeleton(source.code)[line - 1].endswith("#"):
        return None
    text = shapes[0][1] if len(shapes) == 1 else ", ".join(f"{name}: {shape}" for name, shape in shapes)
    return Fix(
        "comment",
        f"insert the shape comment `# {text}`",
        (Edit(source.line_span(line).end, f"  # {text}"),),
        "safe",
    )
