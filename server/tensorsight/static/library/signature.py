"""An op's call as the rules of shape and dtype see it: facts in place of tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tensorsight.core.facts import Shape, TensorFacts
from tensorsight.core.ops import family
from tensorsight.static.domain.values import FLOAT, INT, UNKNOWN, size_or_none

_TENSOR_PARAMETERS = family(
    "input other exponent weight bias target index mask condition tensors query key value src hx indices"
)
_ANY_TENSOR = TensorFacts()


class Misfit(Exception):
    """The op is certain to reject these operands."""


class Open(NamedTuple):
    """A shape of unknown rank that ends in these sizes."""

    tail: Shape


class Several(NamedTuple):
    """The shapes of an op's outputs; or, if their number is not known, the shape of any one."""

    shapes: list[Layout]
    counted: bool = True


class Many(NamedTuple):
    """A sequence of unknown length."""

    element: Any


Layout = Shape | Open | None


class Op(NamedTuple):
    """`saves` says what backward needs: "output", "input", or "both" operands, each for the other's
    gradient. With `indices`, the second output holds positions."""

    parameters: tuple[str, ...]
    shape: Callable[[OpCall], Layout | Several]
    dtype: Callable[[OpCall], str | None]
    saves: str = ""
    view: bool = False
    differentiable: bool = True
    indices: bool = False


@dataclass
class OpCall:
    """`values` is keyed by role, as in `Node`. A sequence is a list, and a dtype or a device is a string."""

    name: str
    op: Op
    values: dict[str, Any]
    partial: bool
    defaults: dict[str, Any]
    autocast: bool | None
    in_place: bool = False
    operands: list[Any] = field(init=False)

    def __post_init__(self) -> None:
        self.operands = list(self._operands())

    def get(self, name: str, default: Any = None) -> Any:
        values, parameters = self.values, self.op.parameters
        if name in values:
            return values[name]
        if name in parameters and (role := str(parameters.index(name))) in values:
            return values[role]
        return UNKNOWN if self.partial else default

    def facts(self, name: str) -> TensorFacts:
        value = self.get(name)
        return value if type(value) is TensorFacts else _ANY_TENSOR

    @property
    def first(self) -> TensorFacts:
        return self.facts(self.op.parameters[0])

    def sizes(self, start: int) -> Shape | None:
        """Sizes given one by one from this position on, or as one sequence."""
        given = [value for role, value in self.values.items() if role.isdigit() and int(role) >= start]
        given = given or [self.values[name] for name in ("size", "shape", "dims") if name in self.values]
        if len(given) == 1 and type(given[0]) is list:
            given = given[0]
        elif self.partial or not given or (len(given) == 1 and not _is_integer(given[0])):
            return None
        return tuple(map(size_or_none, given))

    def _operands(self) -> Iterator[Any]:
        """Facts and plain numbers. What is unknown may be any tensor."""
        for name in self.op.parameters:
            if name in _TENSOR_PARAMETERS and (value := self.get(name)) is not None:
                items = value if type(value) is list else [value.element] if type(value) is Many else [value]
                yield from (
                    item if type(item) is TensorFacts or is_number(item) else _ANY_TENSOR for item in items
                )


def is_number(value: Any) -> bool:
    return type(value) in (int, float, bool) or value is INT or value is FLOAT


def _is_integer(value: Any) -> bool:
    return type(value) is int or value is INT


def layout_of(facts: TensorFacts) -> Layout:
    return Open(facts.shape) if facts.open_rank and facts.shape is not None else facts.shape


def closed(facts: TensorFacts) -> Shape | None:
    """The shape, if its rank is known."""
    return None if facts.open_rank else facts.shape
