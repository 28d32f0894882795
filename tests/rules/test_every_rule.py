"""Every rule has a test beyond the example in its docstring."""

import ast
from pathlib import Path

from tensorsight.engine.catalogue import all_rules
from tests.rules.faults import MARK


def marked_rules(code):
    """A mark counts inside a program that a test runs, and not in the test's own comments."""
    constants = (node.value for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Constant))
    marks = (mark for text in constants if isinstance(text, str) for mark in MARK.findall(text))
    return {rule for mark in marks for rule in mark.replace(",", " ").split()}


def test_every_rule_is_marked_in_a_test():
    files = set(Path(__file__).parents[1].rglob("test_*.py")) - {Path(__file__)}
    marked = set().union(*(marked_rules(path.read_text("utf-8")) for path in files))
    untested = sorted({rule.name for rule in all_rules()} - marked)
    assert not untested, "add a `Fault` for each of these to a test in tests/rules"


def test_only_marks_in_programs_count():
    assert marked_rules('bench.traced("x  # <- one, two")  # <- three\nrule = "four"') == {"one", "two"}
