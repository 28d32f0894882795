"""Decides the questions that programs ask about a tensor's kind, dtype, device and shape."""

from __future__ import annotations

from tensorsight.core.facts import FLOAT_DTYPES
from tensorsight.static.domain.values import UNKNOWN, Abstract, Array, Container, Device, Named, Tensor
from tensorsight.static.library import dtypes

_TYPES_OF_DATA = frozenset(
    {"numpy.ndarray", *(f"builtins.{name}" for name in ("list", "tuple", "dict", "str", "int", "float"))}
)


def equal(left: Abstract, right: Abstract) -> bool | None:
    """For two dtypes, two devices or two shapes. None if that is not known."""
    if type(left) is not type(right):
        return None
    if type(left) is Named:
        first, second = _dtype(left), _dtype(right)
        return first == second if first and second else None
    if type(left) is Device:
        # Which GPU a plain "cuda" is depends on the program's state.
        return bool(left == right) if "cpu" in (left.name, right.name) else None
    if type(left) is Container and left.kind == right.kind == "tuple":
        sizes = (*left.members, *right.members)
        if None not in (left.content.items, right.content.items) and all(type(size) is int for size in sizes):
            return bool(left.members == right.members)
    return None


def among(value: Abstract, options: Abstract) -> bool | None:
    if type(options) is not Container or options.kind == "dict" or not options.content.items:
        return None
    return _any([equal(value, option) for option in options.members])


def is_floating_point(value: Abstract) -> Abstract:
    return value.facts.dtype in FLOAT_DTYPES if type(value) is Tensor and value.facts.dtype else UNKNOWN


def is_instance(value: Abstract, kinds: Abstract) -> bool | None:
    if type(kinds) is Container:
        return _any([is_instance(value, kind) for kind in kinds.members])
    name = kinds.name if type(kinds) is Named else None
    # A tensor of which nothing is known may be an object that only acts like one.
    if type(value) is Tensor and value.sure and any(value.facts[:3]):
        return True if name == "torch.Tensor" else False if name in _TYPES_OF_DATA else None
    if name == "torch.Tensor" and type(value) in (Array, Container, int, float, str, type(None)):
        return False
    return None


def _dtype(value: Named) -> str | None:
    """`torch.FloatTensor` is a class, and no dtype."""
    return None if value.name.endswith("Tensor") else dtypes.named(value.name)


def _any(answers: list[bool | None]) -> bool | None:
    return True if True in answers else None if None in answers else False
