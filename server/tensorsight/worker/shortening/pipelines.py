"""Has the pipelines of diffusers take few denoising steps. Each step repeats the last one's shapes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from typing import Any

from tensorsight.worker.base.features import Feature, Run
from tensorsight.worker.base.patches import Patch, wrap

# Some schedulers need four, and image-to-image pipelines take only a share of them.
_MOST_STEPS = 8
_STEPS = "num_inference_steps"


class ShortPipelines(Feature):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._shortened: set[type] = set()

    def patches(self) -> Iterator[Patch]:
        target = "diffusers.pipelines.pipeline_utils:DiffusionPipeline.register_modules"
        yield wrap(target, self._build, "each pipeline has a loop of its own")

    def _build(self, original: Callable[..., Any], pipeline: Any, /, **modules: Any) -> Any:
        if (kind := type(pipeline)) not in self._shortened and callable(pipeline):
            self._shortened.add(kind)
            target = f"{kind.__module__}:{kind.__name__}.__call__"
            self.patcher.apply([wrap(target, self._sample, "takes few steps", holder=kind)])
        return original(pipeline, **modules)

    def _sample(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        signature = inspect.signature(original)
        if _STEPS not in signature.parameters:
            return original(*args, **kwargs)
        call = signature.bind(*args, **kwargs)
        steps = call.arguments.get(_STEPS, signature.parameters[_STEPS].default)
        # A schedule that the program gives must keep its length.
        has_schedule = any(call.arguments.get(name) is not None for name in ("timesteps", "sigmas"))
        if type(steps) is int and steps > _MOST_STEPS and not has_schedule:
            call.arguments[_STEPS] = _MOST_STEPS
            self.run.assume(f"pipelines take {_MOST_STEPS} denoising steps", "cut")
        return original(*call.args, **call.kwargs)
