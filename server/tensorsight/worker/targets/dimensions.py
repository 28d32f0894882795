"""Names dimensions: runs a call again with one input dimension changed at a time, and fits the rest."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import partial
from itertools import product
from math import prod
from typing import Any, NamedTuple

import torch

from tensorsight.core.trace import NamedShape
from tensorsight.worker.base.compat import raw_torch
from tensorsight.worker.base.features import Run
from tensorsight.worker.recording.probes import Probes

_HITS_PER_EXPRESSION = 24
_SECONDS = 4
# What trying one axis costs, counted in runs at the first size.
_RUNS_PER_AXIS = 8
_HALVED_FROM = 32
_NAMES = {1: "B", 2: "BT", 3: "BTD", 4: "BCHW", 5: "BCDHW"}
Shapes = dict[tuple[str, int], tuple[int, ...]]
Sizes = dict[str, int]


class Axis(NamedTuple):
    """Dimensions of the inputs, as (input, dimension), that have one size and change together."""

    name: str
    size: int
    places: tuple[tuple[int, int], ...]


def axes_of(tensors: list[torch.Tensor]) -> list[Axis]:
    places: dict[tuple[bool, int, str], list[tuple[int, int]]] = defaultdict(list)
    for at, tensor in enumerate(tensors):
        for dim, size in enumerate(tensor.shape):
            name = _NAMES.get(tensor.dim(), "B" + "N" * tensor.dim())[dim]
            places[dim == 0, size, name if name in "HW" else ""].append((at, dim))
    axes: list[Axis] = []
    for (_, size, _), found in places.items():
        tensor, dim = tensors[found[0][0]], found[0][1]
        name = _NAMES.get(tensor.dim(), "B" + "N" * tensor.dim())[dim]
        taken = sum(axis.name[0] == name for axis in axes)
        axes.append(Axis(f"{name}{taken + 1}" if taken else name, size, tuple(found)))
    return [axis for axis in axes if axis.size]


def name_dimensions(axes: list[Axis], call: Callable[[Sizes], Any], run: Run) -> None:
    """`call` runs the target, unrecorded, with some axes resized."""
    base, began = {axis.name: axis.size for axis in axes}, time.monotonic()
    observed = partial(_observed, run.require(Probes), call)
    if (first := observed({})) is None:
        return
    cost, runs, free = time.monotonic() - began, [(base, first)], []
    for name, size in base.items():
        if time.monotonic() + _RUNS_PER_AXIS * cost > began + _SECONDS:
            break
        # Two sizes to fit, and a third to check the fit. One is odd, where the model takes that.
        sizes = (2 * size, size + 3, size // 2 if size >= _HALVED_FROM else 3 * size)
        more = [
            (base | {name: new}, shapes)
            for new in dict.fromkeys(sizes)
            if (shapes := observed({name: new})) is not None
        ]
        if len(more) < 2 and more and (shapes := observed({name: 4 * size})) is not None:
            more.append((base | {name: 4 * size}, shapes))
        if len(more) >= 2:
            runs += more
            free.append(name)
    together = {name: 2 * base[name] for name in free}
    if len(free) > 1 and (shapes := observed(together)) is not None:
        runs.append((base | together, shapes))
    if not free:
        return
    # An expression that runs more often with a longer input has hits that do not correspond.
    named = []
    for key, shape in first.items():
        if all(len(shapes.get(key, ())) == len(shape) for _, shapes in runs):
            samples = ([(sizes, shapes[key][dim]) for sizes, shapes in runs] for dim in range(len(shape)))
            if (dims := tuple(_formula(free, own) for own in samples)) != tuple(map(str, shape)):
                named.append(NamedShape(run.code.place(key[0])[0], shape, dims))
    run.trace.named_shapes = list(dict.fromkeys(named))
    run.trace.sizes = {name: base[name] for name in free}


def _observed(probes: Probes, call: Callable[[Sizes], Any], sizes: Sizes) -> Shapes | None:
    shapes: Shapes = {}
    hits: dict[str, int] = defaultdict(int)

    def note(value: torch.Tensor, marker: str) -> None:
        if hits[marker] < _HITS_PER_EXPRESSION:
            with raw_torch():
                if not value.is_nested:
                    shapes[marker, hits[marker]] = tuple(torch.Tensor.size(value))
            hits[marker] += 1

    try:
        with probes.shown_to(note):
            call(sizes)
    except Exception:
        return None
    return shapes


def _formula(free: list[str], samples: list[tuple[Sizes, int]]) -> str:
    """A multiple of a product of axes plus a constant, if that explains every run, or else the number."""
    base, size = samples[0]
    if all(other == size for _, other in samples):
        return str(size)
    used = [
        name
        for name in free
        if any(other != size and _changed(base, sizes) == [name] for sizes, other in samples)
    ]
    for powers in product((1, 2), repeat=len(used)) if used else ():
        terms = [
            prod(sizes[name] ** power for name, power in zip(used, powers, strict=True))
            for sizes, _ in samples
        ]
        far = max(range(len(samples)), key=lambda at: terms[at])
        factor = Fraction(samples[far][1] - size, terms[far] - terms[0])
        offset = size - factor * terms[0]
        # A division may round either way, in each of its axes.
        slack = Fraction(0) if factor.denominator == 1 else Fraction(99, 100)
        fits = all(
            abs(factor * term + offset - other) <= (slack if len(used) == 1 else 0)
            for term, (_, other) in zip(terms, samples, strict=True)
        )
        if fits and offset.denominator == 1 and factor > 0:
            return "".join(
                _parts(
                    factor,
                    [name for name, power in zip(used, powers, strict=True) for _ in range(power)],
                    int(offset),
                )
            )
    return str(size)


def _changed(base: Sizes, sizes: Sizes) -> list[str]:
    return [name for name in base if sizes[name] != base[name]]


def _parts(factor: Fraction, names: list[str], offset: int) -> Iterator[str]:
    yield "*".join([str(factor.numerator)] * (factor.numerator != 1) + names)
    yield f"/{factor.denominator}" * (factor.denominator != 1)
    yield f"{offset:+}" * (offset != 0)
