"""`tensorsight check`: static checks, which run no code."""

from __future__ import annotations

import argparse
import gc
import os
from contextlib import suppress
from functools import cache
from itertools import chain

from tensorsight.cli import terminal
from tensorsight.cli.arguments import overrides
from tensorsight.cli.outcome import ExitStatus, Outcome, Sources, in_order, relative
from tensorsight.cli.reporting import conclude
from tensorsight.core.collector import collector_paused
from tensorsight.core.files import UnreadableSource
from tensorsight.engine.engine import Engine


@collector_paused()
def run(options: argparse.Namespace) -> ExitStatus:
    engine = Engine(overrides(options), notify=terminal.tell)
    named = [os.path.abspath(path) for path in options.paths or ["."]]
    paths = engine.discover(named)
    if options.fix or options.diff:
        # Edits must meet the very text that was analysed, whatever is saved meanwhile.
        for path in paths:
            with suppress(UnreadableSource):
                engine.open(engine.source(path))
    unreadable: set[str] = set()
    tell_once = cache(terminal.tell)

    def check() -> Outcome:
        findings, skipped = engine.check_all(paths)
        unreadable.update(skipped)
        sources = Sources(engine.source)
        problems = {path: engine.problems(path) for path in paths if path not in skipped}
        for path, reason in skipped.items():
            tell_once(f"{relative(path)}: {reason}")
        for span, message, _ in chain(*problems.values()):
            tell_once(f"{sources.place(span)}: {message}")
        return Outcome(
            in_order(findings),
            sources,
            checked=len(problems),
            unparsed=sum(map(bool, problems.values())),
            skipped=len(skipped),
            fixable=tuple(problems),
            crashes=tuple(engine.crashes),
        )

    status = conclude(engine, options, check)
    # The process is about to end, and a last collection would walk all that it has read.
    gc.freeze()
    # A stray binary file in a folder is not the user's mistake; a path that they typed is.
    return ExitStatus.COULD_NOT_RUN if unreadable.intersection(named) else status
