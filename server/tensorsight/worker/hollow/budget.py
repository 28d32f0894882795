"""Notices, while a model is still being built, that it will not fit in memory."""

from __future__ import annotations

import weakref
from collections.abc import Callable

import torch
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.nn.parameter import UninitializedParameter

from tensorsight.worker.compat import raw_torch

# Training keeps four copies: the weights, their gradients, and Adam's two averages.
_SHARE_OF_ALL = 1 / 4
# A model is many times its largest weight. Judging by that spares filling memory only to find out.
_SHARE_OF_ONE = 1 / 20


def watch_parameters(memory_limit: float, give_up: Callable[[], object]) -> None:
    """Call `give_up` at the parameter that passes the budget, which its layer has yet to initialise."""
    sizes: dict[int, float] = {}
    total = 0.0

    def forget(key: int) -> None:
        nonlocal total
        total -= sizes.pop(key)

    def count(_module: torch.nn.Module, _name: str, parameter: torch.Tensor) -> None:
        nonlocal total
        with raw_torch():
            if (
                id(parameter) in sizes
                or isinstance(parameter, UninitializedParameter)
                or not parameter.is_cpu
            ):
                return
            size = sizes[id(parameter)] = parameter.numel() * parameter.element_size() / 2**20
        total += size
        weakref.finalize(parameter, forget, id(parameter))
        if size > memory_limit * _SHARE_OF_ONE or total > memory_limit * _SHARE_OF_ALL:
            give_up()

    register_module_parameter_registration_hook(count)
