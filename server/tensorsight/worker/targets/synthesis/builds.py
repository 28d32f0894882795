"""Proposes ways to build a module class, or a model that holds one."""

from __future__ import annotations

import argparse
import ast
import inspect
import re
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import nn

from tensorsight.worker.base.rendering import Renderer, Unwritable
from tensorsight.worker.targets.scope import Scope
from tensorsight.worker.targets.statements import names_bound
from tensorsight.worker.targets.synthesis import source_hints, vocabulary
from tensorsight.worker.targets.synthesis.sites import Function, Reference, Sites, evaluate, scope_at

_MOST_GUESSES = 24
_MOST_SITES = 2
_MOST_HOLDERS = 2
_DEEPEST = 5
_DOWNLOADS = re.compile(r"^(weights|pretrained)")


class Build(NamedTuple):
    """`origin` says where its arguments come from. `inputs` are those that the same place calls it with."""

    text: str
    origin: str
    inputs: str | None = None


class Builds:
    def __init__(self, scope: Scope, sites: Sites, renderer: Renderer) -> None:
        self._scope, self._sites, self._renderer = scope, sites, renderer

    def known(self, target: Any, seen: set[Any], depth: int = 0) -> Iterator[Build]:
        """From the project's own call sites and defaults, and then through whatever builds the target."""
        seen.add(target)
        references = list(self._sites.references(target))
        direct = (
            self._from_site(target, reference)
            for reference in references
            if not isinstance(reference.statement, ast.ClassDef)
        )
        yield from islice(filter(None, direct), _MOST_SITES)
        if not _required(target) and not _takes_anything(target):
            yield from islice(self.guessed(target), 1)
        holders = [item for item in dict.fromkeys(map(self._holder, references)) if item and item not in seen]
        # The first are the smallest, and the last is the likeliest to differ from them.
        for holder in [*holders[:_MOST_HOLDERS], *holders[-1:]] if depth < _DEEPEST else ():
            if holder not in seen:
                yield from self.known(holder, seen, depth + 1)
        if depth and isinstance(target, type) and issubclass(target, nn.Module) and not holders:
            yield from islice(self.guessed(target), 3)

    def guessed(self, target: Any) -> Iterator[Build]:
        """The likeliest value for each argument, and then each other value in turn."""
        with suppress(Unwritable):
            name, source = self._renderer.name(target), source_hints.source_of(target)
            options = {item.name: self._values(target, item, source) for item in _required(target)}
            first = {key: values[0] for key, values in options.items()} | _no_downloads(target)
            variants = [
                first | {key: values[rank]}
                for rank in range(1, 5)
                for key, values in options.items()
                if rank < len(values)
            ]
            origin = "the constructor's arguments are guessed from their names" if options else ""
            for given in [first, *variants][:_MOST_GUESSES]:
                yield Build(f"{name}({_listed(target, given)})", origin)

    def _values(self, target: Any, parameter: inspect.Parameter, source: str) -> list[str]:
        if not vocabulary.CONFIG.match(parameter.name):
            return self._named(parameter.name, parameter.annotation, source)
        module = inspect.getmodule(target)
        whole = source_hints.source_of(module)
        named = re.findall(r"^class (\w*(?:Config|Args|Params|Options|Settings))\b", whole, re.MULTILINE)
        kinds = [parameter.annotation, *(getattr(module, name, None) for name in named)]
        own = [
            build.text
            for kind in kinds
            if isinstance(kind, type) and kind.__module__ not in ("builtins", "inspect")
            for build in islice(self.guessed(kind), 1)
        ]
        attributes, keys = source_hints.members_read(whole, parameter.name) if whole else ([], [])
        guesses = {name: self._named(name, None, whole)[0] for name in attributes or keys}
        if keys and not attributes:
            return [*own, f"{{{', '.join(f'{key!r}: {text}' for key, text in guesses.items())}}}"]
        return [*own, f"types.SimpleNamespace({', '.join(f'{key}={text}' for key, text in guesses.items())})"]

    def _named(self, name: str, annotation: Any, source: str) -> list[str]:
        guesses = vocabulary.values_for(name, annotation, source_hints.compared_strings(source, name))
        return [*filter(None, [self._sites.option_default(name)]), *guesses]

    def _holder(self, reference: Reference) -> Any:
        """The class or function that a reference stands in, unless it only runs a script."""
        statement, home = reference.statement, reference.text.importable_as
        if isinstance(statement, Function) and not any(
            isinstance(node, ast.Return) and node.value for node in ast.walk(statement)
        ):
            return None
        if not isinstance(statement, Function | ast.ClassDef) or re.search(
            r"\.backward\(|^(main|train|test)", f"{statement.name} {ast.unparse(statement)}"
        ):
            return None
        if reference.text.path == self._scope.definitions.names.get("__file__"):
            return self._scope.find(statement.name)
        with suppress(Exception):
            return getattr(import_module(home), statement.name) if home else None
        return None

    def _from_site(self, target: Any, reference: Reference) -> Build | None:
        calls = (node for node in ast.walk(reference.statement) if isinstance(node, ast.Call))
        call = next((node for node in calls if node.func is reference.node), None)
        if call is None:
            return None
        scope = scope_at(reference.text, reference.statement, call)
        try:
            name, parameters = self._renderer.name(target), inspect.signature(target).parameters
        except (Unwritable, ValueError):
            return None
        given: dict[str, str] = {}
        nodes = [
            *zip(parameters, call.args, strict=False),
            *((item.arg, item.value) for item in call.keywords),
        ]
        for key, node in nodes:
            with suppress(Exception, SystemExit):
                value = evaluate(scope, node)
                for own, item in value.items() if key is None else [(key, value)]:
                    if (text := self._renderer.arguments((_trimmed(item, target, own),), {})) is not None:
                        given[own] = text
        missing = [item for item in _required(target) if item.name not in given]
        if missing and (
            not given or (isinstance(reference.statement, Function) and reference.statement.args.args)
        ):
            return None
        given |= {
            item.name: self._values(target, item, source_hints.source_of(target))[0] for item in missing
        }
        place = reference.text.path.rpartition("/")[2] + (
            "" if reference.text.path.endswith(".md") else f":{call.lineno}"
        )
        origin = f"the constructor's arguments are those at {place}" + (", or guesses" if missing else "")
        text = f"{name}({_listed(target, given | _no_downloads(target))})"
        return Build(text, origin if given else "", self._inputs_at(reference, call))

    def _inputs_at(self, reference: Reference, build: ast.Call) -> str | None:
        """What the same place calls the module with, if that is made on the spot."""
        scope = reference.statement if isinstance(reference.statement, Function) else reference.text.tree
        assigned = (
            node for node in ast.walk(scope) if isinstance(node, ast.Assign) and build in ast.walk(node.value)
        )
        names = [ast.unparse(node.targets[0]) for node in assigned]
        for node in ast.walk(scope):
            if isinstance(node, ast.Call) and ast.unparse(node.func) in names and node.args:
                reads = {item.id for item in ast.walk(node) if isinstance(item, ast.Name)} - set(names)
                loops = (
                    item
                    for item in ast.walk(scope)
                    if isinstance(item, ast.For | ast.While) and node in ast.walk(item)
                )
                if any(reads & set(names_bound(loop)) for loop in loops):
                    return None
                with suppress(Exception, SystemExit):
                    known = scope_at(reference.text, reference.statement, node)
                    keywords = {item.arg: evaluate(known, item.value) for item in node.keywords if item.arg}
                    return self._renderer.arguments(
                        tuple(evaluate(known, item) for item in node.args), keywords
                    )
                return None
        return None


def _required(target: Any) -> list[inspect.Parameter]:
    parameters = inspect.signature(target).parameters.values()
    return [
        item
        for item in parameters
        if item.default is item.empty and item.kind not in (item.VAR_POSITIONAL, item.VAR_KEYWORD)
    ]


def _takes_anything(target: Any) -> bool:
    """A subclass that hands its arguments on needs what its base does."""
    kinds = [item.kind for item in inspect.signature(target).parameters.values()]
    hands_on = kinds[:1] == [inspect.Parameter.VAR_POSITIONAL] and target.__init__ is not nn.Module.__init__
    return hands_on and inspect.isclass(target)


def _no_downloads(target: Any) -> dict[str, str]:
    parameters = inspect.signature(target).parameters.values()
    loading = (
        item
        for item in parameters
        if _DOWNLOADS.match(item.name) and item.default and item.default is not item.empty
    )
    return {item.name: "False" if item.default is True else "None" for item in loading}


def _listed(target: Any, given: dict[str, str]) -> str:
    parameters = inspect.signature(target).parameters
    bare = {
        name for name, item in parameters.items() if item.kind in (item.POSITIONAL_ONLY, item.VAR_POSITIONAL)
    }
    return ", ".join(text if key in bare else f"{key}={text}" for key, text in given.items())


def _trimmed(value: Any, target: Any, name: str) -> Any:
    """Of a script's options, those that the class's file reads."""
    if not isinstance(value, argparse.Namespace):
        return value
    read = source_hints.members_read(source_hints.source_of(inspect.getmodule(target)), name)[0]
    guesses = {
        key: eval(vocabulary.values_for(key)[0], {"torch": torch}) for key in read if not hasattr(value, key)
    }
    return argparse.Namespace(**{key: item for key, item in vars(value).items() if key in read}, **guesses)
