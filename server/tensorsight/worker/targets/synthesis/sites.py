"""Finds where a project builds a class: in its scripts, in other classes and in its README."""

from __future__ import annotations

import ast
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from importlib import import_module
from types import CodeType
from typing import Any, NamedTuple

from tensorsight.core.files import UnreadableSource
from tensorsight.worker.base.usercode import UserCode
from tensorsight.worker.targets.definitions import Definitions
from tensorsight.worker.targets.loading import module_name, package_of
from tensorsight.worker.targets.statements import is_main_guard, names_bound, names_changed

_MOST_FILES = 1500
_MOST_USERS = 12
_SKIPPED_FOLDERS = frozenset({"node_modules", "site-packages", "__pycache__", "venv", "env", "build", "dist"})
# Blocks of every language, or the end of one would be taken for the start of the next.
_FENCED = re.compile(r"^```[^\n]*\n(.*?)^```", re.MULTILINE | re.DOTALL)
_EXPECTS = re.compile(r"(?i)raises|suppress")
_MOVES = re.compile(r"\.(to|cuda|cpu)\([^()]*\)")
_HARMLESS_METHODS = frozenset({"to", "cuda", "cpu", "train", "parameters", "state_dict"})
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

    @property
    def call(self) -> ast.Call | None:
        calls = (node for node in ast.walk(self.statement) if isinstance(node, ast.Call))
        return next((node for node in calls if node.func is self.node), None)

    @property
    def place(self) -> str:
        path = self.text.path
        return os.path.basename(path) + ("" if path.endswith(".md") else f":{self.node.lineno}")

    @property
    def _scope(self) -> ast.AST:
        return self.statement if isinstance(self.statement, Function) else self.text.tree

    def around(self, node: ast.AST) -> list[ast.stmt]:
        """The statements that hold a node, from the outside in."""
        statements = (item for item in ast.walk(self._scope) if isinstance(item, ast.stmt))
        return [item for item in statements if node in ast.walk(item)]

    def call_of(self, build: ast.Call) -> ast.Call | None:
        """Where the same place calls the module that it builds."""
        names = [ast.unparse(node.targets[0]) for node in self.around(build) if isinstance(node, ast.Assign)]
        calls = (node for node in ast.walk(self._scope) if isinstance(node, ast.Call) and node.args)
        return next((node for node in calls if node.func is build or ast.unparse(node.func) in names), None)

    def is_sure(self, call: ast.Call) -> bool:
        """Whether the call is meant to pass, and its arguments are settled without running the place."""
        blocks = [
            item for item in self.around(call)[:-1] if item is not self._scope and not is_main_guard(item)
        ]
        is_test = "test" in os.path.basename(self.text.path)
        if any(
            not isinstance(item, ast.With) or is_test or _EXPECTS.search(ast.unparse(item.items[0]))
            for item in blocks
        ):
            return False
        return all(len(self._setters(name)) <= 1 for name in self._names_behind(call))

    def makes_tensors(self, call: ast.Call) -> bool:
        """Whether its arguments come from torch's factories, and from no data or model."""
        setters = [item for name in self._names_behind(call) for item in self._setters(name)]
        nodes = (node for item in [*call.args, *call.keywords, *setters] for node in ast.walk(item))
        called = [ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)]
        return bool(called) and all(name.startswith("torch.") and "load" not in name for name in called)

    def is_unchanged(self, build: ast.Call, use: ast.Call) -> bool:
        """Whether the module is called as it was built, on tensors from torch's factories."""
        name = ast.unparse(use.func)
        made = [ast.unparse(getattr(item, "value", item)) for item in self._setters(name)]
        is_direct = use.func is build or (len(made) == 1 and _MOVES.sub("", made[0]) == ast.unparse(build))
        members = (node for node in ast.walk(self._scope) if isinstance(node, ast.Attribute))
        used = {node.attr for node in members if ast.unparse(node.value) == name}
        return is_direct and used <= _HARMLESS_METHODS and self.makes_tensors(use)

    def _names_behind(self, call: ast.Call) -> set[str]:
        names, pending = set[str](), list[ast.AST]([*call.args, *call.keywords])
        while pending:
            fresh = {node.id for node in ast.walk(pending.pop()) if isinstance(node, ast.Name)} - names
            names |= fresh
            pending += [item for name in fresh for item in self._setters(name)]
        return names

    def _setters(self, name: str) -> list[ast.stmt]:
        simple = (ast.Assign, ast.AnnAssign, ast.AugAssign)
        statements = (item for item in ast.walk(self._scope) if isinstance(item, simple))
        return [item for item in statements if name in (*names_bound(item), *names_changed(item))]


class Sites:
    def __init__(self, code: UserCode, root: str, path: str) -> None:
        self._code, self._root, self._path = code, root, path
        self._texts: dict[str, list[Text]] = {}
        self.option_default = cache(self._option_default)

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

    def classes_with(self, members: list[str]) -> Iterator[type]:
        """The nearest classes that set or define all these attributes."""
        patterns = [re.compile(rf"\b(self\.{name} *(:.*)?=[^=]|def {name}\b)") for name in members]
        for path, text in self._files.items():
            for body in re.split(r"(?m)^class ", text)[1:]:
                if path.endswith(".py") and all(pattern.search(body) for pattern in patterns):
                    with suppress(Exception):
                        module = import_module(module_name(path, package_of(path)[0]))
                        yield getattr(module, re.split(r"\W", body, maxsplit=1)[0])

    def _option_default(self, name: str) -> str | None:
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
