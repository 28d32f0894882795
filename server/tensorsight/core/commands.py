"""Reads a command line far enough to know which Python it starts, and what that runs."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Sequence
from typing import Literal, NamedTuple

Command = tuple[str, ...]

_PYTHON = re.compile(r"(?i)python[\d.]*(\.exe)?")
_VARIABLE = re.compile(r"[A-Za-z_]\w*=")
_SHELL_SYNTAX = re.compile(r"[|&;<>$`*~\n]")
_QUOTED = re.compile(r"""'[^']*'|"[^"$`]*\"""")
_PROGRAM_FLAG = re.compile(r"-([^-WXcm]*)([cm])(.*)", re.DOTALL)
_TAKES_VALUE = re.compile(r"-[^-WX]*[WX]|--check-hash-based-pycs")
_PYTEST = ("pytest", "py.test")


class PythonCall(NamedTuple):
    """What follows the interpreter's name."""

    flags: Command
    kind: Literal["script", "module", "code"]
    target: str
    arguments: Command


def command_from(text: str) -> Command:
    """Raises ValueError for an unclosed quote. What needs a shell is given to one."""
    words = tuple(shlex.split(text))
    return ("sh", "-c", text) if _SHELL_SYNTAX.search(_QUOTED.sub("", text)) else words


def split_variables(command: Sequence[str]) -> tuple[dict[str, str], Command]:
    """The `NAME=VALUE` words at its start, and the rest."""
    count = next((at for at, word in enumerate(command) if not _VARIABLE.match(word)), len(command))
    return dict(word.partition("=")[::2] for word in command[:count]), tuple(command[count:])


def is_python(program: str) -> bool:
    return _PYTHON.fullmatch(os.path.basename(program)) is not None


def is_pytest(program: str) -> bool:
    return os.path.basename(program).removesuffix(".exe") in _PYTEST


def python_call(words: Sequence[str]) -> PythonCall | None:
    """None where it runs no program, as with `--version`, or reads one from its input."""
    at = 0
    while at < len(words) and words[at].startswith("-"):
        if words[at] in ("-", "-V", "-h", "--version", "--help"):
            return None
        if match := _PROGRAM_FLAG.fullmatch(words[at]):
            others, letter, attached = match.groups()
            rest = (*filter(None, [attached]), *words[at + 1 :])
            flags = (*words[:at], *([f"-{others}"] if others else []))
            return (
                PythonCall(flags, "code" if letter == "c" else "module", rest[0], rest[1:]) if rest else None
            )
        at += 2 if _TAKES_VALUE.fullmatch(words[at]) else 1
    return PythonCall(tuple(words[:at]), "script", words[at], tuple(words[at + 1 :])) if words[at:] else None


def files_named(command: Sequence[str], directory: str) -> list[str]:
    """The Python files that it names, by their path or as a module."""
    stems = (os.path.join(base, *word.split(".")) for word in command for base in ("", "src"))
    names = [*command, *(f"{stem}{end}" for stem in stems for end in (".py", f"{os.sep}__main__.py"))]
    paths = (os.path.normpath(os.path.join(directory, name)) for name in names if name.endswith(".py"))
    return [path for path in dict.fromkeys(paths) if os.path.isfile(path)]
