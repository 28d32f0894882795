"""Notes on a tensor's memory. Views, `param.data = ...` and tied weights share them with no work."""

from __future__ import annotations

from typing import Any

import torch

from tensorsight.worker.base.compat import inside_transform, raw_torch


def notes_on(value: object) -> dict[str, Any]:
    """Of a tensor, a storage or a generator."""
    with raw_torch():
        try:
            return vars(value.untyped_storage() if isinstance(value, torch.Tensor) else value)
        except (RuntimeError, ValueError):  # sparse and batched tensors show no storage
            inner = inside_transform(value)
            return vars(value) if inner is None else notes_on(inner)
        except TypeError:
            return {}
