"""The values on a command line, by name, without knowing which parser reads it."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from tensorsight.rules.queries.setting_sources.keys import Path, path_of
from tensorsight.static.syntax.configs import notation


class Flag(NamedTuple):
    """`option` is its name as typed, with any dashes. A switch has no `values`."""

    option: str
    values: tuple[str, ...]
    typed: str

    @property
    def path(self) -> Path:
        return path_of(self.option.lstrip("-+"))

    @property
    def is_dashed(self) -> bool:
        return self.option.startswith("-")


def flags_in(words: Sequence[str]) -> Iterator[Flag]:
    """Each reading of the words. Only the value that the program held can tell which are right."""
    for at, word in enumerate(words):
        option, equals, value = word.partition("=")
        if equals and (notation.OPTION.match(word) or notation.OVERRIDE.match(word)):
            yield Flag(option, (value,), shlex.quote(word))
        elif notation.OPTION.match(word):
            values = tuple(takewhile(_is_value, words[at + 1 :]))
            yield Flag(word, values, shlex.join((word, *values)))
            if notation.SHORT_OPTION_WITH_NUMBER.fullmatch(word):
                yield Flag(word[:2], (word[2:],), word)
        elif notation.BARE_KEY.fullmatch(word) and words[at + 1 :]:
            yield Flag(word, (words[at + 1],), shlex.join(words[at : at + 2]))


def _is_value(word: str) -> bool:
    return not (notation.OPTION.match(word) or notation.OVERRIDE.match(word))


def gives(flag: Flag, value: object) -> bool:
    items = (item.strip("'\"") for text in flag.values for item in notation.BETWEEN_ITEMS.split(text))
    return any(spells(text, value) for text in (*flag.values, *items))


def spells(text: str, value: object) -> bool:
    """Whether a parser may make this value of a text."""
    if isinstance(value, str):
        return text == value
    if value is None:
        return text.lower() in ("none", "null", "~")
    if isinstance(value, bool):
        return text.lower() in (("true", "yes", "on", "1") if value else ("false", "no", "off", "0"))
    try:
        return float(text) == value
    except ValueError:
        return False
