"""Which device a tensor is on.

The tag lives on the storage. A tensor that was made unseen has none, and its device is unknown.
"""

from __future__ import annotations

from typing import Any

import torch

from tensorsight.worker.base.compat import raw_torch
from tensorsight.worker.base.storage import notes_on

# A GPU's index, or CPU, or None where it is unknown.
Tag = int | None
CPU = -1
# What a tensor of unknown device reports. Told from the CPU by identity, so `device=x.device` stays unknown.
UNKNOWN_DEVICE = torch.device("cpu")
_CPU_DEVICE = torch.device("cpu")
_KEY = "_tensorsight_device"


def tag_of(value: Any) -> Tag:
    tag: Tag = notes_on(value).get(_KEY)
    return tag


def mark(value: Any, tag: Tag) -> None:
    """Tag what is new. A view keeps the tag of its base."""
    if tag is not None:
        notes_on(value).setdefault(_KEY, tag)


def remark(value: Any, tag: Tag) -> None:
    if tag is None:
        notes_on(value).pop(_KEY, None)
    else:
        notes_on(value)[_KEY] = tag


def gradient_on(gradient: Any, tag: Tag) -> Any:
    """A gradient on its owner's device. Backward may hand one tensor to owners on several."""
    if gradient is None:
        return None
    if tag_of(gradient) not in (None, tag):
        with raw_torch():
            gradient = gradient.clone()
    remark(gradient, tag)
    return gradient


def on_gpu(tag: Tag) -> bool:
    return tag is not None and tag >= 0


def tag_name(tag: Tag) -> str:
    return f"cuda:{tag}" if on_gpu(tag) else "cpu"


def device_of(tensor: torch.Tensor) -> torch.device:
    with raw_torch():
        if not tensor.is_cpu:
            return tensor.device
        tag = tag_of(tensor)
        return UNKNOWN_DEVICE if tag is None else _CPU_DEVICE if tag == CPU else torch.device("cuda", tag)


def device_name(tensor: torch.Tensor) -> str | None:
    """For the recorder, which calls it inside `raw_torch`."""
    if not tensor.is_cpu:
        return str(tensor.device)
    tag = tag_of(tensor)
    return None if tag is None else tag_name(tag)
