"""Proposes ways to build a module class, or a model that holds one."""

from __future__ import annotations

import argparse
import ast
import heapq
import inspect
import keyword
import math
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from importlib import import_module
from itertools import chain, count, islice, takewhile
from typing import Any, NamedTuple

import torch
from torch import nn

from tensorsight.core.error_texts import ErrorText
from tensorsight.worker.base.errors import describe, text_of
from tensorsight.worker.base.rendering import Renderer, Unwritable
from tensorsight.worker.targets.statements import names_bound
from tensorsight.worker.targets.synthesis import source_hints, vocabulary
from tensorsight.worker.targets.synthesis.attempts import Attempts, Progress
from tensorsight.worker.targets.synthesis.repairs import Given, one_changed, repairs, same_lengths
from tensorsight.worker.targets.synthesis.sites import Function, Reference, Sites, evaluate, scope_at
from tensorsight.worker.targets.synthesis.values import Values

_MOST_GUESSES = 24
_MOST_FAILED_GUESSES = 200
_MOST_SITES = 2
_MOST_HOLDERS = 2
_DEEPEST = 5
# Of processor time, for all the models that hold the target.
_SECONDS_FOR_HOLDERS = 4
_DEEPEST_ARGUMENT = 2
_DOWNLOADS = re.compile(r"^(weights|pretrained)")
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


class Build(NamedTuple):
    """`origin` says where its arguments come from. `inputs` are those that the same place calls it with.

    It `is_exact` if no argument is a guess, and `has_exact_inputs` if the project surely makes that call.
    For a function, `text` is its name, and `literals` are the constants that some caller gives it.
    """

    text: str
    origin: str
    inputs: str | None = None
    is_exact: bool = False
    has_exact_inputs: bool = False
    literals: tuple[tuple[str, str], ...] = ()


class Builds:
    """`problem` says why the first way to build the target, `name`, failed."""

    def __init__(self, name: str, attempts: Attempts, sites: Sites, renderer: Renderer) -> None:
        self._name = name
        self._attempts, self._scope, self._sites, self._renderer = attempts, attempts.scope, sites, renderer
        self.values = Values(sites, renderer, self._instances)
        self.problem, self.deadline = "", math.inf
        self._holders_end = math.inf
        self._nested: list[type] = []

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
        if not _required(target):
            yield from islice(self.guessed(target), 1)
        if not depth:
            self._holders_end = time.thread_time() + _SECONDS_FOR_HOLDERS
        holders = [item for item in self._holders(references) if item not in seen]
        # The first are the smallest, and the last is the likeliest to differ from them.
        for holder in [*holders[:_MOST_HOLDERS], *holders[-1:]] if depth < _DEEPEST else ():
            if holder not in seen and self._has_time():
                yield from self.known(holder, seen, depth + 1)
        if depth and isinstance(target, type) and issubclass(target, nn.Module) and not holders:
            yield from islice(takewhile(lambda _: self._has_time(), self.guessed(target)), 3)

    def callers(self, function: Any) -> Iterator[Build]:
        """The project's own calls of a function, and then the modules that call it."""
        references = list(self._sites.references(function))
        calls = [(item, call) for item in references if (call := item.call)]
        direct = (self._called_at(function, *found) for found in calls)
        yield from islice(filter(None, direct), _MOST_SITES)
        self._holders_end = time.thread_time() + _SECONDS_FOR_HOLDERS
        holders = (item for item in self._holders(references) if isinstance(item, type))
        for holder in islice((item for item in holders if issubclass(item, nn.Module)), _MOST_HOLDERS):
            yield from islice(chain(self.known(holder, set(), 1), self.guessed(holder)), 3)

    def _bare(self, function: Any) -> Iterator[Build]:
        """A function by itself: with the constants of its first caller that gives any, and with none."""
        for reference in self._sites.references(function):
            literals: Given = {}
            for key, node in _by_name(function, reference.call) if reference.call else ():
                with suppress(ValueError, TypeError):
                    literals |= {key: repr(ast.literal_eval(node))} if key else {}
            if literals:
                origin = f"its constant arguments are those at {reference.place}"
                yield Build(function.__name__, origin, is_exact=True, literals=tuple(literals.items()))
                break
        yield Build(function.__name__, "", is_exact=True)

    def by_itself(self, target: Any) -> Iterator[Build]:
        """When no site or holder has given a call that runs."""
        self._holders_end = math.inf
        yield from self.guessed(target) if isinstance(target, type) else self._bare(target)

    def guessed(self, target: Any) -> Iterator[Build]:
        """Those that build: the likeliest values, repaired until they do, and then other values."""
        try:
            name, parameters = self._renderer.name(target), _parameters(target)
        except (Unwritable, ValueError):
            return
        values = cache(lambda key: self.values.of(target, parameters.get(key) or _keyword(key)))
        fixed = _no_downloads(target)
        optional = [
            key for key, item in parameters.items() if item.default is not item.empty and key not in fixed
        ]
        first = {item.name: values(item.name)[0] for item in _required(target)}
        unset = [key for key in optional if parameters[key].default is None]
        order, seen, places, built = count(), set[str](), set[Progress](), 0
        queue: list[tuple[float, int, Iterator[Given]]] = [(0, 0, iter([first]))]
        while queue and built < _MOST_GUESSES and len(seen) < _MOST_FAILED_GUESSES:
            if (given := next(queue[0][-1], None)) is None:
                heapq.heappop(queue)
            elif (text := f"{name}({_listed(target, self._on_device(given) | fixed)})") not in seen:
                if seen and not self._has_time():
                    return
                seen.add(text)
                if (failed := self._attempts.build_error(text)) is None:
                    origin = "the constructor's arguments are guessed from their names" if given else ""
                    yield Build(text, origin, is_exact=not given)
                    if not built:
                        queue = [(-math.inf, 0, _variants(given, unset, values))]
                    built += 1
                elif failed[1][1:] not in places:
                    places.add(failed[1][1:])
                    self.note_problem(text, failed[0])
                    others = [key for key in optional + _asked_for(target, failed[0]) if key not in given]
                    more = repairs(given, others, values, failed[0])
                    heapq.heappush(queue, (-failed[1][0], -next(order) - 1, more))

    def note_problem(self, text: str, error: BaseException) -> None:
        if not self.problem and text.startswith(f"{self._name}("):
            raised = describe(error)
            self.problem = f" (`{text}` fails: {raised.error}: {raised.message[:160]})"

    def _instances(self, kind: type) -> list[str]:
        """For an argument that is an object of some class."""
        if kind in self._nested or len(self._nested) == _DEEPEST_ARGUMENT:
            return []
        self._nested.append(kind)
        try:
            return [build.text for build in islice(self.guessed(kind), 1)]
        finally:
            self._nested.pop()

    def _on_device(self, given: Given) -> Given:
        """A module may count on its caller for the device of a tensor that it is built with."""
        placed = rf"\1, device='{self._attempts.device}')"
        return {name: re.sub(r"(torch\.randn\([\d, ]+)\)", placed, text) for name, text in given.items()}

    def _has_time(self) -> bool:
        return time.monotonic() < self.deadline and time.thread_time() < self._holders_end

    def _holders(self, references: list[Reference]) -> list[Any]:
        in_time = takewhile(lambda _: self._has_time(), references)
        return list(filter(None, dict.fromkeys(map(self._holder, in_time))))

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
        if (call := reference.call) is None:
            return None
        scope = scope_at(reference.text, reference.statement, call)
        try:
            name, nodes = self._renderer.name(target), _by_name(target, call)
        except (Unwritable, ValueError):
            return None
        given: dict[str, str] = {}
        read = 0
        for key, node in nodes:
            with suppress(Exception, SystemExit):
                value = evaluate(scope, node)
                items = dict(value) if key is None else {key: value}
                for own, item in items.items():
                    if (text := self._renderer.arguments((_trimmed(item, target, own),), {})) is not None:
                        given[own] = text
                read += items.keys() <= given.keys() and not isinstance(value, argparse.Namespace)
        missing = [item for item in _required(target) if item.name not in given]
        if missing and (
            not given or (isinstance(reference.statement, Function) and reference.statement.args.args)
        ):
            return None
        given |= self._on_device({item.name: self.values.of(target, item)[0] for item in missing})
        origin = f"the constructor's arguments are those at {reference.place}" + ", or guesses" * bool(
            missing
        )
        text = f"{name}({_listed(target, given | _no_downloads(target))})"
        is_exact = read == len(call.args + call.keywords) and not missing and reference.is_sure(call)
        use = reference.call_of(call)
        inputs = self._inputs_of(reference, use) if use else None
        has_exact_inputs = bool(use and reference.is_sure(use) and reference.is_unchanged(call, use))
        return Build(text, origin if given else "", inputs, is_exact, has_exact_inputs)

    def _called_at(self, function: Any, reference: Reference, call: ast.Call) -> Build | None:
        if isinstance(reference.statement, ast.ClassDef) or not reference.makes_tensors(call):
            return None
        inputs, origin = self._inputs_of(reference, call), f"the inputs are like those at {reference.place}"
        return Build(function.__name__, origin, inputs, True, reference.is_sure(call)) if inputs else None

    def _inputs_of(self, reference: Reference, call: ast.Call) -> str | None:
        """If they are made on the spot, and not in a loop."""
        reads = {item.id for item in ast.walk(call) if isinstance(item, ast.Name)} - {ast.unparse(call.func)}
        loops = (item for item in reference.around(call) if isinstance(item, ast.For | ast.While))
        if any(reads & set(names_bound(loop)) for loop in loops):
            return None
        with suppress(Exception, SystemExit):
            known = scope_at(reference.text, reference.statement, call)
            keywords = {item.arg: evaluate(known, item.value) for item in call.keywords if item.arg}
            return self._renderer.arguments(tuple(evaluate(known, item) for item in call.args), keywords)
        return None


def _variants(given: Given, unset: list[str], values: Callable[[str], list[str]]) -> Iterator[Given]:
    """Of arguments that build, and that no input may fit. `unset` are those whose default is None."""
    # A block with a residual needs as many channels as it gives.
    yield {name: "32" if text == "3" and "32" in values(name) else text for name, text in given.items()}
    yield from islice(one_changed(given, list(given), lambda name: values(name)[1:]), len(given))
    yield from islice(same_lengths(given), 3)
    yield from one_changed(
        given, [name for name in unset if name not in given], lambda name: values(name)[:1]
    )
    yield from one_changed(given, list(given), values)


def _asked_for(target: Any, error: BaseException) -> list[str]:
    """The names that an error misses, if they may have to come through `**kwargs`."""
    kinds = (item.kind for item in inspect.signature(target).parameters.values())
    if inspect.Parameter.VAR_KEYWORD not in kinds or not isinstance(error, TypeError | KeyError):
        return []
    names = (found[1] for found in ErrorText.QUOTED_WORD.findall(text_of(error)))
    return [name for name in names if name.isidentifier() and not keyword.iskeyword(name)]


def _keyword(name: str) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY)


def _by_name(target: Any, call: ast.Call) -> list[tuple[str | None, ast.expr]]:
    names = inspect.signature(target).parameters
    return [*zip(names, call.args, strict=False), *((item.arg, item.value) for item in call.keywords)]


def _parameters(target: Any) -> dict[str, inspect.Parameter]:
    """The named ones. A subclass that hands `**kwargs` on also takes the rest of its base's."""
    own = inspect.signature(target).parameters
    found = {name: item for name, item in own.items() if item.kind not in _VARIADIC}
    lineage = [kind for kind in getattr(target, "__mro__", ()) if "__init__" in vars(kind)]
    if any(item.kind is item.VAR_KEYWORD for item in own.values()) and lineage[1:]:
        source = source_hints.source_of(lineage[0].__init__)
        handed = re.search(r"(?s)\.__init__\(((?:(?!\.__init__\().)*?)\*\*", source)
        if handed and lineage[1] not in (nn.Module, object):
            positional = len(re.findall(r"(?:^|,)\s*(?!self\b)\w[^=,]*(?=,)", handed[1]))
            inherited = list(_parameters(lineage[1]).items())[positional:]
            return found | {
                name: item
                for name, item in inherited
                if name not in found and not re.search(rf"\b{name}\s*=", handed[1])
            }
    return found


def _required(target: Any) -> list[inspect.Parameter]:
    return [item for item in _parameters(target).values() if item.default is item.empty]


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
