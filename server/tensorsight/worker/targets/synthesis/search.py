"""Finds a call that runs a class, when the user gave none. It runs in a process of its own."""

from __future__ import annotations

import argparse
import ast
import inspect
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import nn

from tensorsight.core.endings import CannotStart
from tensorsight.core.error_texts import ErrorText
from tensorsight.worker.base.calls import moved
from tensorsight.worker.base.errors import CannotTrace
from tensorsight.worker.base.features import Feature
from tensorsight.worker.base.patches import Patch, wrap
from tensorsight.worker.base.rendering import Renderer, Unwritable, constructor_arguments, constructor_frame
from tensorsight.worker.targets.scope import Scope
from tensorsight.worker.targets.synthesis import inputs, vocabulary
from tensorsight.worker.targets.synthesis.budget import Costly, Counter, processor_time
from tensorsight.worker.targets.synthesis.builds import Build, Builds
from tensorsight.worker.targets.synthesis.inputs import Result
from tensorsight.worker.targets.synthesis.sites import Sites

_SECONDS_TO_BUILD = 3
_SECONDS_FOR_INPUTS = 4
_MOST_ELEMENTS = 30_000_000
_SLOW_INITIALISERS = (
    "kaiming_uniform_ kaiming_normal_ xavier_uniform_ xavier_normal_ trunc_normal_ normal_ orthogonal_"
)
_ARGUMENTS = "_tensorsight_arguments"


class Found(NamedTuple):
    """A call that does not run is still the best there is, and its trace shows where it stops."""

    call: str
    assumptions: list[str]
    runs: bool
    progress: int = 0


class _Reached(BaseException):
    """The part has run, and the rest of its model is not needed."""


class QuickBuilds(Feature):
    """A search builds many models, and needs their arguments but not their values."""

    def patches(self) -> Iterator[Patch]:
        yield wrap("torch.nn:Module.__init__", _note_arguments, "a part can be built again by itself")
        yield wrap(f"torch.nn.init:{_SLOW_INITIALISERS}", _fill, "drawing random weights is slow")


class Search:
    def __init__(self, target: Any, scope: Scope, sites: Sites, device: str) -> None:
        self._target, self._scope, self._device = target, scope, device
        self._renderer = Renderer(scope.find, self._built)
        self._builds = Builds(scope, sites, self._renderer)
        # How the target was built and called inside another model, or "" if that cannot be written.
        self._seen: str | None = None
        self._problem = ""
        self._was_costly = False
        self._deadline = math.inf
        self._most_elements: float = _MOST_ELEMENTS

    def run(self, seconds: float) -> Found:
        began, best, tried = time.monotonic(), None, set()
        known = self._until(self._builds.known(self._target, set()), began + 0.5 * seconds)
        postponed: list[Build] = []
        self._deadline = began + 1.2 * seconds
        for build in self._until(
            chain(known, self._builds.guessed(self._target), self._unbounded(postponed)), began + seconds
        ):
            self._was_costly = False
            found = None if (build.text, self._most_elements) in tried else self._try(build)
            if self._was_costly and self._most_elements < math.inf:
                postponed.append(build)
            tried.add((build.text, self._most_elements))
            if found and found.runs:
                return found
            best = found if found and (best is None or found.progress > best.progress) else best
        if best:
            return best
        raise CannotTrace(CannotStart("cannot be built", self._target.__name__, self._problem))

    def _unbounded(self, postponed: list[Build]) -> Iterator[Build]:
        self._most_elements = math.inf
        yield from postponed

    def _until(self, builds: Iterator[Build], deadline: float) -> Iterator[Build]:
        while time.monotonic() < deadline and (build := next(builds, None)):
            yield build

    def _try(self, build: Build) -> Found | None:
        try:
            with processor_time(_SECONDS_TO_BUILD if self._most_elements < math.inf else math.inf):
                module = self._scope.evaluate(build.text)
        except Costly:
            self._was_costly = True
            return None
        except (Exception, SystemExit) as error:
            if not self._problem and build.text.startswith(f"{self._target.__name__}("):
                self._problem = f" (`{build.text}` fails: {type(error).__name__}: {str(error)[:160]})"
            return None
        if not isinstance(module, nn.Module) or not any(
            isinstance(item, self._target) for item in module.modules()
        ):
            return None
        text, result = build.text, self._find_inputs(moved(module, self._device), build)
        if result.error and ErrorText.NEEDS_EVAL_MODE.found_in(result.error):
            text, result = f"{text}.eval()", self._find_inputs(module.eval(), build)
        origins = [build.origin] * bool(build.origin)
        if result.text and result.text != build.inputs:
            origins.append("the inputs are guessed")
        if type(module) is self._target:
            return Found(f"{text}({result.text})", origins, result.error is None, result.progress)
        through = f"it is built and called as in `{build.text.partition('(')[0]}`"
        if self._seen and self._runs(self._seen):
            return Found(self._seen, [through, *origins], True)
        return (
            Found(f"{text}({result.text})", [through, *origins], result.error is None)
            if self._seen is not None
            else None
        )

    def _find_inputs(self, module: nn.Module, build: Build) -> Result:
        self._seen = None

        def attempt(text: str) -> Result:
            with self._watching(module):
                return self._attempt(module, text)

        if build.inputs and (result := attempt(build.inputs)).error in (None, inputs.TOO_COSTLY):
            return result
        return inputs.search(module, self._sizes(module), attempt, time.monotonic() + _SECONDS_FOR_INPUTS)

    def _attempt(self, module: nn.Module, text: str) -> Result:
        counter = Counter(self._most_elements, self._deadline)
        try:
            given = self._scope.evaluate(f"(lambda *args, **kwargs: (args, kwargs))({text})")
            args, kwargs = moved(given, self._device, members=True)
            with torch.no_grad(), counter:
                module(*args, **kwargs)
        except _Reached:
            pass
        except Costly:
            self._was_costly = True
            return Result(text, counter.count, inputs.TOO_COSTLY)
        except (Exception, SystemExit) as error:
            # It is the program's own fault if a tensor that it makes is on another device.
            is_fault = ErrorText.MIXED_DEVICES.found_in(error)
            return Result(text, counter.count, None if is_fault else str(error) or type(error).__name__)
        return Result(text, counter.count, None)

    def _runs(self, call: str) -> bool:
        built, given = split_call(call)
        with suppress(Exception):
            return self._attempt(moved(self._scope.evaluate(built), self._device), given).error is None
        return False

    @contextmanager
    def _watching(self, model: nn.Module) -> Iterator[None]:
        def note(part: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], _result: Any) -> None:
            if not self._seen:
                built, given = self._built(part), self._renderer.arguments(args, kwargs)
                self._seen = (
                    f"{built}{'' if part.training else '.eval()'}({given})"
                    if built and given is not None
                    else ""
                )
            if self._seen and part is not model:
                raise _Reached

        parts = (part for part in model.modules() if isinstance(part, self._target))
        hooks = [part.register_forward_hook(note, with_kwargs=True) for part in parts]
        try:
            yield
        finally:
            for hook in hooks:
                hook.remove()

    def _built(self, module: nn.Module) -> str | None:
        given = vars(module).get(_ARGUMENTS)
        with suppress(Unwritable):
            if given and (text := self._renderer.arguments(*given)) is not None:
                return f"{self._renderer.name(type(module))}({text})"
        return None

    def _sizes(self, module: nn.Module) -> dict[str, Any]:
        """By name: what the module was built with, what its config holds, and its file's globals."""
        signature = inspect.signature(type(module)).parameters
        given = {name: item.default for name, item in signature.items()} | vars(module).get(
            _ARGUMENTS, ((), {})
        )[1]
        sizes = {
            name: value for name, value in self._scope.definitions.names.items() if name[0] != "_"
        } | given
        holders = (
            value
            for name, value in sizes.items()
            if vocabulary.CONFIG.match(name) or isinstance(value, argparse.Namespace)
        )
        inner = {
            name: item
            for holder in holders
            for name, item in (
                holder if isinstance(holder, dict) else getattr(holder, "__dict__", {})
            ).items()
        }
        return {name: value for name, value in (given | inner | sizes).items() if isinstance(name, str)}


def split_call(call: str) -> tuple[str, str]:
    """What is called, and the text of its arguments."""
    node = ast.parse(call, mode="eval").body
    assert isinstance(node, ast.Call)
    return ast.unparse(node.func), ", ".join(map(ast.unparse, [*node.args, *node.keywords]))


def _fill(_original: Any, tensor: torch.Tensor, *_args: Any, **_kwargs: Any) -> torch.Tensor:
    with torch.no_grad():
        return tensor.fill_(0.01)


def _note_arguments(original: Callable[..., None], module: nn.Module, /, *args: Any, **kwargs: Any) -> None:
    original(module, *args, **kwargs)
    if frame := constructor_frame(module):
        vars(module)[_ARGUMENTS] = constructor_arguments(frame)
