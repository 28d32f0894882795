"""Describes how a state_dict differs from the module that refused it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from tensorsight.core.suspects import WrongSize

_KEYS_NAMED = 3


class Misfit(NamedTuple):
    """`tensors` are the module's and the saved one, for the first size that differs."""

    tensors: tuple[torch.Tensor, ...]
    options: dict[str, Any]
    suspects: tuple[WrongSize, ...] = ()


def compare(own: Mapping[str, Any], saved: Any) -> Misfit:
    if not isinstance(saved, Mapping):
        return Misfit((), {})
    for key, value in saved.items():
        if isinstance(value, Mapping) and own and value.keys() >= own.keys():
            return Misfit((), {"under": str(key)})
    for key, tensor in own.items():
        other = saved.get(key)
        if isinstance(other, torch.Tensor) and other.dim() == tensor.dim():
            differing = [at for at, size in enumerate(tensor.shape) if size != other.shape[at]]
            suspects = tuple(WrongSize("0", at, other.shape[at]) for at in differing)
            if suspects:
                return Misfit((tensor, other), {"key": key}, suspects)
    missing = [key for key in own if key not in saved]
    unexpected = [str(key) for key in saved if key not in own]
    options = {"extra_prefix": _prefix(unexpected, missing), "missing_prefix": _prefix(missing, unexpected)}
    return Misfit(
        (), options | {"missing": tuple(missing[:_KEYS_NAMED]), "unexpected": tuple(unexpected[:_KEYS_NAMED])}
    )


def _prefix(longer: list[str], shorter: list[str]) -> str | None:
    prefix = longer[0].removesuffix(shorter[0]) if longer and shorter else ""
    return prefix if prefix and set(longer) == {prefix + key for key in shorter} else None
