"""Finds the files that use what a file defines, from the text of their imports.

Nothing is parsed: this only proposes files to analyse, so a wrong guess costs time and no finding.
"""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

MOST_CALLERS = 4
# In a larger project, only the largest folder around the file that stays within this is searched.
MOST_FILES = 2000
_MOST_FOLDERS = 5000
_MOST_BYTES = 256 * 1024
_MOST_IMPORTERS = 48
_LEVELS = 3

_SKIPPED_FOLDERS = frozenset({"__pycache__", "node_modules", "site-packages"})
_ENVIRONMENT_MARKERS = frozenset({"pyvenv.cfg", "conda-meta"})
# Each starts with a line end, which is several times faster to search for than `^`.
_IMPORT = re.compile(
    r"\n[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]*(\((?:#.*|[^)])*|[ \t*](?:\\\r?\n|[^\n;#])*)"
)
_DEFINITION = re.compile(r"\n(?:class|def|async def)[ \t]+(\w+)")
_ENTRY = re.compile(r"\n(?:if __name__\b|for |while |with |main\()")
_COMMENT = re.compile(r"#.*|\\")
_TEST = re.compile(r"(?:^|[\\/])(?:tests?[\\/]|test_|conftest\.py)|_test\.py$")


class _Outline(NamedTuple):
    """`imports` holds (module, name) pairs, with an empty name for `import module`."""

    stamp: tuple[int, int]
    imports: tuple[tuple[str, str], ...]
    defined: frozenset[str]
    is_script: bool


# For each file, its importers and the names that they take. "*" stands for any name.
_Importers = dict[str, dict[str, set[str]]]


class CallerFinder:
    def __init__(self) -> None:
        self._outlines: dict[str, _Outline] = {}
        self._listings: dict[str, list[str] | None] = {}
        self._graphs: dict[tuple[str, str], _Importers] = {}

    def find(self, path: str, root: str) -> tuple[str, ...]:
        if not path.startswith(os.path.join(root, "")):
            return ()
        levels = self._users(path, self._graph(os.path.dirname(path), root))

        def rank(user: str) -> tuple[bool, bool, int, str]:
            is_test = bool(_TEST.search(user[len(root) :]))
            return is_test, not self._outlines[user].is_script, levels[user], user

        return tuple(sorted(levels, key=rank)[:MOST_CALLERS])

    def forget(self) -> None:
        """Outlines are kept, since each is checked against its file's time."""
        self._listings.clear()
        self._graphs.clear()

    def _users(self, path: str, importers: _Importers) -> dict[str, int]:
        """Each with the number of imports between it and the file. Re-exports do not count."""
        if path not in importers:
            return {}
        levels: dict[str, int] = {}
        seen, room = {path}, _MOST_IMPORTERS
        pending = [(path, self._outlines[path].defined, 1)]
        for module, names, level in pending:
            for importer, taken in islice(importers.get(module, {}).items(), room):
                if importer in seen:
                    continue
                room -= 1
                outline = self._outlines[importer]
                used = names & taken or (_mentioned(names, importer) if "*" in taken else frozenset())
                if _is_package(importer) and (used or "*" in taken):
                    pending.append((importer, (used or names) | outline.defined, level))
                    seen.add(importer)
                if used and (outline.defined or not _is_package(importer)):
                    levels[importer] = level
                    if level < _LEVELS and importer not in seen:
                        pending.append((importer, outline.defined | used, level + 1))
                    seen.add(importer)
        return levels

    def _graph(self, folder: str, root: str) -> _Importers:
        while folder != root and self._listing(os.path.dirname(folder)) is not None:
            folder = os.path.dirname(folder)
        if (folder, root) not in self._graphs:
            files = self._listing(folder) or _entries(folder)[0][:MOST_FILES]
            modules = {_module_of(path): path for path in files if self._read(path)}
            importers: _Importers = defaultdict(lambda: defaultdict(set))
            for path in modules.values():
                for imported, name in _resolved(path, self._outlines[path], root, modules):
                    importers[imported][path].add(name)
            self._graphs[folder, root] = importers
        return self._graphs[folder, root]

    def _listing(self, top: str) -> list[str] | None:
        """The Python files under a folder, or None if it holds too much."""
        if top not in self._listings:
            files: list[str] = []
            folders = [top]
            for folder in folders:
                own, inner = _entries(folder)
                files += own
                folders += inner
                if len(files) > MOST_FILES or len(folders) > _MOST_FOLDERS:
                    break
            self._listings[top] = files if folder is folders[-1] and len(files) <= MOST_FILES else None
        return self._listings[top]

    def _read(self, path: str) -> bool:
        try:
            status = os.stat(path)
        except OSError:
            return False
        stamp = status.st_mtime_ns, status.st_size
        if path not in self._outlines or self._outlines[path].stamp != stamp:
            text = _text(path)
            defined = frozenset(_DEFINITION.findall(text))
            is_script = bool(_ENTRY.search(text)) or not (defined or _is_package(path))
            self._outlines[path] = _Outline(stamp, tuple(_imports(text)), defined, is_script)
        return True


def _entries(folder: str) -> tuple[list[str], list[str]]:
    """The Python files and the folders in a folder. A data set's folder is not read to its end."""
    try:
        with os.scandir(folder) as listing:
            entries = {entry.name: entry for entry in islice(listing, 2 * MOST_FILES)}
    except (OSError, ValueError):
        return [], []
    if _ENVIRONMENT_MARKERS & entries.keys():
        return [], []
    kept = [entries[name] for name in sorted(entries.keys() - _SKIPPED_FOLDERS) if not name.startswith(".")]
    return (
        [entry.path for entry in kept if entry.name.endswith(".py") and os.path.isfile(entry.path)],
        [entry.path for entry in kept if entry.is_dir(follow_symlinks=False)],
    )


def _text(path: str) -> str:
    with suppress(OSError), open(path, encoding="utf-8-sig", errors="replace") as file:
        return f"\n{file.read(_MOST_BYTES)}"
    return ""


def _imports(text: str) -> Iterator[tuple[str, str]]:
    for module, names in _IMPORT.findall(text):
        for item in _COMMENT.sub("", names).lstrip("(").split(","):
            for name in item.split()[:1]:
                yield (module, name) if module else (name, "")


def _resolved(path: str, outline: _Outline, root: str, modules: dict[str, str]) -> Iterator[tuple[str, str]]:
    """The project's files that a file imports, each with a name that it takes from there."""
    above = [os.path.dirname(path)]
    while len(above[-1]) >= len(root) and above[-1] != os.path.dirname(above[-1]):
        above.append(os.path.dirname(above[-1]))
    for module, name in outline.imports:
        dots = len(module) - len(module.lstrip("."))
        inner = os.sep + module[dots:].replace(".", os.sep) if module[dots:] else ""
        for start in above[dots - 1 : dots] if dots else [*above, os.path.join(root, "src")]:
            if submodule := modules.get(f"{start}{inner}{os.sep}{name}"):
                yield submodule, "*"
            if whole := modules.get(start + inner):
                yield whole, name or "*"
            if submodule or whole:
                break


def _mentioned(names: frozenset[str], path: str) -> frozenset[str]:
    text = _text(path) if names else ""
    return frozenset(name for name in names if name in text and re.search(rf"{name}\b(?<!\w{name})", text))


def _module_of(path: str) -> str:
    return os.path.dirname(path) if _is_package(path) else path.removesuffix(".py")


def _is_package(path: str) -> bool:
    return os.path.basename(path) == "__init__.py"
