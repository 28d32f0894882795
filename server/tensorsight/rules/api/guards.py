"""Tells code that knows about a change of API from code that trips over it."""

from __future__ import annotations

import ast
import re

from tensorsight.rules.context import Site

_CATCHES = re.compile(
    r"\b(Import|ModuleNotFound|Attribute|Runtime|Type|Unpickling)Error\b|\b(Base)?Exception\b"
)
_EXPECTS = re.compile(r"suppress|raises", re.IGNORECASE)
# `is_torch_less_than_2`, `TORCH_GE_1_13` and `HAS_FFT` stand for tests that are made elsewhere.
_TESTS_RELEASE = re.compile(
    r"version|_ver\b|hasattr|getattr|find_spec|\bdir\(|TYPE_CHECKING|legacy|(\b|_)(has|old|new)_"
    r"|torch\w*?(\d|_(greater|less|older|newer|at_least|m(aj|in)or)|_\w+_available)|\b(major|minor)\b",
    re.IGNORECASE,
)


def is_guarded(site: Site) -> bool:
    """Whether this runs only after a test of the release, or where its failure is expected."""
    inner = site.node
    for outer in site.file.ancestors(inner):
        if _guards(site, outer, inner):
            return True
        inner = outer
    return False


def is_fallback(site: Site) -> bool:
    """Whether this is assigned as a default, which a test of the release then overrides."""
    statement = site.file.statement_of(site.node)
    block = site.file.block_of(statement)
    match block[block.index(statement) :]:
        case [ast.Assign(value=value), ast.If(test=test), *_] if value is site.node:
            return bool(_TESTS_RELEASE.search(site.file.text(test)))
    return False


def _guards(site: Site, outer: ast.AST, inner: ast.AST) -> bool:
    def tests_release(*tests: ast.expr) -> bool:
        return any(_TESTS_RELEASE.search(site.file.text(test)) for test in tests)

    match outer:
        case ast.Try(handlers=handlers) if inner not in outer.finalbody:
            caught = (site.file.text(handler.type) if handler.type else "Exception" for handler in handlers)
            if any(_CATCHES.search(names) for names in caught):
                return True
        case ast.With(items=items) if any(
            _EXPECTS.search(site.file.text(item.context_expr)) for item in items
        ):
            return True
        case ast.If(test=test) | ast.IfExp(test=test) if inner is not test and tests_release(test):
            return True
        case ast.BoolOp(values=values) if isinstance(inner, ast.expr):
            return tests_release(*values[: values.index(inner)])
        case ast.FunctionDef(decorator_list=decorators) if tests_release(*decorators):
            return True
    # A test at the top of a file only sets a minimum, and says nothing about any one name.
    if not isinstance(inner, ast.stmt) or isinstance(outer, ast.Module):
        return False
    block = site.file.block_of(inner)
    return tests_release(*filter(None, map(_exit_test, block[: block.index(inner)])))


def _exit_test(statement: ast.stmt) -> ast.expr | None:
    """The condition that decides whether the rest of a block runs."""
    match statement:
        case (
            ast.Assert(test=test) | ast.If(test=test, body=[*_, ast.Return() | ast.Raise() | ast.Continue()])
        ):
            return test
    return None
