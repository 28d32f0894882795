from __future__ import annotations

import difflib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from tensorsight.core.comments import WORDS, Directive, Name
from tensorsight.core.findings import Fix
from tensorsight.core.settings import did_you_mean
from tensorsight.core.source import Edit, Source, Span
from tensorsight.rules.context import Context
from tensorsight.rules.rule import Fault, rule


@rule("unused-ignore", "hint", "source")
def check(context: Context) -> Sequence[Fault]:
    """A `# tensorsight:` comment has no effect.

    It ignores a rule that finds nothing on its line, names a rule that does not exist, or cannot be
    read. Left in place, it would hide the next fault on that line, or fail to hide this one. A rule
    that is turned off is left alone, and one that a trace could fire counts only after a complete
    trace. Add `unused-ignore` to the comment's list to keep the comment regardless.

    Bad:

    ```python
    norm = nn.BatchNorm1d(64)  # tensorsight: ignore[batchnorm-eps]
    ```

    Good:

    ```python
    norm = nn.BatchNorm1d(64, 0.8)  # tensorsight: ignore[batchnorm-eps]
    ```
    """
    # These faults depend on what all other rules found, so the engine asks the functions below last.
    return ()


def unreadable(comment: Directive) -> Fault:
    if comment.word == "ignore":
        message = "this comment ignores nothing: write `# tensorsight: ignore[rule, rule]`"
    else:
        advice = did_you_mean(comment.word, list(WORDS))
        message = f"`# tensorsight:` must be followed by one of {', '.join(WORDS)}{advice}"
    return Fault(comment.span, message, "has no effect")


def unused_comment(source: Source, comment: Directive) -> Fault:
    message = f"there is no finding to ignore on this line{_placement(source, comment)}"
    return Fault(comment.span, message, "unused", fixes=[_without_comment(source, comment)])


def unused_names(
    source: Source, comment: Directive, names: list[Name], unused: Collection[Name], known: Collection[str]
) -> Iterator[Fault]:
    meant = {
        name: close[0]
        for name in unused
        if name.text not in known and (close := difflib.get_close_matches(name.text, known, n=1))
    }
    kept = [name for name in names if name not in unused or name in meant]
    for name in unused:
        removal = (
            _without_name(names, name, kept) if set(kept) - {name} else _without_comment(source, comment)
        )
        if name.text in known:
            message = f"there is no `{name.text}` finding on this line{_placement(source, comment)}"
            yield Fault(name.span, message, "unused", fixes=[removal])
        elif name in meant:
            spelling = Fix("comment", f"write `{meant[name]}`", (Edit(name.span, meant[name]),))
            message = f"unknown rule `{name.text}` (did you mean `{meant[name]}`?)"
            yield Fault(name.span, message, "unknown", fixes=[spelling, replace(removal, safety="review")])
        else:
            yield Fault(name.span, f"unknown rule `{name.text}`", "unknown", fixes=[removal])


def _placement(source: Source, comment: Directive) -> str:
    alone = source.line(comment.span.line).lstrip().startswith("#")
    return "; an ignore comment goes at the end of the finding's own line" if alone else ""


def _without_name(names: list[Name], name: Name, kept: list[Name]) -> Fix:
    """The comma on the side of a name that stays goes too, so that several removals can be combined."""
    at = names.index(name)
    if any(other in kept for other in names[:at]):
        span = name.span._replace(column=names[at - 1].span.end_column)
    else:
        span = name.span._replace(end_column=names[at + 1].span.column)
    return Fix("comment", f"remove `{name.text}` from the comment", (Edit(span, ""),), "safe")


def _without_comment(source: Source, comment: Directive) -> Fix:
    path, line, column, _, end_column = comment.span
    text = source.line(line)
    before, after = text[: column - 1].rstrip(), text[end_column - 1 :].lstrip()
    if after:
        span = Span(path, line, column, line, len(text) - len(after) + 1)
    # After a backslash the line must stay, or the next one would join the statement.
    elif before or source.in_cell(comment.span)[1].line == 1 or source.line(line - 1).endswith("\\"):
        span = Span(path, line, len(before) + 1, line, len(text) + 1)
    else:
        span = Span(path, line - 1, len(source.line(line - 1)) + 1, line, len(text) + 1)
    return Fix("comment", "remove the comment", (Edit(span, ""),), "safe")
