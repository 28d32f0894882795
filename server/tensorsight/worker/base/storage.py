"""Notes on a tensor's memory. Views, `param.data = ...` and tied weights share them with no work."""

from __future__ import annotations

from typing import Any

import torch

from tensorsight.worker.base.compat import inside_transform, is_functional, raw_torch, transforms_are_active


def notes_on(value: object) -> dict[str, Any]:
    """Of a tensor, a storage or a generator."""
    with raw_torch():
        # `functionalize` gives its wrappers a storage of their own.
        if transforms_are_active() and isinstance(value, torch.Tensor) and is_functional(value):
            value = inside_transform(value)
        try:
            return vars(value.untyped_storage() if isinstance(value, torch.Tensor) else value)
        except (RuntimeError, ValueError):  # sparse and batched tensors show no storage
            inner = inside_transform(value)
            return vars(value) if inner is None else notes_on(inner)
        except TypeError:
            return {}
