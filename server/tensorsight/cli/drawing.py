"""Draws source text: with spans marked, as a change, or with facts beside it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import TYPE_CHECKING, NamedTuple

from tensorsight.cli.terminal import Line, harmless, width
from tensorsight.core.source import Source, Span

if TYPE_CHECKING:
    from tensorsight.engine.results import TensorView

MAX_LINE_LENGTH = 160
MAX_CHANGED_LINES = 12
MAX_FACTS_COLUMN = 64
MAX_STATES = 3


class Mark(NamedTuple):
    span: Span
    symbol: str
    label: str
    style: str


def snippet(source: Source, marks: Sequence[Mark]) -> Iterator[Line]:
    """The first line of each mark, underlined."""
    numbers = sorted({mark.span.line for mark in marks if mark.span.line <= len(source.lines)})
    gutter = _gutter(source, numbers)
    for previous, number in zip([None, *numbers], numbers, strict=False):
        if previous == number - 2:
            yield [_margin(source, number - 1, gutter), _clipped(source.line(number - 1))]
        elif previous is not None and previous < number - 2:
            yield [("...", "blue")]
        here = [mark for mark in marks if mark.span.line == number]
        text = source.line(number)
        # A very long line is shown from just before its first mark.
        skipped = max(0, min(mark.span.column for mark in here) - 20) if len(text) > MAX_LINE_LENGTH else 0
        lead = "..." if skipped else ""
        visible = text[skipped : skipped + MAX_LINE_LENGTH]
        yield [_margin(source, number, gutter), lead + _clipped(text[skipped:])]
        for span, symbol, label, style in here:
            start = span.column - 1 - skipped
            end = span.end_column - 1 - skipped if span.end_line == number else len(visible)
            indent = " " * width(lead + harmless(visible[:start]))
            underline = symbol * max(1, width(harmless(visible[start:end])))
            yield [(f"{'':{gutter}} | ", "blue"), indent, (f"{underline} {label}".rstrip(), style)]


def difference(before: Source, after: Source) -> Iterator[Line]:
    """The lines that a fix removes and adds."""
    changed: list[tuple[Source, int, str, str]] = []
    for kind, old, old_end, new, new_end in SequenceMatcher(None, before.lines, after.lines).get_opcodes():
        if kind != "equal":
            changed += [(before, index + 1, "-", "red") for index in range(old, old_end)]
            changed += [(after, index + 1, "+", "green") for index in range(new, new_end)]
    gutter = max((_gutter(source, [number]) for source, number, _, _ in changed), default=0)
    for source, number, sign, style in changed[:MAX_CHANGED_LINES]:
        yield [(f"{_own_number(source, number):{gutter}} {sign} {_clipped(source.line(number))}", style)]
    if len(changed) > MAX_CHANGED_LINES:
        yield [(f"... and {len(changed) - MAX_CHANGED_LINES} more", "dim")]


def annotated(source: Source, views: Sequence[TensorView]) -> Iterator[Line]:
    """The whole text, with the facts of each assignment beside it."""
    by_line = defaultdict(list)
    for view in sorted(views, key=lambda view: view.span):
        by_line[view.span.line].append(view)
    texts = {number: _clipped(source.line(number)) for number in range(1, len(source.lines) + 1)}
    longest = max((width(harmless(source.line(number))) for number in by_line), default=0)
    column = min(longest, MAX_FACTS_COLUMN)
    gutter = _gutter(source, list(texts))
    cell_starts = {cell.first_line: cell.number for cell in source.cells}
    for number, text in texts.items():
        if number in cell_starts:
            yield [(f"cell {cell_starts[number]}", "blue")]
        line: list[str | tuple[str, str]] = [_margin(source, number, gutter), text]
        if number in by_line:
            facts = "; ".join(map(_facts, by_line[number]))
            line += [" " * (column - width(harmless(text))), (f"  # {facts}", "cyan")]
        yield line


def _facts(view: TensorView) -> str:
    states = [facts.describe(dims) for facts, dims in view.states()[:MAX_STATES]]
    more = ["..."] if len(view.states()) > MAX_STATES else []
    values = f" ({view.summary.describe()})" if view.summary else ""
    return f"{view.text}: {' | '.join(states + more)}{values}{'' if view.traced else ' (inferred)'}"


def _own_number(source: Source, number: int) -> int:
    """In a notebook, a line's number within its cell."""
    return source.in_cell(Span(source.path, number, 1, number, 1))[1].line


def _gutter(source: Source, numbers: Sequence[int]) -> int:
    return max([2, *(len(str(_own_number(source, number))) for number in numbers)])


def _margin(source: Source, number: int, gutter: int) -> tuple[str, str]:
    return f"{_own_number(source, number):{gutter}} | ", "blue"


def _clipped(text: str) -> str:
    return text if len(text) <= MAX_LINE_LENGTH else f"{text[:MAX_LINE_LENGTH]}..."
