"""The order of a notebook's cells, from their execution counts."""

import pytest

from tensorsight.core.cell_order import order_with_earlier_runs, recorded_order
from tensorsight.core.source import Source


def notebook(cells):
    return Source.from_cells("/n.ipynb", enumerate((text for _, text in cells), 1), [run for run, _ in cells])


ORDERS = {
    "from the top": ([(1, "a = 1"), (4, "a"), (None, "a")], None),
    "never run": ([(None, "a"), (None, "a = 1")], None),
    "counts from before a restart": ([(2, "a = 1"), (1, "b = 1"), (2, "c = 1")], None),
    "counts that are no numbers": ([("*", "a = 1"), (True, "b = 1"), (-1, "c = 1")], None),
    "defined below": ([(2, "print(a)"), (1, "a = 1")], (2, 1)),
    "imports run again": ([(9, "import os"), (2, "os.sep"), (3, "a = 1")], None),
    "a star import run again": ([(9, "from os import *"), (2, "print(sep)")], None),
    "a cell that nothing needed": ([(9, "import os"), (2, "print(1)")], (2, 1)),
    "needed through a function": ([(9, "import os"), (2, "def f(): os.sep"), (3, "f()")], (2, 1, 3)),
    "needed through a method": ([(9, "a = 1"), (2, "class A:\n def f(s): a\nA().f()")], None),
    "needed in turn": ([(8, "a = 1"), (9, "b = a"), (3, "b += 1")], None),
    "only a local of that name": ([(9, "a = 1"), (2, "[a for a in ()]\nfor a in (): print(a)")], (2, 1)),
    "no run is missing": ([(2, "a = 1"), (1, "print(a)")], (2, 1)),
    "the nearest definition above": ([(7, "a = 1"), (8, "a = 2"), (3, "a"), (9, "a = 3")], (2, 3, 1, 4)),
    "cells that need each other": ([(9, "a = b"), (5, "b = a")], None),
    "a new cell": ([(1, "a = 1"), (None, "a"), (3, "b = 1"), (None, "b"), (2, "c = 1")], (1, 2, 5, 3, 4)),
    "a cleared definition": ([(2, "a = 1"), (1, "print(b)"), (None, "b = 1")], (3, 2, 1)),
    "empty cells and magics": ([(3, "%cd ."), (None, ""), (1, "a = 1"), (2, "# a")], (3, 1)),
}


@pytest.mark.parametrize("case", ORDERS)
def test_each_cell_runs_once(case):
    cells, expected = ORDERS[case]
    order = recorded_order(notebook(cells))
    assert (order and order.numbers) == expected


def test_the_notes_say_what_moved():
    cells = [(9, "a = 1"), (4, "print(a, b)"), (None, "c = 1"), (2, "b = 1"), (3, "d = 1")]
    assert recorded_order(notebook(cells)).notes == (
        "the cells run in the order in which they were last run: 4-5, 1-3",
        "cells that must have run before as well go earlier: 1",
        "cells that were never run follow those above them: 3",
    )


def test_earlier_runs_are_added_only_where_a_count_is_missing():
    texts = ["a = 1", "a = 2", "print(a)"]
    assert order_with_earlier_runs(notebook(list(zip((1, 4, 3), texts, strict=True)))).numbers == (1, 2, 3, 2)
    assert order_with_earlier_runs(notebook(list(zip((1, 3, 2), texts, strict=True)))) is None
