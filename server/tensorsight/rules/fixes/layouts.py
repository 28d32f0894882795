"""Fixes that change a tensor's rank or the order of its axes."""

from __future__ import annotations

import math

from tensorsight.core.facts import Shape


def reorder_call(order: tuple[int, ...]) -> str:
    moved = [at for at, source in enumerate(order) if at != source]
    if len(moved) == 2:
        return f".transpose({moved[0]}, {moved[1]})"
    return f".permute({', '.join(map(str, order))})"


def reshape_call(shape: Shape, wanted: Shape) -> str | None:
    """The method call that turns one shape into the other and keeps every element."""
    for at in reversed(range(max(len(shape), len(wanted)))):
        if wanted == (*shape[:at], 1, *shape[at:]):
            return f".unsqueeze({at})"
        if shape == (*wanted[:at], 1, *wanted[at:]):
            return f".squeeze({at})"
    if shape and wanted[: len(shape)] == shape and set(wanted[len(shape) :]) == {1}:
        return f"[..., {', '.join(['None'] * (len(wanted) - len(shape)))}]"
    sizes = [size for size in shape if size is not None]
    if len(shape) > 2 and wanted == (shape[0], math.prod(sizes[1:])):
        return ".flatten(1)"
    if len(shape) > 2 and wanted == (math.prod(sizes[:-1]), shape[-1]):
        return ".flatten(0, -2)"
    return None
