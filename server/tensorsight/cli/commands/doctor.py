"""`tensorsight doctor`: says what a trace in this folder would use, and what is wrong with that."""

from __future__ import annotations

import argparse
import os

from tensorsight.cli import terminal
from tensorsight.cli.arguments import overrides
from tensorsight.cli.outcome import ExitStatus
from tensorsight.engine.doctor import Verdict, examine
from tensorsight.engine.engine import Engine

_STYLES: dict[Verdict, str] = {"ok": "green", "note": "yellow", "problem": "bold red"}


def run(options: argparse.Namespace) -> ExitStatus:
    problems: list[str] = []
    engine = Engine(overrides(options), notify=problems.append)
    try:
        results = list(examine(engine, os.getcwd(), problems))
    finally:
        engine.shutdown()
    lines: list[terminal.Line] = [
        [(f"{verdict:8}", _STYLES[verdict]), f"{topic:13}{text}"] for verdict, topic, text in results
    ]
    terminal.report(terminal.paint(lines))
    return ExitStatus.FINDINGS if any(result.verdict == "problem" for result in results) else ExitStatus.CLEAN
