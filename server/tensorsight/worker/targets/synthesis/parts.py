"""Sees how a model builds and calls the class or function that is sought."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from types import FrameType
from typing import Any

from torch import nn

from tensorsight.worker.base.calls import tensors_in
from tensorsight.worker.base.rendering import Renderer, Unwritable
from tensorsight.worker.targets.synthesis.attempts import ARGUMENTS, Reached
from tensorsight.worker.targets.synthesis.call_text import CallText


class Part:
    """`call` makes the same call by itself, if the part `has_run` and that can be written."""

    def __init__(self, target: Any, local: Callable[[str], Any]) -> None:
        self._target = target
        self.renderer = Renderer(local, self._built)
        self.call: CallText | None = None
        self.has_run = False

    def may_be_in(self, model: nn.Module) -> bool:
        return not isinstance(self._target, type) or bool(self._instances(model))

    @contextmanager
    def watched_in(self, model: nn.Module) -> Iterator[None]:
        """The model's calls end as soon as `call` is known."""
        self.call, self.has_run = None, False
        with ExitStack() as undo:
            if isinstance(self._target, type):
                for part in self._instances(model):
                    undo.callback(part.register_forward_hook(self._saw_module, with_kwargs=True).remove)
            else:
                undo.callback(sys.setprofile, sys.getprofile())
                code = getattr(inspect.unwrap(self._target), "__code__", None)
                sys.setprofile(partial(self._saw_frame, code))
            yield

    def _instances(self, model: nn.Module) -> list[nn.Module]:
        return [part for part in model.modules() if isinstance(part, self._target)]

    def _saw_module(
        self, part: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], _result: Any
    ) -> None:
        self.has_run = True
        built, given = self._built(part), self.renderer.arguments(args, kwargs)
        if built and given is not None:
            self.call = CallText(built, given) if part.training else CallText(built, given).in_eval_mode()
            raise Reached

    def _saw_frame(self, code: object, frame: FrameType, event: str, _argument: object) -> None:
        if event != "call" or frame.f_code is not code:
            return
        signature = inspect.signature(self._target)
        bound = signature.bind_partial()
        for name, item in signature.parameters.items():
            if (value := frame.f_locals.get(name, item.default)) is not item.default:
                bound.arguments[name] = value
        if (given := self.renderer.arguments(bound.args, bound.kwargs)) is not None:
            self.call = CallText(self._target.__name__, given)
            raise Reached

    def _built(self, module: nn.Module) -> str | None:
        given = vars(module).get(ARGUMENTS)
        # The text would make such a tensor on the CPU, and moving the module may leave it there.
        if any(tensor.is_cuda for tensor in tensors_in(given)):
            return None
        with suppress(Unwritable):
            if given and (text := self.renderer.arguments(*given)) is not None:
                return f"{self.renderer.name(type(module))}({text})"
        return None
