"""The places in Python that declare what the command line may set."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tensorsight.rules.context import Site
from tensorsight.rules.queries.setting_sources.keys import Path, path_of, plain
from tensorsight.static.syntax.tree import Function, ParsedFile, argument, called_name

_DECLARING = ("add_argument", "add_option", "option", "argument")
# Each makes flags of the fields of classes, or of the parameters of a function.
_PARSERS = (
    *("HfArgumentParser", "LightningCLI", "jsonargparse", "simple_parsing", "draccus", "pyrallis"),
    *("tyro", "fire", "typer", "hydra", "omegaconf"),
)
_PARSING = ("parse_args", "parse_known_args", "parse_args_into_dataclasses", "merge_from_list")
_WORDS = ("DEFINE_", *(f".{name}(" for name in (*_DECLARING, *_PARSING)))
_SWITCHES = {"store_true": True, "store_false": False}


class Declaration(NamedTuple):
    """`options` are its spellings on the command line. `switch` is what it stores if it takes no value."""

    path: Path
    site: Site
    default: Site | None
    options: tuple[str, ...] = ()
    switch: bool | None = None
    owner: str = ""


class Declarations:
    """`fields` and `parameters` are empty unless the program uses a library that makes flags of them."""

    def __init__(self, files: Sequence[ParsedFile]) -> None:
        self.options: list[Declaration] = []
        self.fields: list[Declaration] = []
        self.parameters: list[Declaration] = []
        # The calls that read the command line, for a flag that only a library declares.
        self.parsers: list[Site] = []
        is_derived = any(_is_parser(name) for file in files for name in file.imports.values())
        for file in files:
            if is_derived or file.source.may_name(*_WORDS):
                self._read(file, is_derived)

    def _read(self, file: ParsedFile, is_derived: bool) -> None:
        for node in ast.walk(file.tree):
            if isinstance(node, ast.Call):
                self.options += _option(Site(file, node), node)
                name = file.qualified(node.func) or ""
                is_entry = called_name(node) in (
                    "main",
                    "cli",
                    "CLI",
                    "Fire",
                    "run",
                    "from_cli",
                    "LightningCLI",
                )
                if called_name(node) in _PARSING or (is_entry and _is_parser(name)):
                    self.parsers.append(Site(file, node))
            elif is_derived and isinstance(node, ast.ClassDef):
                self.fields += _fields(file, node)
            elif is_derived and isinstance(node, Function):
                owner = file.class_of(node) if node.name == "__init__" else None
                self.parameters += (
                    Declaration((plain(item.arg),), Site(file, item), None, owner=plain((owner or node).name))
                    for item in (*node.args.args, *node.args.kwonlyargs)
                )


def _is_parser(name: str) -> bool:
    return any(part in _PARSERS for part in name.split("."))


def _option(site: Site, call: ast.Call) -> Iterator[Declaration]:
    name = called_name(call) or ""
    if name not in _DECLARING and not name.startswith("DEFINE_"):
        return
    texts = [
        item.value for item in call.args if isinstance(item, ast.Constant) and isinstance(item.value, str)
    ]
    default = argument(call, None, "default")
    if name.startswith("DEFINE_"):  # absl's
        texts, default = [f"--{text}" for text in texts[:1]], argument(call, 1, "default")
    if not texts:
        return
    options = tuple(option for text in texts if text.startswith("-") for option in text.split("/"))
    names = [text for text in texts if not text.startswith("-")]
    names += sorted(options, key=lambda option: not option.startswith("--"))
    dest = getattr(argument(call, None, "dest"), "value", names[0].lstrip("-"))
    switch = _SWITCHES.get(getattr(argument(call, None, "action"), "value", ""))
    if path := path_of(str(dest)):
        yield Declaration(path, site, site.to(default) if default else None, options, switch)


def _fields(file: ParsedFile, owner: ast.ClassDef) -> Iterator[Declaration]:
    for item in owner.body:
        if isinstance(item, ast.AnnAssign) and isinstance(item.target, ast.Name):
            default = item.value
            if isinstance(default, ast.Call):
                default = argument(default, None, "default", "default_factory")
                default = default.body if isinstance(default, ast.Lambda) else default
            path, site = (plain(item.target.id),), Site(file, item.target)
            yield Declaration(path, site, site.to(default) if default else None, owner=plain(owner.name))
