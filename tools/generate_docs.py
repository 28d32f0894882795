"""Writes docs/rules.md from the rules' docstrings, and the table in docs/settings.md from the settings."""

from __future__ import annotations

import json
import re
from dataclasses import fields
from pathlib import Path

from tensorsight.cli.commands.rules import explanation
from tensorsight.core.settings import Settings
from tensorsight.engine.catalogue import all_rules

DOCS = Path(__file__).resolve().parents[1] / "docs"
_SETTINGS_TABLE = re.compile(r"^\| Key \| Default \| Meaning \|\n(?:\|.*\n)+", re.MULTILINE)
_COMMANDS = {"source": "`check`", "trace": "`trace`", "both": "both"}
_RULES_INTRODUCTION = """\
# Rules

<!-- `make docs` writes this page from the rules' docstrings. -->

An error would raise if it were reached, a warning runs and is wrong, and a hint is advice. `trace` also
reports what `check` does, less the errors that a complete run has proved wrong.
[Settings](settings.md) says how to turn a rule on or off, or ignore it on
one line. The examples leave out the usual imports.
"""


def pages() -> dict[Path, str]:
    """Each generated page, as it should be."""
    settings = DOCS / "settings.md"
    text, tables = _SETTINGS_TABLE.subn(lambda _: _settings_table(), settings.read_text("utf-8"))
    if tables != 1:
        raise ValueError(f"{settings} must have one table headed Key, Default, Meaning")
    return {DOCS / "rules.md": _rules_page(), settings: text}


def _rules_page() -> str:
    rows = [
        (
            f"[{rule.name}](#{rule.name})",
            rule.severity + (", off by default" if rule.optional else ""),
            _COMMANDS[rule.reads],
            rule.summary,
        )
        for rule in all_rules()
    ]
    index = _table(("Rule", "Severity", "Found by", "Fault"), rows)
    return "\n".join([_RULES_INTRODUCTION, index, *(f"## {explanation(rule)}" for rule in all_rules())])


def _settings_table() -> str:
    defaults = Settings()
    rows = [
        (
            f"`{item.name.replace('_', '-')}`",
            f"`{json.dumps(getattr(defaults, item.name))}`",
            item.metadata["description"],
        )
        for item in fields(Settings)
    ]
    return _table(("Key", "Default", "Meaning"), rows)


def _table(header: tuple[str, ...], rows: list[tuple[str, ...]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in (header, *rows)]
    lines.insert(1, "|---" * len(header) + "|")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    for path, page in pages().items():
        path.write_text(page, encoding="utf-8", newline="\n")
