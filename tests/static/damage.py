"""Damages one line of a program as typing does, and says what the parser lost by it."""

import ast

from tensorsight.core.source import Source
from tensorsight.static.syntax.parsing import parse

# Each takes a line and a position in its text.
DAMAGE = {
    "truncate": lambda line, at: line[:at],
    "delete": lambda line, at: line[:at] + line[at + 1 :],
    "indent": lambda line, _: f"  {line}",
    "dedent": lambda line, _: line[1:],
    **{
        f"type {text}": lambda line, at, text=text: line[:at] + text + line[at:]
        for text in ("(", ")", "[", "}", '"', '"""', ":", ",", "=", "\\", "$", " if ")
    },
}


def damaged(text, number, kind, at):
    lines = text.split("\n")
    line = lines[number - 1]
    indent = len(line) - len(line.lstrip())
    lines[number - 1] = DAMAGE[kind](line, indent + at % (len(line) - indent + 1))
    return "\n".join(lines)


def simple_statements(tree):
    """By position, each with all the positions inside it."""
    return {
        (node.lineno, node.end_lineno, node.col_offset): ast.dump(node, include_attributes=True)
        for node in ast.walk(tree)
        if isinstance(node, ast.stmt) and not hasattr(node, "body") and not hasattr(node, "cases")
    }


def lost_lines(intact, text, number):
    """The first line of each statement, other than the damaged one, that is gone or has moved."""
    tree, problems = parse(Source("/main.py", text))
    found = simple_statements(tree) if problems else intact
    return sorted(
        at[0] for at, dump in intact.items() if not at[0] <= number <= at[1] and found.get(at) != dump
    )
