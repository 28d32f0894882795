"""Puts the config files that a program read in the order in which they override each other.

A file that names another, as its base or in Hydra's defaults list, says which of the two wins. Otherwise the
one that was read later does.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import PurePath
from typing import NamedTuple

from tensorsight.core.files import is_config
from tensorsight.rules.queries.setting_sources.keys import Key, Path, keys_in, named, path_of, plain
from tensorsight.static.syntax.configs import notation
from tensorsight.static.syntax.tree import ParsedFile

_MOST_PARTS = 500


class _Part(NamedTuple):
    """A file, and the path that its keys go under."""

    file: ParsedFile
    package: Path


def composed(files: Sequence[ParsedFile], words: Sequence[str]) -> list[Key]:
    """All their keys, each after those that it overrides. `words` are the command line's."""
    composer = _Composer(files, words)
    parts: list[_Part] = []
    for file in files:
        if all(part.file is not file for part in parts):
            parts += islice(composer.parts(_Part(file, ()), file, ()), _MOST_PARTS)
    return [
        key._replace(path=(*package, *key.path), around=key.around | {plain(PurePath(file.path).stem)})
        for file, package in parts
        for key in composer.keys[file]
    ]


class _Composer:
    def __init__(self, files: Sequence[ParsedFile], words: Sequence[str]) -> None:
        self.keys = {file: keys_in(file) for file in files}
        self._words = words

    def parts(self, part: _Part, primary: ParsedFile, inside: tuple[ParsedFile, ...]) -> Iterator[_Part]:
        if part.file in inside:
            return
        entries = [*self._bases(part), *self._defaults(part, primary)]
        entries += [] if part in entries else [part]
        if not inside:
            for found in filter(None, map(notation.APPENDED_GROUP.fullmatch, self._words)):
                for option in found[2].split(","):
                    entries += self._selected(part, primary, found[1], option, or_another=False)
        for entry in dict.fromkeys(entries):
            yield from [part] if entry == part else self.parts(entry, primary, (*inside, part.file))

    def _bases(self, part: _Part) -> Iterator[_Part]:
        """As in `_base_: ../base.yaml`, or `model: !include model.yaml`."""
        for key in self.keys[part.file]:
            text = getattr(key.value.node, "value", None)
            if isinstance(text, str) and is_config(text) and key.path[0] != "defaults":
                is_tagged = "!" in part.file.source.line(key.value.span.line)[: key.value.span.column]
                under = key.path if is_tagged else named(key.path)[:-1]
                beside = os.path.normpath(os.path.join(os.path.dirname(part.file.path), text))
                ending = os.sep + os.path.normpath(text)
                files = [file for file in self.keys if file.path == beside]
                for file in files or [file for file in self.keys if file.path.endswith(ending)]:
                    yield _Part(file, (*part.package, *under))

    def _defaults(self, part: _Part, primary: ParsedFile) -> Iterator[_Part]:
        for key in self.keys[part.file]:
            if key.path[0] != "defaults" or not key.path[1:] or not key.path[1].isdigit():
                continue
            option = str(getattr(key.value.node, "value", ""))
            if option == "_self_":
                yield part
            elif len(key.path) == 2:
                name, at, package = option.partition("@")
                group, slash, name = name.rpartition("/")
                yield from self._selected(
                    part, primary, (group or slash) + at + package, name, or_another=False
                )
            elif not (group := str(getattr(key.name.node, "value", ""))).startswith("override "):
                is_one = len(named(key.path)) == len(key.path)
                yield from self._selected(part, primary, group.removeprefix("optional "), option, is_one)

    def _selected(
        self, part: _Part, primary: ParsedFile, entry: str, option: str, or_another: bool
    ) -> Iterator[_Part]:
        """Hydra reads only the option in effect, so another in the group was chosen by an override."""
        group, at, package = entry.partition("@")
        home = os.path.dirname((primary if group.startswith("/") else part.file).path)
        folder = os.path.normpath(os.path.join(home, group.lstrip("/")))
        wanted = os.path.normpath(os.path.join(folder, option.removesuffix(".yaml")))
        files = [file for file in self.keys if os.path.splitext(file.path)[0] == wanted]
        if or_another:
            chosen = [
                word.partition("=")[2] for word in self._words if word.startswith(f"{entry.lstrip('/')}=")
            ]
            others = [file for file in self.keys if PurePath(file.path).is_relative_to(folder)]
            others = [file for file in others if file is not part.file]
            typed = [file for file in others if PurePath(file.path).stem in chosen]
            files = typed or files or others[:1]
        for file in files:
            header = notation.PACKAGE_HEADER.match(file.source.text)
            if header and not at and "_group_" not in header[1]:
                yield _Part(file, _package((), header[1]))
            else:
                yield _Part(file, _package(part.package, package if at else group))


def _package(outer: Path, text: str) -> Path:
    path = tuple(name for name in path_of(text) if name != "_here_")
    return path[1:] if path[:1] == ("_global_",) else (*outer, *path)
