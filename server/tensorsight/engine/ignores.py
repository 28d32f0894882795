"""Applies `# tensorsight: ignore` comments to findings, and writes such comments."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from tensorsight.core.comments import TRACE_WORDS, Directive, directives, ignored_names, line_for_comment
from tensorsight.core.files import config_language
from tensorsight.core.findings import Finding, Fix
from tensorsight.core.source import Edit, Source, Span
from tensorsight.rules import unused_ignore
from tensorsight.rules.registry import rules_by_name
from tensorsight.rules.rule import Fault
from tensorsight.static.syntax.tree import ParsedFile

_UNUSED = unused_ignore.check


def apply(
    file: ParsedFile, findings: list[Finding], *, is_conclusive: Callable[[str], bool]
) -> list[Finding]:
    """The findings that this file's comments leave, and a hint for each comment that does nothing.

    `is_conclusive` says whether a rule's silence is final. It is asked only about rules that exist.
    """
    comments = directives(file.source)
    kept = [item for item in findings if not any(_hides(comment, item) for comment in comments)]
    if not comments or not is_conclusive(_UNUSED.name):
        return kept
    # A syntax error may hide the very finding that a comment is there for.
    final = (lambda _: False) if file.problems else is_conclusive
    faults = [fault for comment in comments for fault in _faults(file.source, comment, findings, final)]
    return kept + [_UNUSED.finding(fault, "static") for fault in faults]


def ignore_fix(source: Source, finding: Finding) -> Fix | None:
    """Adds the finding's rule to a comment on its lines, or adds a comment."""
    language = config_language(source.path)
    # JSON has no comments, and one inside a value of several lines would become part of it.
    if (
        finding.rule == _UNUSED.name
        or language == "json"
        or (language and finding.span.end_line > finding.span.line)
    ):
        return None
    title = f"ignore `{finding.rule}` on this line"
    nearby = [comment for comment in directives(source) if _covers(comment, finding.span)]
    for comment in nearby:
        if names := ignored_names(comment):
            return Fix("comment", title, (Edit(names[-1].span.end, f", {finding.rule}"),))
    line = line_for_comment(source, finding.span.line)
    # These would take the new comment for part of their argument.
    if line > len(source.lines) or any(
        item.span.line == line and item.word in TRACE_WORDS for item in nearby
    ):
        return None
    text = source.line(line)
    end = Span(source.path, line, len(text.rstrip()) + 1, line, len(text) + 1)
    return Fix("comment", title, (Edit(end, f"  # tensorsight: ignore[{finding.rule}]"),))


def _covers(comment: Directive, span: Span) -> bool:
    return (
        span.path == comment.span.path
        and span.line <= comment.span.line
        and comment.first_line <= span.end_line
    )


def _hides(comment: Directive, finding: Finding) -> bool:
    names = ignored_names(comment) if _covers(comment, finding.span) else None
    return names is not None and (not names or any(name.text == finding.rule for name in names))


def _faults(
    source: Source, comment: Directive, findings: list[Finding], is_conclusive: Callable[[str], bool]
) -> Iterator[Fault]:
    rules, names = rules_by_name(), ignored_names(comment)
    found = {finding.rule for finding in findings if _covers(comment, finding.span)}
    if names is None:
        if comment.word not in TRACE_WORDS:
            yield unused_ignore.unreadable(comment)
    elif not names:
        if not found and all(is_conclusive(name) for name, rule in rules.items() if not rule.optional):
            yield unused_ignore.unused_comment(source, comment)
    elif all(name.text != _UNUSED.name for name in names):
        unused = [
            name
            for name in names
            if name.text not in rules or (name.text not in found and is_conclusive(name.text))
        ]
        yield from unused_ignore.unused_names(source, comment, names, unused, rules)
