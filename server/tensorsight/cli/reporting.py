"""Ends `check` and `trace` alike: applies or shows the safe fixes if asked, then prints the report."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from dataclasses import replace

from tensorsight.cli import formats, terminal
from tensorsight.cli.outcome import ExitStatus, Outcome, counted, relative
from tensorsight.cli.patches import patch
from tensorsight.core.files import UnwritableSource, file_contents, write_source
from tensorsight.core.findings import Finding
from tensorsight.engine import fixing
from tensorsight.engine.engine import Engine


def conclude(engine: Engine, options: argparse.Namespace, analyse: Callable[[], Outcome]) -> ExitStatus:
    """`analyse` checks or traces the engine's text, which fixing changes."""
    outcome = first = analyse()
    if not (options.fix or options.diff):
        terminal.report(formats.render(options.format, outcome))
        return outcome.exit_status()

    def again() -> tuple[Finding, ...]:
        nonlocal outcome
        outcome = analyse()
        return outcome.findings

    sources = [first.sources[path] for path in first.fixable]
    changes = fixing.fix_all(engine, sources, first.findings, again)
    refused = _carry_out(changes, show_only=options.diff)
    if not options.diff:
        if refused:
            # The report must describe the files as they are on disk.
            for path in refused:
                engine.close(path)
            again()
        terminal.report(formats.render(options.format, outcome))
    else:
        first = replace(first, crashes=outcome.crashes)
        terminal.tell_crashes(first.crashes)
    return ExitStatus.COULD_NOT_RUN if refused else (first if options.diff else outcome).exit_status()


def _carry_out(changes: list[fixing.Change], *, show_only: bool) -> list[str]:
    """Save or print each change, and return the files for which that failed."""
    refused = []
    for change in changes:
        path = change.before.path
        try:
            if show_only:
                terminal.report_bytes(patch(path, *file_contents(change.before, change.after)))
            else:
                write_source(change.before, change.after)
        except UnwritableSource as error:
            terminal.tell(f"{relative(path)}: not fixed: {error}")
            refused.append(path)
        else:
            verb = "would fix" if show_only else "fixed"
            terminal.tell(f"{relative(path)}: {verb} {counted(change.fixes, 'finding')}")
    if not changes:
        terminal.tell("no safe fix to apply")
    return refused
