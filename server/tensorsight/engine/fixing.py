"""Applies safe fixes to the engine's copies of files. Saving them is up to the front end."""

from __future__ import annotations

import ast
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tensorsight.core.files import is_config
from tensorsight.core.findings import Finding, Fix
from tensorsight.core.source import Edit, Source
from tensorsight.rules.fixes.imports import added_name
from tensorsight.static.syntax.configs import parse_config

if TYPE_CHECKING:
    from tensorsight.engine.engine import Engine

MOST_PASSES = 10


@dataclass(frozen=True)
class Change:
    before: Source
    after: Source
    fixes: int


def fix_all(
    engine: Engine,
    sources: Collection[Source],
    findings: Collection[Finding],
    analyse: Callable[[], Collection[Finding]],
) -> list[Change]:
    """Fix `findings`, which are about `sources`, and leave the results open in the engine.

    A fix that overlaps another waits for the next pass, when `analyse` has placed it afresh. A pass
    that ends none of a file's findings is undone. The last call of `analyse` sees the final text.
    """
    changes = {source.path: Change(source, source, 0) for source in sources}
    for source in sources:
        engine.open(source)
    pending = set(changes)
    for _ in range(MOST_PASSES):
        tried = {}
        for path, fixes in safe_fixes(findings).items():
            if path in pending:
                old = changes[path]
                after, count = apply_fixes(old.after, fixes)
                if count:
                    tried[path] = Change(old.before, after, old.fixes + count)
                    engine.open(after)
        if not tried:
            break
        earlier, findings = findings, analyse()
        helped = {path for path, *_ in _fixable(earlier) - _fixable(findings)}
        changes |= {path: change for path, change in tried.items() if path in helped}
        if futile := tried.keys() - helped:
            pending -= futile
            for path in futile:
                engine.open(changes[path].after)
            findings = analyse()
    return [change for change in changes.values() if change.after != change.before]


def safe_fixes(findings: Iterable[Finding]) -> dict[str, list[Fix]]:
    found: dict[str, list[Fix]] = {}
    for fix in dict.fromkeys(filter(None, map(_safe_fix, findings))):
        found.setdefault(fix.edits[0].span.path, []).append(fix)
    return found


def _safe_fix(finding: Finding) -> Fix | None:
    """The best fix that is safe and lies in one file, so that it is saved whole or not at all."""
    safe = (fix for fix in finding.fixes if fix.safety == "safe")
    return next((fix for fix in safe if len({edit.span.path for edit in fix.edits}) == 1), None)


def _fixable(findings: Iterable[Finding]) -> Counter[tuple[str, str, str]]:
    """Findings by the file of their fix, without the positions that edits shift."""
    return Counter(
        (fix.edits[0].span.path, item.rule, item.message) for item in findings if (fix := _safe_fix(item))
    )


def apply_fixes(source: Source, fixes: list[Fix]) -> tuple[Source, int]:
    """The text with as many fixes as fit together and parse, and their number."""
    if not _parses(source):
        return source, 0
    # One parse settles the usual case, in which every fix is sound.
    edited, count = _combined(source, fixes, lambda _: True)
    if _parses(edited):
        return edited, count
    return _combined(source, fixes, lambda edits: _parses(source.edited(edits)))


def _combined(source: Source, fixes: list[Fix], accepts: Callable[[list[Edit]], bool]) -> tuple[Source, int]:
    taken: list[Edit] = []
    count = 0
    for fix in fixes:
        # Many fixes may need the same new import, which is added once.
        own = [edit for edit in fix.edits if not (added_name(edit) and edit in taken)]
        if not any(_clash(new, old) for new in own for old in taken) and accepts([*taken, *own]):
            taken += own
            count += 1
    return source.edited(taken), count


def _clash(first: Edit, second: Edit) -> bool:
    """Whether they touch, or import one name in two ways, of which the first may serve for both."""
    if first.span[1:3] <= second.span[3:] and second.span[1:3] <= first.span[3:]:
        return True
    return (name := added_name(first)) is not None and name == added_name(second)


def _parses(source: Source) -> bool:
    if is_config(source.path):
        return not parse_config(source)[1]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            ast.parse(source.code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True
