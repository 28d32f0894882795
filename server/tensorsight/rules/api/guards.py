"""Tells code that knows about a change of API from code that trips over it."""

from __future__ import annotations

import ast
from collections.abc import Iterable

from tensorsight.rules.context import Site
from tensorsight.rules.queries.names import words
from tensorsight.static.syntax.tree import Function, called_name

_FAILURES = frozenset(
    {"Exception", "BaseException"}
    | {f"{kind}Error" for kind in ("Import", "ModuleNotFound", "Attribute", "Runtime", "Type", "Unpickling")}
)
_EXPECTING = frozenset({"suppress", "raises", "assertRaises", "assertRaisesRegex"})
_INSPECTING = frozenset({"hasattr", "getattr", "dir", "signature", "getfullargspec"})
_RELEASE_NAMES = frozenset({"__version__", "TYPE_CHECKING", "find_spec", "get_distribution"})

# `is_torch_less_than_2`, `TORCH_GE_1_13` and `HAS_FFT` stand for tests that are made elsewhere.
_PACKAGES = frozenset({"torch", "pytorch", "torchvision", "pt", "tv"})
_OF_RELEASES = frozenset({"version", "versions", "ver", "legacy", "has", "old", "new", "major", "minor"})
_COMPARING = frozenset({"greater", "less", "older", "newer", "least"})


def is_guarded(site: Site) -> bool:
    """Whether this runs only after a test of the release, or where its failure is expected."""
    return _Guards(site).cover(site.node)


def is_fallback(site: Site) -> bool:
    """Whether this is assigned as a default, which a test of the release then overrides."""
    statement = site.file.statement_of(site.node)
    block = site.file.block_of(statement)
    match block[block.index(statement) :]:
        case [ast.Assign(value=value), ast.If(test=test), *_] if value is site.node:
            return _Guards(site).test_release([test])
    return False


class _Guards:
    def __init__(self, site: Site) -> None:
        self._file = site.file
        self._member = getattr(getattr(site.node, "func", site.node), "attr", None)
        self._followed: set[ast.AST] = set()

    def cover(self, inner: ast.AST) -> bool:
        for outer in self._file.ancestors(inner):
            if self._guards(outer, inner):
                return True
            inner = outer
        return False

    def test_release(self, tests: Iterable[ast.AST]) -> bool:
        return any(self._is_about_release(node) for test in tests for node in ast.walk(test))

    def _guards(self, outer: ast.AST, inner: ast.AST) -> bool:
        match outer:
            case ast.Try(handlers=handlers) if inner not in outer.finalbody:
                if any(handler.type is None or _is_failure(handler.type) for handler in handlers):
                    return True
            case ast.With(items=items) if any(_expects_failure(item.context_expr) for item in items):
                return True
            case ast.If(test=test) | ast.IfExp(test=test) if inner is not test and self.test_release([test]):
                return True
            case ast.BoolOp(values=values) if isinstance(inner, ast.expr):
                return self.test_release(values[: values.index(inner)])
            case ast.FunctionDef(decorator_list=decorators) if self.test_release(decorators):
                return True
        # A test at the top of a file only sets a minimum, and says nothing about any one name.
        if not isinstance(inner, ast.stmt) or isinstance(outer, ast.Module):
            return False
        block = self._file.block_of(inner)
        return self.test_release(filter(None, map(_exit_test, block[: block.index(inner)])))

    def _is_about_release(self, node: ast.AST) -> bool:
        match node:
            case ast.Call(args=[subject, *rest]) if called_name(node) in _INSPECTING:
                asked = [item.value for item in rest[:1] if isinstance(item, ast.Constant)]
                return self._is_foreign(subject) or any(name == self._member for name in asked)
            case ast.Name(id=name):
                stores = [item.node for item in self._file.scopes.bindings(name, node) if not item.target]
            case ast.Attribute(attr=name):
                named = self._file.scopes.attributes[name]
                stores = [item for item in named if isinstance(item.ctx, ast.Store)]
            case _:
                return False
        if name in _RELEASE_NAMES or _names_release(name, self._is_foreign(node)):
            return True
        return any(map(self._is_set_by_release, stores))

    def _is_foreign(self, node: ast.AST) -> bool:
        """Whether a name comes from another file."""
        while isinstance(node, ast.Attribute):
            node = node.value
        if not isinstance(node, ast.Name):
            return False
        bindings = self._file.scopes.bindings(node.id, node)
        return not bindings or any(item.target for item in bindings)

    def _is_set_by_release(self, store: ast.AST) -> bool:
        if store in self._followed or isinstance(store, ast.arg | ast.ClassDef):
            return False
        self._followed.add(store)
        statement = self._file.statement_of(store)
        if isinstance(statement, Function):
            values = [item.value for item in ast.walk(statement) if isinstance(item, ast.Return)]
        else:
            values = [getattr(statement, "value", None)]
        return any(
            self.cover(value) if isinstance(value, ast.Constant) else self.test_release([value])
            for value in filter(None, values)
        )


def _names_release(name: str, is_foreign: bool) -> bool:
    found = set(words(name))
    if not found & _PACKAGES:
        return is_foreign and bool(found & _OF_RELEASES)
    is_feature = "available" in found and bool(found - _PACKAGES - {"is", "available"})
    return is_feature or bool(found & (_OF_RELEASES | _COMPARING)) or any(map(str.isdigit, found))


def _is_failure(caught: ast.expr) -> bool:
    kinds = caught.elts if isinstance(caught, ast.Tuple) else [caught]
    return any(
        getattr(kind, "attr", None) in _FAILURES or getattr(kind, "id", None) in _FAILURES for kind in kinds
    )


def _expects_failure(manager: ast.expr) -> bool:
    return called_name(manager) in _EXPECTING and any(map(_is_failure, getattr(manager, "args", ())))


def _exit_test(statement: ast.stmt) -> ast.expr | None:
    """The condition that decides whether the rest of a block runs."""
    match statement:
        case (
            ast.Assert(test=test) | ast.If(test=test, body=[*_, ast.Return() | ast.Raise() | ast.Continue()])
        ):
            return test
    return None
