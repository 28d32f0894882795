"""The order in which a notebook's cells ran, as far as their execution counts tell.

A count is that of a cell's last run. A missing number was a run of a cell that has run again since.
"""

from __future__ import annotations

import ast
import builtins
import symtable
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tensorsight.core.source import Source

_ANY_NAME = "*"


class CellOrder(NamedTuple):
    """`numbers` are those of the cells to run. `notes` say how that differs from a run from the top."""

    numbers: tuple[int, ...]
    notes: tuple[str, ...]


class _Cell(NamedTuple):
    """`reads` are the globals that it needs as it runs, and `later` those of each of its definitions."""

    number: int
    run: int | None
    binds: frozenset[str]
    reads: frozenset[str]
    later: dict[str, frozenset[str]]


def recorded_order(source: Source) -> CellOrder | None:
    """Each cell once. None if that is from the top, or if nothing reliable is recorded."""
    history = _History(source)
    return history.worded(history.each_once()) if history.is_out_of_order else None


def order_with_earlier_runs(source: Source) -> CellOrder | None:
    """Also the first runs that the counts no longer show, taken to have been from the top."""
    history = _History(source)
    if not history.is_out_of_order:
        return None
    fuller = history.with_earlier_runs()
    return history.worded(fuller) if fuller != history.each_once() else None


def tree_in_order(source: Source, numbers: Sequence[int]) -> ast.Module:
    """The statements keep their positions. A cell that runs twice gets nodes of its own each time."""
    bodies: list[dict[int | None, list[ast.stmt]]] = []
    statements: list[ast.stmt] = []
    for number in numbers:
        if not any(number in body for body in bodies):
            bodies.append(_by_cell(source))
        statements += next(body for body in bodies if number in body).pop(number)
    # The compiler wants these first.
    statements.sort(key=lambda node: not (isinstance(node, ast.ImportFrom) and node.module == "__future__"))
    return ast.Module(statements, [])


class _History:
    def __init__(self, source: Source) -> None:
        counts = dict(zip((cell.number for cell in source.cells), source.execution_counts, strict=False))
        self._counts = [count for count in counts.values() if count is not None]
        # A count that is there twice comes from before a restart, and so may any other.
        is_one_session = len(set(self._counts)) == len(self._counts)
        self.is_out_of_order = is_one_session and self._counts != sorted(self._counts)
        bodies = _by_cell(source) if self.is_out_of_order else {}
        self._cells = [
            _read_cell(number, count, bodies[number])
            for number, count in counts.items()
            if bodies.get(number)
        ]
        self._order: list[_Cell] = []

    def each_once(self) -> list[_Cell]:
        self._order = []
        for cell in self._as_recorded():
            if cell not in self._order:
                self._add(cell, (cell,))
        return self._order

    def with_earlier_runs(self) -> list[_Cell]:
        self._order = []
        for cell in self._as_recorded():
            for above in self._cells[: self._cells.index(cell)] if self._follows_lost_run(cell) else ():
                if above not in self._order:
                    self._add(above, (above, cell))
            if cell not in self._order or (cell.run is not None and cell != self._order[-1]):
                self._add(cell, (cell,))
        return self._order

    def worded(self, order: list[_Cell]) -> CellOrder | None:
        if order == self._cells:
            return None
        numbers = tuple(cell.number for cell in order)
        notes = [f"the cells run in the order in which they were last run: {self._ranges(order)}"]
        early = [
            cell
            for at, cell in enumerate(order)
            if cell.run is not None and any(0 < (other.run or 0) < cell.run for other in order[at + 1 :])
        ]
        if early:
            early = [cell for cell in self._cells if cell in early]
            notes.append(f"cells that must have run before as well go earlier: {self._ranges(early)}")
        if new := [cell for cell in self._cells if cell.run is None]:
            notes.append(f"cells that were never run follow those above them: {self._ranges(new)}")
        return CellOrder(numbers, tuple(notes))

    def _as_recorded(self) -> list[_Cell]:
        """A cell that was never run comes as soon as all those above it have."""
        keys, latest = {}, 0
        for cell in self._cells:
            latest = max(latest, cell.run or 0)
            keys[cell.number] = (latest if cell.run is None else cell.run, cell.number)
        return sorted(self._cells, key=lambda cell: keys[cell.number])

    def _follows_lost_run(self, cell: _Cell) -> bool:
        return cell.run is not None and sum(count < cell.run for count in self._counts) < cell.run - 1

    def _add(self, cell: _Cell, waiting: tuple[_Cell, ...]) -> None:
        """After the cells that define what it needs, if no cell that has run does."""
        for name in sorted(self._needs(cell)):
            if not any(name in done.binds for done in self._order):
                definers = [other for other in self._cells if name in other.binds and other not in waiting]
                if not self._follows_lost_run(waiting[-1]) and waiting[-1].run is not None:
                    definers = [other for other in definers if other.run is None]
                above = [other for other in definers if other.number < cell.number]
                for definer in above[-1:] or definers[:1]:
                    self._add(definer, (definer, *waiting))
        self._order.append(cell)

    def _needs(self, cell: _Cell) -> set[str]:
        needs, fresh = set[str](), set(cell.reads)
        while fresh:
            needs |= fresh
            inner = (other.later.get(name, ()) for name in fresh for other in self._cells)
            fresh = {name for names in inner for name in names} - needs
        bound = {name for other in self._cells for name in other.binds}
        unknown = needs - bound - vars(builtins).keys()
        # It may read a name before it assigns it, but not one that only its definitions read.
        return {name for name in needs & bound if name in cell.reads or name not in cell.binds} | (
            {_ANY_NAME} if unknown else set()
        )

    def _ranges(self, cells: list[_Cell]) -> str:
        runs: list[list[_Cell]] = []
        for cell in cells:
            if runs and self._cells.index(cell) == self._cells.index(runs[-1][-1]) + 1:
                runs[-1].append(cell)
            else:
                runs.append([cell])
        return ", ".join(
            f"{run[0].number}-{run[-1].number}" if len(run) > 1 else str(run[0].number) for run in runs
        )


def _by_cell(source: Source) -> dict[int | None, list[ast.stmt]]:
    bodies: dict[int | None, list[ast.stmt]] = {cell.number: [] for cell in source.cells}
    for statement in ast.parse(source.code, source.path).body:
        bodies[source.in_cell(source.span(statement))[0]].append(statement)
    return bodies


def _read_cell(number: int, count: int | None, body: list[ast.stmt]) -> _Cell:
    binds, reads, later, own = set[str](), set[str](), {}, set[str]()
    for statement in body:
        try:
            table = symtable.symtable(ast.unparse(statement), "<cell>", "exec")
        except SyntaxError:  # the trace will say so
            continue
        symbols = table.get_symbols()
        used = {symbol.get_name() for symbol in symbols if symbol.is_referenced()}
        if isinstance(statement, ast.AugAssign) and isinstance(statement.target, ast.Name):
            used.add(statement.target.id)
        inner = frozenset(_globals_inside(table))
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            later[statement.name] = inner
        else:
            used |= inner
        made = {symbol.get_name() for symbol in symbols if symbol.is_assigned() or symbol.is_imported()}
        # A loop or a `with` reads the variables that it has just set.
        used -= (made - _updated(statement)) if hasattr(statement, "body") else set()
        reads |= used - binds
        own |= used & binds
        binds |= made
        if isinstance(statement, ast.ImportFrom) and statement.names[0].name == _ANY_NAME:
            binds.add(_ANY_NAME)
    # What it defines and then calls runs with it.
    reads |= {name for called in own for name in later.get(called, ())} - binds
    return _Cell(number, count, frozenset(binds), frozenset(reads), later)


def _updated(statement: ast.stmt) -> set[str]:
    targets = (node.target for node in ast.walk(statement) if isinstance(node, ast.AugAssign))
    return {target.id for target in targets if isinstance(target, ast.Name)}


def _globals_inside(table: symtable.SymbolTable) -> Iterator[str]:
    for child in table.get_children():
        yield from (symbol.get_name() for symbol in child.get_symbols() if symbol.is_global())
        yield from _globals_inside(child)
