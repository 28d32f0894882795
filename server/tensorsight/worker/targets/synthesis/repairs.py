"""Proposes other arguments for a constructor that has raised, from what the error and its lines name."""

from __future__ import annotations

import ast
import linecache
import re
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from itertools import permutations

import torch

from tensorsight.core.error_texts import ErrorText
from tensorsight.worker.base.errors import text_of
from tensorsight.worker.targets.synthesis import vocabulary

Given = dict[str, str]
_MOST_VALUES = 6
_MOST_NAMED = 6


def repairs(
    given: Given, optional: list[str], values: Callable[[str], list[str]], error: BaseException
) -> Iterator[Given]:
    """The likeliest first. `optional` are the other arguments, which may be needed in spite of a default."""
    message, lines = text_of(error), _failing_code(error)
    words = [word for text in (message, *lines) for word in re.findall(r"\w+", text)]
    named = [word for word in dict.fromkeys(words) if word in given or word in optional]
    suspects = named[:_MOST_NAMED]
    quoted = [repr(found[1]) for found in ErrorText.QUOTED_WORD.findall(message)][:_MOST_VALUES]
    numbers = list(dict.fromkeys(int(word) for word in words if word.isdecimal() and len(word) < 6))[:4]

    def named_values(name: str) -> list[str]:
        old = given.get(name, "")
        if old.startswith("'"):
            return quoted
        if (items := vocabulary.items_of(old)) is not None:
            return [vocabulary.resized(old, count) for count in numbers if 0 < count < 9 and items]
        return [
            *quoted[:2],
            *(str(number) for number in numbers if number),
            *(str(2 * number) for number in numbers if number),
        ]

    if isinstance(error, AttributeError) and hasattr(torch.Tensor, error.name or ""):
        yield from one_changed(given, named, lambda _: vocabulary.TENSORS[:2])
    for name in suspects:
        yield from (given | {name: text} for text in quoted if given.get(name, "").startswith("'"))
    yield from one_changed(given, suspects, lambda name: values(name)[:3])
    if len(missing := [name for name in suspects if name not in given]) > 1:
        yield given | {name: values(name)[0] for name in missing}
    yield from same_lengths(given)
    yield from one_changed(given, suspects, lambda name: [*named_values(name), *values(name)[3:]])
    for old, new in permutations(numbers, 2):
        yield {name: str(new) if text == str(old) else text for name, text in given.items()}
    unset = optional if ErrorText.ABOUT_NONE.found_in(message) else []
    yield from one_changed(given, [*given, *unset], values)


def one_changed(given: Given, names: list[str], values: Callable[[str], list[str]]) -> Iterator[Given]:
    options = {name: values(name)[: 2 * _MOST_VALUES] for name in names}
    for rank in range(2 * _MOST_VALUES):
        yield from (given | {name: own[rank]} for name, own in options.items() if rank < len(own))


def same_lengths(given: Given) -> Iterator[Given]:
    """Lists that describe the same stages have to change together."""
    for count in (4, 3, 2, 5, 1):
        yield {name: vocabulary.resized(text, count) for name, text in given.items()}


def _failing_code(error: BaseException) -> list[str]:
    """The statement of each of the program's frames, the innermost first. A `raise` comes with its test."""
    frames = traceback.walk_tb(error.__traceback__)
    own = [
        (frame.f_code.co_filename, line)
        for frame, line in frames
        if not frame.f_globals.get("__name__", "").startswith(("tensorsight.", "torch."))
    ]
    return [_statement_at(path, line) for path, line in reversed(own)]


def _statement_at(path: str, line: int) -> str:
    around = [node for node in _statements(path) if node.lineno <= line <= (node.end_lineno or 0)]
    if not around:
        return ""
    tests = [node.test for node in around if isinstance(node, ast.If) and isinstance(around[-1], ast.Raise)]
    is_block = hasattr(around[-1], "body")
    return " ".join(
        [
            *map(ast.unparse, tests[::-1]),
            linecache.getline(path, line) if is_block else ast.unparse(around[-1]),
        ]
    )


@cache
def _statements(path: str) -> list[ast.stmt]:
    """The outer before the inner."""
    with suppress(SyntaxError, ValueError):
        return [
            node
            for node in ast.walk(ast.parse("".join(linecache.getlines(path))))
            if isinstance(node, ast.stmt)
        ]
    return []
