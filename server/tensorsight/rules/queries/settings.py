"""Follows a value out of the code, to the config file or the flag that set it."""

from __future__ import annotations

import ast
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from tensorsight.core.files import UnreadableSource, config_language, is_config
from tensorsight.core.findings import Finding
from tensorsight.core.source import Span
from tensorsight.core.trace import Trace
from tensorsight.rules.context import Context, Site
from tensorsight.rules.queries.setting_sources.composition import composed
from tensorsight.rules.queries.setting_sources.declarations import Declaration, Declarations
from tensorsight.rules.queries.setting_sources.flags import Flag, flags_in, gives, spells
from tensorsight.rules.queries.setting_sources.keys import Key, Path, named, path_of
from tensorsight.static.syntax.configs import notation
from tensorsight.static.syntax.tree import ParsedFile

Scalar = int | float | str | bool | None
_Fit = tuple[int, ...]

_LONGEST_INTERPOLATION = 8
# What code calls the result of a parser.
_PARSED = frozenset({"args", "opt", "opts", "flags"})


class Setting(NamedTuple):
    """With a `flag`, the words as they were typed, `site` is only a place to show, and must not be edited."""

    site: Site
    flag: str | None


def setting_for(context: Context, names: Sequence[str], value: Scalar) -> Setting | None:
    """The setting in effect that has this name and value, or None if none or several fit equally.

    `names` is the key path as far as the code shows it. Those before the last only choose among candidates:
    they may be keys, variables, or the class that takes the value. An index may follow the last.
    """
    path = tuple(part for name in names for part in path_of(name))
    if context.trace is None or not path or named(path)[-1].isdigit():
        return None
    if _Settings not in context.memo:
        context.memo[_Settings] = _Settings(context, context.trace)
    settings: _Settings = context.memo[_Settings]
    found = settings.find(path, value)
    if found and found.flag:
        settings.shown[found.site.span][found.flag] = None
    return found


def spelled(site: Site, value: Scalar) -> str:
    """A value as it must be written to replace the one at this site."""
    language = config_language(site.file.path)
    if language is None:
        return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)
    return notation.written_in(language, value, site.text)


def naming_flags(context: Context, finding: Finding) -> Finding:
    """Where a finding shows the place of a flag that was given, it names the flag, and no fix edits there."""
    shown = context.memo[_Settings].shown if _Settings in context.memo else {}
    if not shown:
        return finding

    def told(message: str, span: Span) -> str:
        flags = " and ".join(f"`{flag}`" for flag in shown.get(span, ()) if flag not in message)
        return f"{message} (set by {flags} on the command line)" if flags else message

    return replace(
        finding,
        message=told(finding.message, finding.span),
        related=tuple(item._replace(message=told(item.message, item.span)) for item in finding.related),
        fixes=tuple(
            fix
            for fix in finding.fixes
            if fix.kind == "set_keyword"
            or not any(span.contains(edit.span) for span in shown for edit in fix.edits)
        ),
        alternatives=tuple(naming_flags(context, other) for other in finding.alternatives),
    )


class _Given(NamedTuple):
    """A flag, by the name that the program knows it by."""

    path: Path
    flag: Flag
    declaration: Declaration | None

    def holds(self, value: Scalar) -> bool:
        if gives(self.flag, value):
            return True
        switch = self.declaration.switch if self.declaration else None
        if switch is not None or self.flag.values:
            return switch is not None and value is switch
        return value is (not _is_negated(self.flag) or self.path == self.flag.path)


class _Settings:
    def __init__(self, context: Context, trace: Trace) -> None:
        self.shown: dict[Span, dict[str, None]] = defaultdict(dict)
        self._declared = declared = Declarations(list(_files(context, trace.sources)))
        words = [word for line in trace.command_lines for word in line]
        self._in_files = composed(list(_files(context, trace.configs)), words)
        self._given = list(
            {
                given.path: given
                for line in trace.command_lines
                for flag in flags_in(line)
                if flag.path
                for given in _readings(flag, declared.options)
            }.values()
        )
        self._given += _positionals(words, declared.options)
        # The weakest first.
        self._keys = [*_defaults(declared.fields), *_defaults(declared.options), *self._in_files]
        self._last = {named(key.path): key.name for key in self._keys}

    def find(self, path: Path, value: Scalar) -> Setting | None:
        name = named(path)[-1]
        keys = [key for key in self._keys if named(key.path)[-1] == name]
        flags = [given for given in self._given if named(given.path)[-1] == name and given.holds(value)]
        found = [(_fit(path, given.path, _PARSED), self._shown(given, path)) for given in flags]
        found += self._through(filter(self._is_in_effect, keys), path, value)
        # Two files with the same keys need not have been merged, as for a teacher and a student.
        unmerged = (key for key in keys if is_config(key.value.file.path))
        found = found or self._through(unmerged, path, value)
        best = max((fit for fit, _ in found), default=None)
        settings = {setting for fit, setting in found if fit == best}
        return settings.pop() if len(settings) == 1 else None

    def _through(self, keys: Iterable[Key], path: Path, value: Scalar) -> list[tuple[_Fit, Setting | None]]:
        return [
            (_fit(path, key.path, key.around), setting)
            for key in keys
            for setting in self._holding(key, value, _LONGEST_INTERPOLATION)
        ]

    def _is_in_effect(self, key: Key) -> bool:
        last = self._last[named(key.path)]
        # Python's defaults do not override each other. A list is replaced as a whole.
        return last.file is key.name.file or not is_config(last.file.path)

    def _override(self, key: Key) -> _Given | None:
        """A plain option need not replace a file's key of that name: many programs let the file win."""
        in_file = is_config(key.value.file.path)
        same = (given for given in self._given if given.path in (key.path, named(key.path)))
        return next(
            (given for given in same if not in_file or not given.flag.is_dashed or given.path[1:]), None
        )

    def _holding(self, key: Key, value: Scalar, depth: int) -> Iterator[Setting | None]:
        """What gives a key this value, if it has it."""
        own = named(key.path)
        # Code may copy a flag to a key at any depth, or a parser may flatten a class into flags.
        alike = (
            given for given in self._given if given.flag.is_dashed and own[-len(given.path) :] == given.path
        )
        given = self._override(key) or next((given for given in alike if given.holds(value)), None)
        if given and given.holds(value):
            yield self._shown(given, (*key.around, *key.path))
            return
        text = " ".join(given.flag.values) if given else getattr(key.value.node, "value", None)
        if link := isinstance(text, str) and notation.INTERPOLATION.fullmatch(text):
            target = (*(key.path[: -len(link[1])] if link[1] else ()), *path_of(link[2]))
            others = [other for other in self._keys if target in (other.path, named(other.path))]
            for other in filter(self._is_in_effect, others if depth else ()):
                yield from self._holding(other, value, depth - 1)
            added = (given for given in self._given if not others and given.path == target)
            yield from (self._shown(given, target) for given in added if given.holds(value))
        elif not given and _holds(key.value, value):
            yield Setting(key.value, None)

    def _shown(self, given: _Given, names: Path) -> Setting | None:
        declared, own = self._declared, named(given.path)
        keys = [key.name for key in self._in_files if named(key.path) == own]
        sites = [given.declaration.site] if given.declaration else keys[-1:]
        for kind in (declared.fields, declared.parameters):
            alike = [item for item in kind if item.path == own[-1:]]
            owned = [item for item in alike if item.owner in (*names, "main")]
            sites += [item.site for item in (owned or alike)] if len(owned or alike) == 1 else []
        sites += declared.parsers
        return Setting(sites[0], given.flag.typed) if sites else None


def _files(context: Context, paths: Iterable[str]) -> Iterator[ParsedFile]:
    for path in paths:
        with suppress(UnreadableSource):
            yield context.workspace.file(path)


def _defaults(declarations: Iterable[Declaration]) -> Iterator[Key]:
    for item in declarations:
        around = frozenset({item.owner}) if item.owner else _PARSED
        if item.default and isinstance(item.default.node, ast.List | ast.Tuple):
            for at, node in enumerate(item.default.node.elts):
                yield Key((*item.path, str(at)), item.default.to(node), item.site, around)
        elif item.default:
            yield Key(item.path, item.default, item.site, around)


def _readings(flag: Flag, options: Sequence[Declaration]) -> Iterator[_Given]:
    exact = [item for item in options if flag.option in item.options]
    # argparse takes the start of an option for all of it.
    longer = [item for item in options if any(text.startswith(flag.option) for text in item.options)]
    positive = (*flag.path[:-1], flag.path[-1].removeprefix("no_"))
    negated = [item for item in options if _is_negated(flag) and item.path == positive]
    if declared := exact or negated or (longer if len(longer) == 1 and flag.option.startswith("--") else []):
        yield _Given(declared[0].path, flag, declared[0])
    else:
        yield _Given(flag.path, flag, None)
        if _is_negated(flag):
            yield _Given(positive, flag, None)


def _is_negated(flag: Flag) -> bool:
    return not flag.values and flag.path[-1].startswith("no_")


def _positionals(words: Sequence[str], options: Sequence[Declaration]) -> list[_Given]:
    """Each word that is no flag and does not follow one, for the argument at its place."""
    switches = {option for item in options if item.switch is not None for option in item.options}
    free = [
        word
        for before, word in zip(("", *words), words, strict=False)
        if not word.startswith("-") and (not before.startswith("-") or "=" in before or before in switches)
    ]
    declared = [item for item in options if not item.options]
    return [
        _Given(item.path, Flag("", (word,), word), item) for item, word in zip(declared, free, strict=False)
    ]


def _holds(site: Site, value: Scalar) -> bool:
    try:
        held = ast.literal_eval(site.node)
    except (ValueError, TypeError):
        return False
    if held == value and isinstance(held, bool) == isinstance(value, bool):
        return True
    # Loaders differ on what is a string, and code may convert one.
    if isinstance(held, str):
        return isinstance(value, int | float) and not isinstance(value, bool) and spells(held, value)
    return is_config(site.file.path) and site.text == value


def _fit(names: Path, path: Path, around: frozenset[str]) -> _Fit:
    """How well the code's names fit a key: by their common end, then by the words that they share."""
    index, own_index = names[len(named(names)) :], path[len(named(path)) :]
    names, path = named(names), named(path)
    common = next(size for size in range(len(path), -1, -1) if size == 0 or names[-size:] == path[-size:])
    shared = set(names[:-1]) & {*path[:-1], *around}
    return common, len(shared), common == len(path) > 1, bool(index) and index == own_index
