"""Replaces the statement behind a syntax error with a stand-in. No other code moves.

Nothing is completed: a guess at what the user will type could cause a false finding.
"""

from __future__ import annotations

import keyword
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from tensorsight.core.lexing import LINE_END, STRING_OR_COMMENT, opened_brackets, skeleton

# A name that is never defined: whatever a broken statement assigned is unknown, not stale.
UNKNOWN = "__unfinished__"

_NAME = r"[^\W\d]\w*"
_TARGETS = rf"{_NAME}(?:\.{_NAME})*(?:\s*,\s*{_NAME}(?:\.{_NAME})*)*"
_ASSIGNMENT = re.compile(rf"({_TARGETS})\s*(?::[^=]+)?(?:[-+*/@%&|^]|//|\*\*)?=(?!=)")
_HEADERS = ("def", "class", "if", "for", "while", "with", "try", "elif", "else", "except", "finally", "async")
_HANDLERS = ("except", "finally")
# What is never, or in the usual style never, found inside brackets.
_NEW_STATEMENT = re.compile(
    rf"(?:def|class|return|try|while|with|import|raise)\b|@\w|(?:if|for)\b.*:$|{_TARGETS} [-+*/]?= .*[^,]$"
)
_OTHER_CODE = re.compile(r"[\w.]+[(\[=]|#|from \S+ import ")
_TRIPLE_QUOTES = ('"""', "'''")


class _Statement(NamedTuple):
    """A logical line: its first and last line from 0, its indentation, and its skeleton."""

    first: int
    last: int
    indent: str = ""
    text: str = ""

    @property
    def width(self) -> int:
        return len(self.indent.expandtabs())

    @property
    def word(self) -> str:
        return re.split(r"\W", self.text, maxsplit=1)[0]

    @property
    def opens_block(self) -> bool:
        return self.text.endswith(":")

    @property
    def starts_like_header(self) -> bool:
        return bool(self.word) and any(word.startswith(self.word) for word in _HEADERS)


_NOTHING = _Statement(-1, -1)


class Draft:
    def __init__(self, code: str) -> None:
        self._lines = LINE_END.split(code)
        self._attempts = Counter[int]()
        self._bare: list[str] = []
        self._statements: list[_Statement] = []

    @property
    def code(self) -> str:
        return "\n".join(self._lines)

    def close_stray_string(self) -> bool:
        """One triple quote too many swaps code and strings in all that follows. Break only its statement."""
        code = self.code
        strings = [match for match in STRING_OR_COMMENT.finditer(code) if match[0][:3] in _TRIPLE_QUOTES]
        if not strings or strings[-1][0][3:].endswith(quotes := strings[-1][0][:3]):
            return False
        swapped = (
            match for match in strings if match[0][:3] == quotes and _opens_string(code, match.end() - 3)
        )
        start = next(swapped, strings[-1]).start()
        first = last = code.count("\n", 0, start)
        opening = _line(first, code[code.rfind("\n", 0, start) + 1 : start])
        # The text of a docstring goes with it, or each of its lines would cost a parse.
        for number in range(first + 1, len(self._lines) if opening.text in ("", "r") else 0):
            line = _line(number, self._lines[number].rstrip())
            is_code = _NEW_STATEMENT.match(line.text) or _OTHER_CODE.match(line.text)
            if line.text and (line.width < opening.width or is_code):
                break
            last = number
        self._replace(first, last, f"{opening.indent}{opening.text}$")
        return True

    def cut(self, error: SyntaxError) -> None:
        """Drop all from the statement of an error on."""
        at = self._locate(error)
        del self._lines[max(self._statements[at].first, 1) :]

    def skip(self, error: SyntaxError) -> None:
        at = self._locate(error)
        here, before = self._statement(at), self._statement(at - 1)
        self._attempts[here.first] += 1
        attempts = self._attempts[here.first]
        if attempts > 4:
            culprit = here if attempts == 5 else before
            self._replace(culprit.first, culprit.last, "")
        elif error.msg.startswith("expected an indented block") and attempts < 3:
            mentioned = re.search(r"on line (\d+)", error.msg)
            self._fill_block(self._index_of(int(mentioned[1])) if mentioned else max(at - 1, 0))
        elif "expected 'except'" in error.msg and (opening := self._unhandled_try(at)):
            stand_in = f"if {UNKNOWN}:" if opening.opens_block else f"{UNKNOWN}()"
            self._replace(opening.first, opening.last, opening.indent + stand_in)
        elif before.text.startswith("@") and here.word not in ("def", "class") and here.text[0] != "@":
            self._replace(before.first, before.last, "")
        elif "indent" in error.msg and attempts == 1 and (stray := self._off_the_grid(at)):
            self._stand_in(stray, here.indent)
        elif here.width > before.width and not before.opens_block:
            self._mend_indented(at)
        elif here.indent not in self._levels(at) and not (before.opens_block and here.width > before.width):
            self._mend_dedented(at)
        else:
            self._stand_in(at, here.indent, plain=attempts > 1)

    def _locate(self, error: SyntaxError) -> int:
        self._bare = [line.removesuffix("#").rstrip(" \t\f") for line in skeleton(self.code)]
        self._statements = list(_statements(self._bare)) or [_Statement(0, len(self._bare) - 1, "", "\\")]
        return self._index_of(error.lineno or len(self._lines))

    def _index_of(self, line: int) -> int:
        return max(bisect_right(self._statements, line - 1, key=lambda item: item.first) - 1, 0)

    def _statement(self, at: int) -> _Statement:
        return self._statements[at] if 0 <= at < len(self._statements) else _NOTHING

    def _levels(self, at: int) -> list[str]:
        """The indentation of each block that is open before a statement, the innermost first."""
        inner: list[_Statement] = []
        for statement in reversed(self._statements[:at]):
            if not inner or statement.width < inner[-1].width:
                inner.append(statement)
        return [*(statement.indent for statement in inner if statement.indent), ""]

    def _off_the_grid(self, at: int) -> int | None:
        """A block's first statement sets its indentation, so a slip there is reported at the second."""
        above = self._statements[: at + 1]
        steps = Counter(body.width - header.width for header, body in pairwise(above) if header.opens_block)
        step = max(
            (size for size, count in steps.items() if size > 0 and count > 1),
            key=steps.__getitem__,
            default=4,
        )
        here = above[at]
        for index in range(at - 1, 0, -1):
            statement, header = above[index], above[index - 1]
            if abs(statement.width - here.width) < step:
                first_in_block = header.opens_block and header.width + step == here.width
                return index if first_in_block and statement.width != here.width else None
            if statement.width < here.width:
                break
        return None

    def _unhandled_try(self, at: int) -> _Statement | None:
        for index in range(at, -1, -1):
            opening = self._statements[index]
            if opening.word == "try":
                after = self._next_outside(opening.last, opening.width)
                if after.word not in _HANDLERS or after.width != opening.width:
                    return opening
        return None

    def _fill_block(self, at: int) -> None:
        header, below, further = (self._statement(at + step) for step in range(3))
        if further.width > header.width and not below.opens_block:
            # The block is there, but its first line has slipped out of it.
            self._stand_in(at + 1, further.indent)
        elif header.word == "match" or not header.opens_block:
            self._replace(header.first, header.last, f"{header.indent}{UNKNOWN}()")
        else:
            body = f"return {UNKNOWN}" if header.word == "def" else f"{UNKNOWN}()"
            self._lines[header.last] = f"{self._lines[header.last][: len(self._bare[header.last])]} {body}"

    def _mend_indented(self, at: int) -> None:
        """A statement is indented under one that opens no block."""
        here, before = self._statement(at), self._statement(at - 1)
        outside = self._next_outside(here.last, before.width)
        end = outside.first if outside is not _NOTHING else len(self._bare)
        lost_bracket = sum(map(opened_brackets, self._bare[here.first : end])) < 0
        if before is not _NOTHING and lost_bracket:
            last = next(n for n, depth in _depths(self._bare, here.first) if depth < 0)
            self._stand_in(at - 1, before.indent, last=last)
        elif before.text.isalpha() and before.starts_like_header:
            self._stand_in(at - 1, before.indent)
        elif before is not _NOTHING and here.indent in self._levels(at - 1):
            self._stand_in(at - 1, here.indent)
        else:
            self._stand_in(at, before.indent)

    def _mend_dedented(self, at: int) -> None:
        """A statement's indentation is that of no open block."""
        here, before = self._statement(at), self._statement(at - 1)
        below, levels = self._next_line(here.last), self._levels(at)
        if here.opens_block:
            fitting = (level for level in levels if len(level.expandtabs()) < below.width)
            self._stand_in(at, next(fitting, levels[0]))
        else:
            self._stand_in(
                at, below.indent if before.opens_block and below.width > before.width else levels[0]
            )

    def _stand_in(self, at: int, indent: str, *, last: int | None = None, plain: bool = False) -> None:
        statement = self._statement(at)
        last = self._end_of(statement) if last is None else last
        statement = statement._replace(text=" ".join(self._bare[statement.first : last + 1]).strip())
        width = len(indent.expandtabs())
        below = self._next_line(last)
        if below.width <= width:
            text = _simple(statement.text, plain)
        elif (
            not re.search(r"\w.*:$", statement.text)
            and not statement.starts_like_header
            and self._resumes(at, below)
        ):
            indent, text = below.indent, _simple(statement.text, plain)
        else:
            above = next((item for item in reversed(self._statements[:at]) if item.width <= width), _NOTHING)
            after = self._next_outside(last, width)
            text = _header(statement, above, below, after if after.width == width else _NOTHING, plain)
        self._replace(statement.first, last, indent + text)

    def _resumes(self, at: int, line: _Statement) -> bool:
        """Whether a line goes on with a block that a stray statement has interrupted."""
        before = self._statement(at - 1)
        if before.opens_block:
            return self._statement(at).width <= before.width < line.width
        return line.indent in self._levels(at)

    def _end_of(self, statement: _Statement) -> int:
        """The last line of a statement whose brackets cannot be trusted, judged by indentation."""
        rest = [statement]
        for line in self._code_lines(statement.first):
            continued = self._bare[line.first - 1].endswith("\\")
            if line.first > statement.last or not (
                continued or line.width > statement.width or line.text[0] in ")]}"
            ):
                break
            rest.append(line)
        if rest[-1].last == statement.last and len(rest) > 1 and not opened_brackets(statement.text):
            return statement.last
        lines = [statement._replace(text=self._bare[statement.first]), *rest[1:]]
        body_width = min((line.width for line in lines[1:] if line.width > statement.width), default=0)
        del lines[
            next((n for n in range(1, len(lines)) if _NEW_STATEMENT.match(lines[n].text)), len(lines)) :
        ]
        if statement.word in _HEADERS or lines[0].opens_block:
            for line, following in pairwise(lines):
                # A later line that ends in a colon may belong to the header, or to its body.
                closes_header = following.opens_block and following.word not in _HEADERS
                goes_on = following.width != body_width or following.text.endswith(",") or closes_header
                if line.opens_block or not (goes_on or line.text.endswith("\\")):
                    return line.first
        return lines[-1].first

    def _code_lines(self, after: int) -> Iterator[_Statement]:
        return (_line(n, self._bare[n]) for n in range(after + 1, len(self._bare)) if self._bare[n])

    def _next_line(self, after: int) -> _Statement:
        return next(self._code_lines(after), _NOTHING)

    def _next_outside(self, after: int, width: int) -> _Statement:
        """The next line that starts a statement and is indented by no more than this."""
        lines = (line for line in self._code_lines(after) if not self._bare[line.first - 1].endswith("\\"))
        return next((line for line in lines if line.width <= width and line.text[0] not in ")]}"), _NOTHING)

    def _replace(self, first: int, last: int, text: str) -> None:
        if first >= 0:
            self._lines[first : last + 1] = [text, *[""] * (last - first)]


def _line(number: int, bare: str) -> _Statement:
    text = bare.lstrip(" \t\f")
    # A form feed resets the indentation.
    return _Statement(number, number, bare[: len(bare) - len(text)].rpartition("\f")[2], text)


def _depths(bare: list[str], first: int) -> Iterator[tuple[int, int]]:
    depth = 0
    for number in range(first, len(bare)):
        depth += opened_brackets(bare[number])
        yield number, depth


def _statements(bare: list[str]) -> Iterator[_Statement]:
    """Exact down to the first error. One with a bracket left open runs to the end."""
    first = 0
    while first < len(bare):
        last = first
        if bare[first]:
            ends = (n for n, depth in _depths(bare, first) if depth <= 0 and not bare[n].endswith("\\"))
            last = next(ends, len(bare) - 1)
            _, _, indent, text = _line(first, " ".join(bare[first : last + 1]).rstrip(" "))
            yield _Statement(first, last, indent, text)
        first = last + 1


def _opens_string(code: str, quotes: int) -> bool:
    """Whether triple quotes stand where a string starts: before text, or after a header or `=`."""
    before = code[max(quotes - 200, 0) : quotes].rstrip("rf").rstrip()
    return code[quotes + 3 : quotes + 4].isalnum() or before.endswith((":", " =", "("))


def _simple(text: str, plain: bool) -> str:
    if plain:
        return f"{UNKNOWN}()"
    if re.match(r"return\b", text):
        return f"return {UNKNOWN}"
    assigned = _ASSIGNMENT.match(text) or re.match(rf"(?:def|class)\s+({_NAME})", text)
    return f"{assigned[1]} = {UNKNOWN}" if assigned and not keyword.iskeyword(assigned[1]) else f"{UNKNOWN}()"


def _header(
    statement: _Statement, above: _Statement, below: _Statement, after: _Statement, plain: bool
) -> str:
    """A header for the block `below` that binds the same names, and fits between its two siblings."""
    word, text = statement.word, statement.text.removeprefix("async ")
    if above.word == "match" and above.opens_block and above.width < statement.width:
        return f"case {UNKNOWN}.{UNKNOWN}:"
    if re.match(r"case\s+[^=]", below.text) and below.opens_block:
        return f"match {UNKNOWN}:"
    if after.word in _HANDLERS:
        handles = above.word in ("try", "except") and word != "try" and not plain
        return ("else:" if word == "else" else f"except {UNKNOWN}:") if handles else "try:"
    if plain:
        return f"if {UNKNOWN}:"
    if above.word == "try" and above.width == statement.width:
        return f"except {UNKNOWN}:"
    if word in ("elif", "else") and above.word in ("if", "elif"):
        return f"elif {UNKNOWN}:"
    name = named[1] if (named := re.match(rf"\w+\s+({_NAME})", text)) else UNKNOWN
    if word and "class".startswith(word):
        return f"class {name}({UNKNOWN}):"
    if text.startswith("def ") or (word and "def".startswith(word)):
        return f"def {name}({_parameters(text)}):"
    if bound := re.match(rf"for\s+({_TARGETS})\s+in\b", text):
        return f"for {bound[1]} in {UNKNOWN}:"
    if word in ("for", "while"):
        return f"while {UNKNOWN}:"
    if bound := _ASSIGNMENT.match(text) if word not in _HEADERS else None:
        return f"with {UNKNOWN} as ({bound[1]}):"
    return f"if {UNKNOWN}:" if word == "if" or after.word in ("elif", "else") else f"with {UNKNOWN}:"


def _parameters(header: str) -> str:
    """Those typed so far still hide outer names, but no argument can be matched to them."""
    listed = re.findall(rf"[(,]\s*\**({_NAME})", re.split(r"\)\s*(?::|->)", header)[0])
    names = [name for name in dict.fromkeys(listed) if not keyword.iskeyword(name) and name != UNKNOWN]
    own = names[:1] if names[:1] in (["self"], ["cls"]) else []
    return ", ".join([*own, f"*{UNKNOWN}", *(f"{name}={UNKNOWN}" for name in names[len(own) :])])
