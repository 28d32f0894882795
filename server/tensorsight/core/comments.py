"""Reads `# tensorsight: ...` comments."""

from __future__ import annotations

import re
from typing import NamedTuple

from tensorsight.core.files import config_language
from tensorsight.core.lexing import skeleton
from tensorsight.core.source import Source, Span

TRACE_WORDS = ("trace", "args", "command")
WORDS = ("ignore", *TRACE_WORDS)

# Those about a trace take the rest of the line. Any other ends where the next tool's comment starts.
_DIRECTIVE = re.compile(
    r"(?<![^\s#])#\s*tensorsight:\s*(?:(trace|args|command)\b(.*\S|)|([\w-]*)((?:\s*[^\s#])*))",
)
_NAME = r"[^\s,\[\]]+"
_NAMES = re.compile(rf"\[\s*{_NAME}(?:\s*,\s*{_NAME})*[\s,]*\]")
_NO_NAMES = re.compile(r"$|--?\s")


class Directive(NamedTuple):
    """`# tensorsight: trace Net(8)` has the word "trace" and the argument "Net(8)".

    It speaks for the lines from `first_line` to its own: those before it end in a backslash or
    inside a string, and cannot have a comment.
    """

    word: str
    argument: str
    span: Span
    first_line: int


class Name(NamedTuple):
    text: str
    span: Span


def directives(source: Source) -> list[Directive]:
    if "tensorsight:" not in source.text:
        return []
    found, first_line = [], 1
    for line, bare in enumerate(_skeleton(source), start=1):
        if bare.endswith("#"):
            start = len(bare) - 1
            for match in _DIRECTIVE.finditer(source.line(line)[start:]):
                word, argument = match.group(1, 2) if match[1] else match.group(3, 4)
                span = Span(source.path, line, start + match.start() + 1, line, start + match.end() + 1)
                found.append(Directive(word, argument.strip(), span, first_line))
        if not bare.endswith("\\"):
            first_line = line + 1
    return found


def ignored_names(directive: Directive) -> list[Name] | None:
    """The rules that an `ignore` lists. An empty list stands for all; None means it is no valid `ignore`."""
    if directive.word != "ignore":
        return None
    listed = _NAMES.match(directive.argument)
    if listed is None:
        return [] if _NO_NAMES.match(directive.argument) else None
    span = directive.span
    start = span.end_column - len(directive.argument)
    return [
        Name(name[0], span._replace(column=start + name.start(), end_column=start + name.end()))
        for name in re.finditer(_NAME, listed[0])
    ]


def line_for_comment(source: Source, line: int) -> int:
    """The first line from this one on that can end in a comment."""
    lines = _skeleton(source)
    while line <= len(lines) and lines[line - 1].endswith("\\"):
        line += 1
    return line


def _skeleton(source: Source) -> list[str]:
    if config_language(source.path) != "yaml":
        return skeleton(source.code)
    # A quote or a backslash inside a plain value means nothing to YAML.
    return skeleton(re.sub(r"""(?<=\w)['"](?=\w)|\\(?=[\r\n])""", "_", source.text))
