"""The values in config files, by key path."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from tensorsight.rules.context import Site
from tensorsight.static.syntax.tree import ParsedFile

Path = tuple[str, ...]

# Aliases of aliases can make a short file stand for any number of values.
_MOST_KEYS = 20_000
_DEEPEST = 32
# A key beside which the arguments of a class stand.
_CLASS_KEYS = ("_target_", "class_path", "target", "type", "name")
# LightningCLI's, which a flag may leave out.
_SILENT_KEY = "init_args"


class Key(NamedTuple):
    """One scalar. An item of a list has its index in the `path`. `name` is where its key is written.

    `around` are other words that the code may know it by, such as the class that it is an argument of.
    """

    path: Path
    value: Site
    name: Site
    around: frozenset[str] = frozenset()


def plain(name: str) -> str:
    return name.lower().replace("-", "_")


def path_of(text: str) -> Path:
    """`model.dims[0]` is ("model", "dims", "0")."""
    parts = plain(text).replace("[", ".").replace("]", "").replace("/", ".").split(".")
    return tuple(part for part in parts if part and part != _SILENT_KEY)


def named(path: Path) -> Path:
    """Without the indices at its end."""
    return named(path[:-1]) if len(path) > 1 and path[-1].isdigit() else path


def keys_in(file: ParsedFile) -> list[Key]:
    """Of two with one path, only the one that a loader keeps."""
    anchors: dict[str, ast.expr] = {}
    aliases: dict[ast.AST, ast.expr | None] = {}
    marks = (node for node in ast.walk(file.tree) if isinstance(node, ast.NamedExpr | ast.Name))
    for node in sorted(marks, key=lambda node: (node.lineno, node.col_offset)):
        if isinstance(node, ast.NamedExpr):
            aliases[node] = anchors[node.target.id] = node.value
        else:
            aliases[node] = anchors.get(node.id)

    def pairs(node: ast.AST | None, seen: set[ast.AST]) -> dict[str, tuple[ast.expr, ast.expr]]:
        """Of a mapping, or of what `<<` merges, where the first wins."""
        node = aliases.get(node, node) if node else None
        if not isinstance(node, ast.Dict | ast.List) or node in seen:
            return {}
        seen.add(node)
        own = list(zip(node.keys, node.values, strict=True)) if isinstance(node, ast.Dict) else []
        bases = node.elts if isinstance(node, ast.List) else [value for key, value in own if key is None]
        found: dict[str, tuple[ast.expr, ast.expr]] = {}
        for base in bases:
            found = pairs(base, seen) | found
        for key, value in own:
            if isinstance(key, ast.Constant):
                # TOML may go on with a table further down.
                is_continued = file.path.endswith(".toml") and str(key.value) in found
                found[f"{key.value!s}{'.' * len(found) * is_continued}"] = key, value
        return found

    def walk(node: ast.AST | None, key: Key, inside: tuple[ast.AST, ...]) -> Iterator[Key | None]:
        node = aliases.get(node, node) if node else None
        yield key._replace(value=Site(file, node)) if isinstance(node, ast.Constant) else None
        if node is None or node in inside or len(inside) > _DEEPEST:
            return
        if isinstance(node, ast.List):
            for at, item in enumerate(node.elts):
                yield from walk(item, key._replace(path=(*key.path, str(at))), (*inside, node))
        elif isinstance(node, ast.Dict):
            own = pairs(node, set())
            classes = (getattr(own[word][1], "value", None) for word in _CLASS_KEYS if word in own)
            around = {plain(text.rpartition(".")[2]) for text in classes if isinstance(text, str)}
            for word, (name, value) in own.items():
                inner = Key((*key.path, *path_of(word)), key.value, Site(file, name), key.around | around)
                yield from walk(value, inner, (*inside, node))

    top = Site(file, file.tree.body[0])
    documents = (item.value for item in file.tree.body if isinstance(item, ast.Expr))
    found = (key for document in documents for key in walk(document, Key((), top, top), ()))
    return [key for key in islice(found, _MOST_KEYS) if key and key.path]
