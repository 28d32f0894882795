"""Finds training loops from their calls, and answers questions about what lies in them."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.core.source import Span
from tensorsight.rules.context import Context, Site
from tensorsight.static.syntax.tree import Function, is_main_guard

Loop = ast.For | ast.While


def calls_of(context: Context, *endings: str) -> Iterator[tuple[Site, ast.Call]]:
    """The calls whose qualified name has one of these endings, such as ".backward"."""
    found = {call: file for file, call, name in context.usage.calls if name.endswith(endings)}
    return ((Site(file, call), call) for call, file in found.items() if isinstance(call, ast.Call))


def training_loops(context: Context) -> dict[Site, list[Site]]:
    """The innermost loops that call backward, each with those calls."""
    loops: dict[Site, list[Site]] = {}
    for site, _ in calls_of(context, "torch.Tensor.backward", "?.backward"):
        if loop := loop_of(site):
            loops.setdefault(loop, []).append(site)
    return loops


def loop_of(site: Site) -> Site | None:
    """The innermost loop of the same function that runs this in every iteration."""
    inner = site.node
    for outer in site.file.ancestors(inner):
        if isinstance(outer, Function | ast.Lambda | ast.ClassDef):
            break
        if isinstance(outer, Loop) and inner in outer.body:
            return site.to(outer)
        inner = outer
    return None


def scope_of(site: Site) -> Function | ast.Module:
    return site.file.function_of(site.node) or site.file.tree


def is_inside(site: Site, outer: ast.AST) -> bool:
    return isinstance(outer, ast.Module) or site.file.span(outer).contains(site.span)


def is_unconditional(site: Site, within: ast.AST) -> bool:
    """Whether no branch lies between a site and a node around it. The guard of a script is no branch."""
    for outer in site.file.ancestors(site.node):
        if outer is within:
            break
        if isinstance(outer, ast.If) and is_main_guard(outer):
            continue
        if isinstance(outer, ast.If | ast.IfExp | ast.BoolOp | ast.ExceptHandler | ast.match_case):
            return False
    return True


def header(statement: Site) -> Span:
    """The first line of a compound statement, or the whole of a one-line statement."""
    span = statement.span
    if span.line == span.end_line:
        return span
    return span._replace(
        end_line=span.line, end_column=len(statement.file.source.line(span.line).rstrip()) + 1
    )
