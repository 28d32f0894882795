"""Finds where a project builds a class: in its scripts, in other classes and in its README."""

from __future__ import annotations

import ast
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from types import CodeType
from typing import Any, NamedTuple

from tensorsight.core.files import UnreadableSource
from tensorsight.worker.base.usercode import UserCode
from tensorsight.worker.targets.definitions import Definitions
from tensorsight.worker.targets.loading import module_name, package_of

_MOST_FILES = 1500
_MOST_USERS = 12
_SKIPPED_FOLDERS = frozenset({"node_modules", "site-packages", "__pycache__", "venv", "env", "build", "dist"})
# Blocks of every language, or the end of one would be taken for the start of the next.
_FENCED = re.compile(r"^```[^\n]*\n(.*?)^```", re.MULTILINE | re.DOTALL)
Function = ast.FunctionDef | ast.AsyncFunctionDef


class Text(NamedTuple):
    """A file, or one example in a README."""

    path: str
    tree: ast.Module
    definitions: Definitions

    @property
    def importable_as(self) -> str | None:
        top = package_of(self.path)[0]
        name = module_name(self.path, top)
        is_valid = self.path.endswith(".py") and all(part.isidentifier() for part in name.split("."))
        return name if is_valid and top in sys.path else None


class Reference(NamedTuple):
    """A use of a class or function, with the top-level statement that it stands in."""

    text: Text
    node: ast.expr
    statement: ast.stmt


class Sites:
    def __init__(self, code: UserCode, root: str, path: str) -> None:
        self._code, self._root, self._path = code, root, path
        self._texts: dict[str, list[Text]] = {}

    def references(self, value: Any) -> Iterator[Reference]:
        """The nearest first. A name counts only if it really is this object there."""
        name, home = (
            value.__name__,
            getattr(sys.modules.get(value.__module__), "__file__", None) or self._path,
        )
        stems = {os.path.splitext(os.path.basename(home))[0], *package_of(home)[1]}
        imports = re.compile(
            rf"^\s*(from \.+ |(from|import) .*\b({'|'.join(map(re.escape, stems))})\b)", re.MULTILINE
        )
        users = [
            path
            for path, text in self._files.items()
            if name in text and path != home and imports.search(text)
        ]
        readmes = [path for path in users[_MOST_USERS:] if path.endswith(".md")]
        for path in [home, *users[:_MOST_USERS], *readmes[:1]]:
            for text in self._parsed(path):
                for statement in text.tree.body:
                    named = (
                        node
                        for node in ast.walk(statement)
                        if name in (getattr(node, "id", None), getattr(node, "attr", None))
                    )
                    for node in named:
                        if isinstance(node, ast.expr) and (path == home or _is(text, statement, node, value)):
                            yield Reference(text, node, statement)

    def option_default(self, name: str) -> str | None:
        """The literal default of the nearest argparse option with this name."""
        flag = re.compile(
            rf"""add_argument\([^()]*?["']--?{name.replace("_", "[-_]")}["'][^()]*?"""
            r"""(?:default *= *([-\w.]+|'\w*'|"\w*")|action *= *.store_(\w+))"""
        )
        for text in list(self._files.values())[:_MOST_USERS]:
            if found := flag.search(text):
                with suppress(ValueError, SyntaxError):
                    value = found[2] == "false" if found[2] else ast.literal_eval(found[1])
                    return None if value is None else repr(value)
        return None

    @cached_property
    def _files(self) -> dict[str, str]:
        paths: list[str] = []
        for folder, folders, names in os.walk(self._root):
            folders[:] = sorted(name for name in folders if name[0] != "." and name not in _SKIPPED_FOLDERS)
            paths += [
                os.path.join(folder, name)
                for name in sorted(names)
                if name.endswith(".py") or name.lower() == "readme.md"
            ]
            if len(paths) > 10 * _MOST_FILES:
                break
        paths.sort(
            key=lambda path: (-len(os.path.commonpath([path, self._path])), "test" in os.path.basename(path))
        )
        return {path: text for path in paths[:_MOST_FILES] if (text := self._read(path))}

    def _read(self, path: str) -> str:
        try:
            return self._code.read(path).code
        except UnreadableSource:
            return ""

    def _parsed(self, path: str) -> list[Text]:
        if path not in self._texts:
            whole, self._texts[path] = self._read(path), []
            for part in _FENCED.findall(whole) if path.endswith(".md") else [whole]:
                with suppress(SyntaxError, ValueError):
                    tree = ast.parse(part)
                    names = {
                        "__name__": "__site__",
                        "__file__": path,
                        "__package__": ".".join(package_of(path)[1]),
                    }
                    self._texts[path].append(Text(path, tree, Definitions(tree.body, names, _compile)))
        return self._texts[path]


def scope_at(text: Text, statement: ast.stmt, node: ast.AST) -> Definitions:
    """The names that hold at a node: in a function, its defaults and what it has assigned so far."""
    if not isinstance(statement, Function):
        return text.definitions
    arguments = statement.args
    pairs = [*zip(reversed(arguments.args), reversed(arguments.defaults), strict=False)]
    pairs += [
        (item, value)
        for item, value in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
        if value
    ]
    defaults = [
        ast.copy_location(ast.Assign([ast.Name(item.arg, ast.Store())], value), item) for item, value in pairs
    ]
    earlier = [item for item in statement.body if (item.end_lineno or 0) < getattr(node, "lineno", 0)]
    return Definitions(
        [*defaults, *earlier],
        {"__name__": "__site__", "__package__": text.definitions.names["__package__"]},
        _compile,
        text.definitions.get,
    )


def evaluate(scope: Definitions, node: ast.expr) -> Any:
    return eval(compile(ast.Expression(node), "<site>", "eval"), scope.names)


def _compile(tree: ast.Module) -> CodeType:
    return compile(ast.fix_missing_locations(tree), "<site>", "exec", dont_inherit=True)


def _is(text: Text, statement: ast.stmt, node: ast.expr, value: Any) -> bool:
    if not all(part.isidentifier() for part in ast.unparse(node).split(".")):
        return False
    try:
        return evaluate(scope_at(text, statement, node), node) is value
    except (Exception, SystemExit):
        return False
