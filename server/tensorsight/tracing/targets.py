"""Finds what can be traced in a file, and the comments that say how."""

from __future__ import annotations

import ast
import shlex

from tensorsight.core.comments import directives
from tensorsight.core.findings import Fix
from tensorsight.core.functions import functions_in
from tensorsight.core.source import Edit, Span
from tensorsight.static.syntax.tree import Function, ParsedFile, is_main_guard, top_level

_DEFINITIONS = (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


def definitions(file: ParsedFile) -> dict[str, ast.ClassDef | Function]:
    return {item.name: item for item in top_level(file.tree.body) if isinstance(item, _DEFINITIONS)}


def module_classes(file: ParsedFile) -> list[ast.ClassDef]:
    """Classes that derive from a torch module, or that have a base and a `forward` of their own."""
    found: dict[str, ast.ClassDef] = {}
    for node in definitions(file).values():
        if isinstance(node, ast.ClassDef):
            bases = [file.qualified(base) or ast.unparse(base) for base in node.bases]
            has_forward = any(isinstance(item, Function) and item.name == "forward" for item in node.body)
            is_function = any(base.startswith("torch.autograd") for base in bases)
            derives = any(base.startswith("torch.nn.") or base in found for base in bases)
            if derives or (has_forward and set(bases) - {"object"} and not is_function):
                found[node.name] = node
    return list(found.values())


def tensor_functions(file: ParsedFile) -> list[str]:
    """The public functions that use torch, in a file that has no module class and is no script."""
    if module_classes(file) or script_start(file):
        return []
    found = (item.names for item in functions_in(file.source, file.tree) if item.uses_torch)
    return [
        names[0]
        for names in found
        if len(names) == 1 and names[0][0] != "_" and names[0] in definitions(file)
    ]


def script_start(file: ParsedFile) -> Span | None:
    """The `__main__` guard, or the first line of a file that does work when it is run."""
    if file.source.cells and file.tree.body:
        return file.source.line_span(file.tree.body[0].lineno)
    for statement in file.tree.body:
        if is_main_guard(statement):
            return file.source.line_span(statement.lineno)
    for statement in file.tree.body:
        is_call = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call)
        uses_torch = any(name.startswith("torch") for name in file.imports.values())
        if uses_torch and (is_call or isinstance(statement, ast.For | ast.While | ast.With)):
            return file.source.line_span(file.tree.body[0].lineno)
    return None


def pinned_calls(file: ParsedFile) -> dict[str, str]:
    """The call in the `trace` comment above each definition."""
    comments = {item.span.line: item.argument for item in directives(file.source) if item.word == "trace"}
    calls = {}
    for name, node in definitions(file).items() if comments else ():
        line = min(item.lineno for item in (node, *node.decorator_list))
        while file.source.line(line - 1).lstrip().startswith("#"):
            line -= 1
        for number in range(line, node.lineno + 1):
            if number in comments:
                calls[name] = comments[number]
    return calls


def pinned_arguments(file: ParsedFile) -> tuple[str, ...]:
    """Raises ValueError for an unclosed quote."""
    return tuple(
        word for item in directives(file.source) if item.word == "args" for word in shlex.split(item.argument)
    )


def pinned_commands(file: ParsedFile) -> dict[str, Span]:
    return {
        item.argument: item.span
        for item in directives(file.source)
        if item.word == "command" and item.argument
    }


def pin(file: ParsedFile, name: str, call: str) -> Fix | None:
    node = definitions(file).get(name)
    if node is None or name in pinned_calls(file):
        return None
    line = min(item.lineno for item in (node, *node.decorator_list))
    start = file.source.line_span(line).start
    comment = f"# tensorsight: trace {call}{file.source.newline}{file.source.line(line)[: start.column - 1]}"
    return Fix("comment", "pin the traced call as a comment", (Edit(start, comment),), "safe")
