"""What each name in a file is bound to, by Python's rules of scope. Nothing outside the file is read."""

from __future__ import annotations

import ast
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tensorsight.core.source import Source

_Position = tuple[int, int]

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
# Parts of a node that may not run when it does.
_OPTIONAL = frozenset({"body", "orelse", "finalbody", "handlers", "guard", "msg", "annotation", "returns"})
# A star import can bring any name, but these would still stand for the packages.
_UNMISTAKABLE = frozenset({"torch", "torchvision", "functorch"})
_END = (sys.maxsize, 0)


@dataclass(eq=False)
class _Scope:
    node: ast.AST
    parent: _Scope | None
    bindings: dict[str, list[Binding]] = field(default_factory=dict)
    declared: dict[str, ast.Global | ast.Nonlocal] = field(default_factory=dict)


class _Place(NamedTuple):
    """Code from `start` to `end` runs to its end only if a node in this place has run."""

    scope: _Scope
    start: _Position
    end: _Position


class Binding(NamedTuple):
    """A node that binds or deletes a name. An import has the qualified name that it binds as `target`."""

    node: ast.AST
    target: str | None = None


class Scopes:
    """Each question names a node of the tree, and is about code that is written in that node's place."""

    def __init__(self, source: Source, tree: ast.Module) -> None:
        self.imports: list[ast.Import | ast.ImportFrom] = []
        self.reads: dict[str, list[ast.Name]] = defaultdict(list)
        self.attributes: dict[str, list[ast.Attribute]] = defaultdict(list)
        self._source = source
        self._module = _Scope(tree, None)
        self._places: dict[ast.AST, _Place] = {}
        self._set_to_none: set[ast.AST] = set()
        self._with_member: set[ast.AST] = set()
        self._index(tree)

    def bindings(self, name: str, at: ast.AST) -> list[Binding]:
        """Everything that binds the variable which this name means here, whenever that runs."""
        return self._owner(name, self._places[at].scope).bindings.get(name, [])

    def target(self, name: str, at: ast.AST) -> str | None:
        """The qualified name that a name stands for here if it is bound at all, or None if that may vary."""
        # `torch = None` after a failed import is no other meaning: nothing can be taken from it.
        found = [item for item in self.bindings(name, at) if item.node not in self._set_to_none]
        if len({item.target for item in found}) != 1 or self._is_starred(name, at, start_of(found[0].node)):
            return None
        return found[0].target

    def qualified(self, node: ast.AST) -> str | None:
        """`F.relu` as "torch.nn.functional.relu", if `F` can mean nothing else where it stands."""
        if isinstance(node, ast.Attribute):
            base = self.qualified(node.value)
            return base and f"{base}.{node.attr}"
        return self.target(node.id, node) if isinstance(node, ast.Name) else None

    def is_bound(self, name: str, at: ast.AST) -> bool:
        """Whether an import has certainly bound the name by now, or the code here already depends on that."""
        owner = self._owner(name, self._places[at].scope)
        found = self.bindings(name, at)
        if all(item.target for item in found) and any(self.precedes(item.node, at) for item in found):
            return True
        # `torch.ones` fails without torch, and `torch is None` does not.
        reads = (
            read for read in self.reads.get(name, ()) if read in self._with_member and self._covers(read, at)
        )
        return any(self._owner(name, self._places[read].scope) is owner for read in reads)

    def is_free(self, name: str, at: ast.AST, target: str | None = None) -> bool:
        """Whether a statement before this one may bind the name, and change the meaning of no other code.

        With a `target`, the statement imports that, so other imports of it are no obstacle.
        """
        scope, _, end = self._places[at]
        found = self.bindings(name, at)
        if isinstance(scope.node, ast.ClassDef) or name in scope.declared:
            return False
        if any(target is None or item.target != target for item in found):
            return False
        owner = self._owner(name, scope)
        reads = [
            read
            for read in self.reads.get(name, ())
            if scope in (chain := list(_outwards(self._places[read].scope)))
            and self._owner(name, chain[0]) is owner
        ]
        # Such a read is of a builtin, or of what a star import brought.
        if reads and not found and name not in _UNMISTAKABLE:
            return False
        if scope is self._module:
            return not self._is_starred(name, at, start_of(at))
        # The name becomes local to the whole function.
        return owner is scope or all(start_of(at) <= start_of(read) < end for read in reads)

    def precedes(self, statement: ast.AST, at: ast.AST) -> bool:
        """Whether a statement has certainly run before this place is reached."""
        return _end_of(statement) <= start_of(at) and self._covers(statement, at)

    def scope_of(self, node: ast.AST) -> ast.AST:
        """The module, class, function, lambda or comprehension in which a node is evaluated."""
        return self._places[node].scope.node

    def _covers(self, node: Any, at: ast.AST) -> bool:
        _, start, end = self._places[node]
        if cells := self._source.cells:
            # What `%%timeit` binds is gone after its cell.
            first = max(cell.first_line for cell in cells if cell.first_line <= node.lineno)
            if self._source.line(first).lstrip().startswith("%%timeit"):
                end = min([end, *((cell.first_line, 0) for cell in cells if cell.first_line > first)])
        return start <= start_of(at) < end

    def _is_starred(self, name: str, at: ast.AST, since: _Position) -> bool:
        """Whether a star import may bind the name again."""
        if name in _UNMISTAKABLE or self._owner(name, self._places[at].scope) is not self._module:
            return False
        return any(start_of(star.node) >= since for star in self._module.bindings.get("*", ()))

    def _owner(self, name: str, scope: _Scope) -> _Scope:
        for outer in _outwards(scope):
            if outer is scope or not isinstance(outer.node, ast.ClassDef):
                if isinstance(outer.declared.get(name), ast.Global):
                    break
                if name in outer.bindings:
                    return outer
        return self._module

    def _index(self, tree: ast.Module) -> None:
        bound: list[tuple[_Scope, str, Binding]] = []
        pending: list[tuple[ast.AST, _Place]] = [(tree, _Place(self._module, (0, 0), _END))]
        while pending:
            node, place = pending.pop()
            if isinstance(node, ast.stmt):
                place = _Place(place.scope, start_of(node), place.end)
            self._places[node] = place
            if type(node) is ast.Name and type(node.ctx) is ast.Load:
                self.reads[node.id].append(node)
                continue
            match node:
                case ast.Attribute():
                    self.attributes[node.attr].append(node)
                    self._with_member.add(node.value)
                case ast.Import() | ast.ImportFrom():
                    self.imports.append(node)
                case ast.Global() | ast.Nonlocal():
                    place.scope.declared.update(dict.fromkeys(node.names, node))
                case ast.Assign(value=ast.Constant(value=None)):
                    self._set_to_none.update(node.targets)
                case _:
                    pass
            bound += [(place.scope, name, Binding(node, target)) for name, target in _bound_by(node)]
            pending += _children(node, place)
        self.imports.sort(key=start_of)
        # A `nonlocal` finds its variable only once the others are known.
        for scope, name, binding in sorted(
            bound, key=lambda at: (at[1] in at[0].declared, start_of(at[2][0]))
        ):
            owner = self._owner(name, scope) if name in scope.declared else scope
            owner.bindings.setdefault(name, []).append(binding)


def start_of(node: Any) -> _Position:
    """A definition starts at its first decorator."""
    first = (getattr(node, "decorator_list", None) or [node])[0]
    return getattr(first, "lineno", 0), getattr(first, "col_offset", 0)


def imported_by(statement: ast.Import | ast.ImportFrom) -> list[str]:
    """The qualified names that an import loads."""
    if isinstance(statement, ast.Import):
        return [alias.name for alias in statement.names]
    module = "." * statement.level + (f"{statement.module}." if statement.module else "")
    return [module + alias.name for alias in statement.names]


def names_bound_by(statement: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, str]]:
    """Each name that an import binds, with the qualified name that it stands for."""
    for alias, full in zip(statement.names, imported_by(statement), strict=True):
        top = alias.name.partition(".")[0]
        yield alias.asname or top, full if alias.asname or top == alias.name else top


def _end_of(node: Any) -> _Position:
    return node.end_lineno, node.end_col_offset


def _outwards(scope: _Scope | None) -> Iterator[_Scope]:
    while scope:
        yield scope
        scope = scope.parent


def _bound_by(node: ast.AST) -> Iterator[tuple[str, str | None]]:
    match node:
        case ast.Import() | ast.ImportFrom():
            yield from names_bound_by(node)
        case ast.Name(id=name) | ast.arg(arg=name) | ast.MatchMapping(rest=str(name)):
            yield name, None
        # Definitions, `except ... as`, captures in patterns and type parameters.
        case _ if not isinstance(node, ast.alias) and isinstance(named := getattr(node, "name", None), str):
            yield named, None


def _children(node: ast.AST, place: _Place) -> Iterator[tuple[ast.AST, _Place]]:
    def alone(first: ast.AST, last: ast.AST, scope: _Scope) -> _Place:
        return _Place(scope, start_of(first), _end_of(last))

    scope = place.scope
    inner = _Scope(node, scope) if isinstance(node, (*_FUNCTIONS, ast.ClassDef, *_COMPREHENSIONS)) else scope
    if isinstance(node, _COMPREHENSIONS):
        first = node.generators[0].iter
        for child in ast.iter_child_nodes(node):
            for part in ast.iter_child_nodes(child) if isinstance(child, ast.comprehension) else [child]:
                yield part, place if part is first else alone(part, part, inner)
    elif isinstance(node, ast.BoolOp):
        yield from ((part, alone(part, node, scope) if at else place) for at, part in enumerate(node.values))
    elif isinstance(node, ast.NamedExpr):
        outer = next(item for item in _outwards(scope) if not isinstance(item.node, _COMPREHENSIONS))
        yield from ((node.target, place._replace(scope=outer)), (node.value, place))
    elif isinstance(node, ast.arg):
        if node.annotation:
            yield node.annotation, alone(node.annotation, node.annotation, scope.parent or scope)
    else:
        for name, value in ast.iter_fields(node):
            parts = [
                part for part in (value if type(value) is list else [value]) if isinstance(part, ast.AST)
            ]
            if not parts or name in ("ctx", "op", "ops"):
                continue
            own = place._replace(scope=inner) if name in ("body", "type_params") else place
            if name in _OPTIONAL and not isinstance(node, ast.Module):
                own = alone(parts[0], parts[-1], own.scope)
            if isinstance(value, ast.arguments):
                for part in ast.iter_child_nodes(value):
                    yield part, place._replace(scope=inner) if isinstance(part, ast.arg) else place
            else:
                yield from ((part, own) for part in parts)
