"""The small set of edits that fixes are made of. Each keeps the comments and layout around it."""

from __future__ import annotations

import ast
from collections.abc import Iterable

from tensorsight.core.findings import Fix, FixKind, Resize, Safety
from tensorsight.core.lexing import skeleton
from tensorsight.core.source import Edit, Span
from tensorsight.rules.context import Site
from tensorsight.rules.fixes.imports import added_name, is_under, spell

Edits = list[Edit]

_ATOMS = (ast.Name, ast.Attribute, ast.Call, ast.Subscript, ast.List, ast.Dict, ast.ListComp)


def fix(
    kind: FixKind,
    title: str,
    *parts: Iterable[Edit] | None,
    safety: Safety = "review",
    subject: str = "",
    resize: Resize | None = None,
) -> Fix | None:
    """A fix, or None if one of its parts could not be made."""
    if any(part is None for part in parts):
        return None
    edits = dict.fromkeys(edit for part in parts for edit in part or ())
    # An import goes above whatever else is inserted in its place.
    first = [
        edit for edit in edits if added_name(edit) and sum(edit.span == at.span.start for at in edits) > 1
    ]
    return Fix(kind, title, tuple(dict.fromkeys([*first, *edits])), safety, subject=subject, resize=resize)


def combined(kind: FixKind, title: str, *fixes: Fix | None) -> Fix | None:
    return fix(kind, title, *(part.edits if part else None for part in fixes))


def replace(site: Site, text: str) -> Edits:
    return [Edit(site.span, text)]


def has_comment(site: Site) -> bool:
    """Whether writing this anew would drop a comment."""
    return any(line.endswith("#") for line in skeleton(site.text))


def wrap(site: Site, before: str, after: str) -> Edits:
    return [Edit(site.span.start, before), Edit(site.span.end, after)]


def atom(site: Site) -> str:
    """The expression's text, in brackets unless it can take a `.method()` as it is."""
    return site.text if isinstance(site.node, _ATOMS) else f"({site.text})"


def append(site: Site, suffix: str) -> Edits:
    """Add `.method()` to an expression."""
    if isinstance(site.node, _ATOMS):
        return [Edit(site.span.end, suffix)]
    return wrap(site, "(", f"){suffix}")


def operate(site: Site, suffix: str) -> Edits:
    """Add an operator and its operand, as in `x - 1`, with brackets where they are needed."""
    parent = site.file.parent(site.node)
    binds_tighter = isinstance(parent, ast.Attribute | ast.BinOp | ast.UnaryOp | ast.Starred) or (
        isinstance(parent, ast.Subscript) and parent.value is site.node
    )
    inner = ("", "") if isinstance(site.node, (*_ATOMS, ast.Constant)) else ("(", ")")
    outer = ("(", ")") if binds_tighter else ("", "")
    return [edit for edit in wrap(site, outer[0] + inner[0], inner[1] + suffix + outer[1]) if edit.text]


def rename(site: Site, name: str) -> Edits:
    """Change the last name of an attribute, or of what a call calls, to another of the same owner.

    There are no edits if that cannot be written here, and a fix without edits is not offered.
    """
    node = site.node.func if isinstance(site.node, ast.Call) else site.node
    span = site.file.span(node)
    if isinstance(node, ast.Attribute):
        return [Edit(span._replace(line=span.end_line, column=span.end_column - len(node.attr)), name)]
    scopes = site.file.scopes
    if isinstance(node, ast.Name) and not scopes.bindings(node.id, node):
        # The star import that brought the old name brings the new one.
        return [] if scopes.bindings(name, node) else [Edit(span, name)]
    home = (scopes.qualified(node) or "").rpartition(".")[0]
    if not is_under(home, "torch"):
        return []
    text, imports = spell(site.to(node), f"{home}.{name}")
    return [] if imports is None else [Edit(span, text), *imports]


def respell(site: Site, wrong: str, right: str) -> Edits | None:
    """Change a name where it stands in a variable, an attribute, a keyword or a key's string."""
    source, (start, _) = site.file.source, site.file.source.offsets_of(site.span)
    at = site.text.rfind(wrong) if isinstance(site.node, ast.Attribute) else site.text.find(wrong)
    return [Edit(source.span_of(start + at, start + at + len(wrong)), right)] if at >= 0 else None


def set_keyword(site: Site, name: str, value: str) -> Edits | None:
    call = site.node
    if not isinstance(call, ast.Call):
        return None
    for keyword in call.keywords:
        if keyword.arg == name:
            return replace(site.to(keyword.value), value)
    if any(isinstance(item, ast.GeneratorExp) for item in call.args) and len(call.args) == 1:
        return None
    span = site.span
    closing = Span(span.path, span.end_line, span.end_column - 1, span.end_line, span.end_column - 1)
    given = [site.file.span(item) for item in (*call.args, *call.keywords)]
    if not given:
        return [Edit(closing, f"{name}={value}")]
    last = max(given)
    between = site.file.source.text_of(Span(span.path, last.end_line, last.end_column, *closing[3:]))
    if ")" not in between.partition("#")[0]:
        return [Edit(last.end, f", {name}={value}")]
    # The last argument is in brackets of its own.
    return [Edit(closing, f"{'' if between.rstrip().endswith(',') else ','} {name}={value}")]


def remove_argument(site: Site, given: ast.expr | ast.keyword) -> Edits | None:
    call = site.node
    assert isinstance(call, ast.Call)
    spans = sorted(site.file.span(item) for item in (*call.args, *call.keywords))
    own = site.file.span(given)
    at = spans.index(own)
    if at > 0:
        gap = Span(own.path, *spans[at - 1][3:], *own[1:3])
    else:
        gap = Span(
            own.path, *own[3:], *(spans[1][1:3] if len(spans) > 1 else (site.span[3], site.span[4] - 1))
        )
    if site.file.source.text_of(gap).strip() not in (",", ""):
        return None
    return [Edit(Span(own.path, *min(own[1:3], gap[1:3]), *max(own[3:], gap[3:])), "")]


def swap(first: Site, second: Site) -> Edits:
    return [*replace(first, second.text), *replace(second, first.text)]


def indentation(site: Site) -> str | None:
    """What stands before a statement on its line, if that is only blank."""
    span = site.statement.span
    before = site.file.source.line(span.line)[: span.column - 1]
    return None if before.strip() else before.rpartition("\f")[2]


def insert_before(site: Site, *lines: str) -> Edits | None:
    """Add statements before the one that holds this site."""
    indent, source = indentation(site), site.file.source
    if indent is None or source.line(site.statement.span.line).lstrip().startswith("elif"):
        return None
    return [Edit(site.statement.span.start, "".join(f"{line}{source.newline}{indent}" for line in lines))]


def insert_after(site: Site, *lines: str) -> Edits | None:
    indent, source, span = indentation(site), site.file.source, site.statement.span
    if indent is None or not _ends_line(site.statement):
        return None
    column = len(source.line(span.end_line)) + 1
    end = Span(span.path, span.end_line, column, span.end_line, column)
    return [Edit(end, "".join(f"{source.newline}{indent}{line}" for line in lines))]


def delete_statement(site: Site) -> Edits | None:
    statement, source = site.statement, site.file.source
    span = statement.span
    assert isinstance(statement.node, ast.stmt)
    if indentation(site) is None or not _ends_line(statement):
        return None
    if len(site.file.block_of(statement.node)) == 1:
        return replace(statement, "pass")
    if "#" in source.line(span.end_line)[span.end_column - 1 :]:
        return [
            Edit(span._replace(end_column=source.line(span.end_line).index("#", span.end_column - 1) + 1), "")
        ]
    if span.line == 1 or any(cell.first_line == span.line for cell in source.cells):
        return [Edit(span, "")]
    return [Edit(Span(span.path, span.line - 1, len(source.line(span.line - 1)) + 1, *span[3:]), "")]


def move_statement(site: Site, anchor: Site, after: bool) -> Edits | None:
    """Move a one-line statement next to another."""
    text = site.statement.text
    removal = delete_statement(site)
    insertion = (insert_after if after else insert_before)(anchor, text)
    return None if removal is None or insertion is None or "\n" in text else removal + insertion


def enclose(first: Site, last: Site, header: str) -> Edits | None:
    """Put a run of statements under a `with` or an `if`."""
    indent, source = indentation(first), first.file.source
    start, end = first.statement.span, last.statement.span
    text = source.text_of(Span(*start[:3], *end[3:]))
    # Indenting would change a string that spans lines, and means nothing across cells.
    if indent is None or any(mark in text for mark in ('"""', "'''", "\\")):
        return None
    if source.in_cell(start)[0] != source.in_cell(end)[0]:
        return None
    step = "\t" if "\t" in indent else "    "
    edits = [Edit(start.start, f"{header}{source.newline}{indent}{step}")]
    later = [line for line in range(start.line + 1, end.end_line + 1) if source.line(line).strip()]
    # Indentation counts from after a form feed.
    columns = {line: 1 + len(source.line(line)) - len(source.line(line).lstrip("\f")) for line in later}
    return edits + [Edit(Span(start.path, line, at, line, at), step) for line, at in columns.items()]


def _ends_line(statement: Site) -> bool:
    span = statement.span
    rest = statement.file.source.line(span.end_line)[span.end_column - 1 :].strip()
    return not rest or rest.startswith("#")
