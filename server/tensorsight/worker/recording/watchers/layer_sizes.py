"""Notes a size that is assigned to a built layer, and whether its weight ever follows."""

from __future__ import annotations

import inspect
from types import FrameType
from typing import NamedTuple

import torch
from torch import nn

from tensorsight.core.ops import LAYER_SIZES
from tensorsight.worker.base.compat import raw_torch


class Assignment(NamedTuple):
    """`built` is the size that the layer's weight had then."""

    module: nn.Module
    name: str
    built: int

    def is_idle(self) -> bool:
        """Whether the layer now claims another size, and its weight has stayed as it was."""
        return vars(self.module).get(self.name) != self.built == _weight_size(self.module, self.name)


def assignment(module: nn.Module, name: str) -> Assignment | None:
    """Call it before the size is assigned. None unless the attribute has described the weight so far."""
    size = _weight_size(module, name)
    old = vars(module).get(name)
    return Assignment(module, name, size) if size and isinstance(old, int) and old == size else None


def _weight_size(module: nn.Module, name: str) -> int | None:
    # `module.weight` would run a parametrization.
    state = vars(module)
    weight = state.get("_parameters", {}).get("weight", state.get("weight"))
    if not isinstance(weight, torch.Tensor) or nn.parameter.is_lazy(weight):
        return None
    axis = 1 - LAYER_SIZES[name] if state.get("transposed") else LAYER_SIZES[name]
    with raw_torch():
        shape = weight.shape
    return int(shape[axis] * (state.get("groups", 1) if axis else 1)) if axis < len(shape) else None


def left_at_default(module: nn.Module, constructor: FrameType) -> dict[str, int]:
    """The sizes that a running constructor was not given."""
    given = constructor.f_locals
    parameters = inspect.signature(type(module).__init__).parameters.items()
    sizes = {name: item.default for name, item in parameters if type(item.default) is int}
    return {name: size for name, size in sizes.items() if given.get(name) is size}
