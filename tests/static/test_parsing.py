import ast
import textwrap
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tensorsight.core.files import UnreadableSource
from tensorsight.core.source import Source
from tensorsight.static.syntax import parsing
from tests.static.damage import DAMAGE, damaged, lost_lines, simple_statements

SAMPLES = [path.read_text() for path in sorted((Path(__file__).parents[2] / "samples").glob("*/*.py"))]
EVERY_CONSTRUCT = '''\
import torch


class Net(
    torch.nn.Module,
):
    """A docstring (with a bracket.

    And a second paragraph.
    """

    @torch.no_grad()
    def forward(self, x,
                mask=None):
        y = self.layer(
            x, "# (",
        )
        try:
            y += 1
        except ValueError:
            y = 0
        finally:
            x = None
        match y:
            case 0:
                z = 1
            case _:
                z = 2
        return z

    async def other(self):
        """Another."""
        for a, b in self.pairs:
            if a:
                b = 1
            elif b:
                a = 2
            else:
                continue
        with open(a) as file:
            print(file)


last = 1
'''
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=300)


def repaired(code):
    tree, problems = parsing.parse(Source("/main.py", textwrap.dedent(code)))
    assert len(problems) == 1
    return ast.unparse(tree).replace(parsing.UNKNOWN, "?").replace("\n\n", "\n")


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("x = f(1,\ny = 2", "x = ?\ny = 2"),
        ("self.a, b = x.\ny = 2", "self.a, b = ?\ny = 2"),
        ("x += \ny = 2", "x = ?\ny = 2"),
        ("x = f\n    1,\n    2,\n)\ny = 2", "x = ?\ny = 2"),
        ("def f(self, x, y:\n    return x", "def f(self, *?, x=?, y=?):\n    return x"),
        ("def f(x):  # to do\ny = 2", "def f(x):\n    return ?\ny = 2"),
        ("class Net(nn.\n    a = 1", "class Net(?):\n    a = 1"),
        ("for x in\n    y = x", "for x in ?:\n    y = x"),
        ("try:\n    x = 1\ny = 2", "if ?:\n    x = 1\ny = 2"),
        ("@cache\ny = 2", "y = 2"),
        ("x = '''text\ny = 2", "x = ?\ny = 2"),
        ("x = 1\r\n\fy = (\r\nz = 3\r", "x = 1\ny = ?\nz = 3"),
        ("if x:\n\ty = 1\n        z = 2\nw = 3", "if x:\n    y = 1\n    z = ?\nw = 3"),
        ("print 'a'\nx = 1\nprint 'b'\ny = 2", "?()\nx = 1\n?()\ny = 2"),
    ],
)
def test_stand_ins(code, expected):
    assert repaired(code).replace("(self.a, b)", "self.a, b") == expected


def test_typing_any_line_keeps_the_other_statements_in_few_parses(monkeypatch):
    parses, real = [], parsing._parse
    monkeypatch.setattr(parsing, "_parse", lambda code: parses.append(code) or real(code))
    intact, counts, losses = simple_statements(ast.parse(EVERY_CONSTRUCT)), [], []
    for number, line in enumerate(EVERY_CONSTRUCT.split("\n"), start=1):
        for at in range(1, len(line.strip())):
            parses.clear()
            if lost := lost_lines(intact, damaged(EVERY_CONSTRUCT, number, "truncate", at), number):
                losses.append((line.strip()[:at], lost))
            counts.append(len(parses))
    assert losses == []
    assert sum(count <= 3 for count in counts) > 0.9 * len(counts)


@seeded
@given(st.sampled_from(SAMPLES), st.integers(0, 99), st.sampled_from(sorted(DAMAGE)), st.integers(0, 99))
def test_a_slip_costs_at_most_one_other_statement(text, line, kind, at):
    number = line % text.count("\n") + 1
    assert len(lost_lines(simple_statements(ast.parse(text)), damaged(text, number, kind, at), number)) <= 1


PIECES = [
    *"()[]:,=@#\\'\" \t\f\n\ré",
    '"""',
    "\n    ",
    "if x",
    "def f",
    "try",
    "else",
    "except",
    "case ",
    "match ",
]


@seeded
@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_no_text_raises_or_costs_the_code_above_it(text):
    tree, _ = parsing.parse(Source("/main.py", f"first = 1\nsecond = 2\n{text}"))
    assert ast.unparse(tree.body[0]) == "first = 1"


def test_a_file_of_errors_keeps_its_start():
    assert repaired("x = 1\n" + "print 'a'\ny = 2\n" * 100).startswith("x = 1\n?()\ny = 2\n")


@pytest.mark.parametrize("code", ["x = " + "(" * 500 + ")" * 500, "x = " + "-" * 20_000 + "1", "x = 1\0"])
def test_what_cannot_be_parsed_at_all(code):
    with pytest.raises(UnreadableSource):
        parsing.parse(Source("/main.py", code))
