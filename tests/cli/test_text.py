import os
import sys

import pytest

from tensorsight.cli import terminal
from tensorsight.cli.formats import render
from tensorsight.cli.outcome import Outcome, Sources
from tensorsight.core.files import read_source
from tensorsight.core.findings import Finding, Fix, Related
from tensorsight.core.source import Edit, Source, Span

PATH = os.path.abspath("encoder.py")


def text_of(source, finding):
    return render("text", Outcome((finding,), Sources(read_source, {source.path: source}), checked=1))


def finding_at(*numbers, **fields):
    return Finding("some-rule", "error", "`state` is overwritten", Span(PATH, *numbers), **fields)


def test_a_finding_with_related_lines_and_fixes():
    source = Source(PATH, "state = relu(x)\nother = 1\nstate[0] = 0\n")
    clone = Edit(Span(PATH, 3, 1, 3, 1), "state = state.clone()\n")
    finding = finding_at(
        *(3, 1, 3, 13),
        label="written in place",
        related=(
            Related(Span(PATH, 1, 9, 1, 16), "relu saves its output here"),
            Related(Span(os.path.abspath("main.py"), 21, 9, 21, 12), "backward() fails here"),
        ),
        fixes=(Fix("copy", "clone `state`", (clone,), verified=True), Fix("rewrite", "use a mask", ())),
    )
    assert text_of(source, finding).splitlines() == [
        "error[some-rule]: `state` is overwritten",
        "  --> encoder.py:3:1",
        " 1 | state = relu(x)",
        "   |         ------- relu saves its output here",
        " 2 | other = 1",
        " 3 | state[0] = 0",
        "   | ^^^^^^^^^^^^ written in place",
        "  --> main.py:21:9  backward() fails here",
        "fix (verified by re-tracing): clone `state`",
        " 3 + state = state.clone()",
        "or: use a mask",
        "",
        "checked 1 file: 1 error",
    ]


@pytest.mark.parametrize(
    ("before", "cells"), [("\t", 4), ("'形状'; ", 8), ("'\x1b[2J'; ", 11), ("'\u202e'; ", 10)]
)
def test_the_underline_follows_what_is_shown(before, cells):
    column = len(before) + 1
    text = text_of(Source(PATH, f"{before}state\n"), finding_at(1, column, 1, column + 5))
    assert f"\n   | {' ' * cells}^^^^^\n" in text
    assert not set(text) & {"\t", "\x1b", "\u202e"}


def test_a_long_line_is_cut_around_its_mark():
    source = Source(PATH, f"{'a' * 5000} state {'b' * 5000}\n")
    code, underline = text_of(source, finding_at(1, 5002, 1, 5007)).splitlines()[2:4]
    assert len(code) < 200
    assert code.index("state") == underline.index("^^^^^")


def test_a_notebook_is_shown_by_cell():
    source = Source.from_cells(PATH, [(1, "x = 1\ny = 2"), (4, "state")])
    finding = finding_at(3, 1, 3, 6, related=(Related(Span(PATH, 2, 1, 2, 2), "set here"),))
    assert text_of(source, finding).splitlines()[1:5] == [
        "  --> encoder.py:cell 4:1:1",
        " 1 | state",
        "   | ^^^^^",
        "  --> encoder.py:cell 1:2:1  set here",
    ]


def test_colour_is_for_terminals_that_want_it(monkeypatch, capsys):
    lines = [[("error", "red")]]
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert terminal.paint(lines) == "error\n"
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert terminal.paint(lines) == "\x1b[31merror\x1b[0m\n"
    monkeypatch.setenv("NO_COLOR", "1")
    assert terminal.paint(lines) == "error\n"


def test_program_output_is_harmless_and_ends_its_line(capsys):
    output = terminal.ProgramOutput()
    output.write("\x1b[31mred\x1b[0m\r\a")
    output.end_line()
    assert capsys.readouterr() == ("", "red\n\\x07\n")
