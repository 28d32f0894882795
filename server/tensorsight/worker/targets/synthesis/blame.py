"""Decides whether a call that holds guesses fails through the program's own fault.

The failure must be of a kind that says something is at odds within the program, and must come back
unchanged when each guess is changed. What cannot be shown so is put down to the guess.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Iterator
from fractions import Fraction
from itertools import permutations
from typing import Literal, NamedTuple

from tensorsight.core.error_texts import ErrorText
from tensorsight.core.evidence import Failure, Node
from tensorsight.core.ops import BROADCASTING, Marker, family
from tensorsight.core.suspects import NotContiguous, WrongAxes, WrongDtype, WrongOption, WrongRank, WrongSize
from tensorsight.worker.targets.synthesis.attempts import Attempts, Diagnosed
from tensorsight.worker.targets.synthesis.budget import Costly
from tensorsight.worker.targets.synthesis.call_text import CallText, Shape

MISALIGNED, STRIDES = "misaligned", "strides"
_MOST_NUMBERS = 16
_NEW_AXIS = 5
_PLAIN_FLOATS = ("float32", "float64")
_ALIGNING = BROADCASTING | family("expand_as")
# A guessed layer, list or config class has no other value that could be tried in its place.
_OPAQUE_GUESS = re.compile(r"torch\.nn\.|[=:] ?[(\[]|=(?!torch\.|types\.)[A-Za-z_][\w.]*\(")
_SEQUENCE_INPUT = re.compile(r"\blist\(|\[")


class Case(NamedTuple):
    """`is_built_exactly` if no argument of the constructor is a guess.

    The inputs are "exact" if the project writes this very call, and "known" if only their sizes are
    in doubt, and not what each axis means. `omitted` are the optional tensors that are not given.
    """

    call: CallText
    is_built_exactly: bool
    inputs: Literal["exact", "known", "guessed"]
    omitted: tuple[str, ...] = ()


class _Cleared(Exception):
    """Another guess might avoid the failure."""


def is_unavoidable(case: Case, attempts: Attempts, only: set[str] | None = None) -> bool:
    """With `only`, the failure must be of one of those kinds."""
    try:
        first = attempts.diagnosed(case.call, afresh=True)
        if first.failure is None:
            return False
        if case.is_built_exactly and case.inputs == "exact":
            return first.failure.has(WrongSize, WrongRank, WrongAxes, WrongOption, NotContiguous)
        _Experiments(case, attempts, first, only).run()
    except (_Cleared, Costly):
        return False
    return True


class _Experiments:
    def __init__(self, case: Case, attempts: Attempts, first: Diagnosed, only: set[str] | None) -> None:
        assert first.failure
        self._case, self._attempts, self._ops, self._failure = case, attempts, first.ops, first.failure
        self._signs = {sign for sign in _signs(first.failure, case) if only is None or sign in only}
        self._last = first

    def run(self) -> None:
        case, call = self._case, self._case.call
        constants = call.constants(of_build=not case.is_built_exactly)
        is_opaque = _OPAQUE_GUESS.search(call.inputs if case.is_built_exactly else str(call))
        if not self._signs or is_opaque or len(constants) > _MOST_NUMBERS:
            raise _Cleared
        if case.inputs == "guessed":
            if _SEQUENCE_INPUT.search(call.inputs) or _takes_an_input_apart(self._failure):
                raise _Cleared
            self._change_inputs()
        for name in case.omitted:
            self._require(call.with_keyword(name, "object()"))
        for at, value in enumerate(constants):
            self._change_constant(at, value)

    def _change_inputs(self) -> None:
        call = self._case.call
        shapes = call.shapes
        for size in dict.fromkeys(size for shape in shapes for size in shape):
            larger = (call.with_shapes(_replaced(shapes, size, factor * size)) for factor in (2, 4))
            # Otherwise it may be tied to another input, in a way that these changes do not keep.
            if not any(map(self._comes_back, larger)) and len(shapes) > 1 and not self._is_pinned():
                raise _Cleared
        for at, shape in enumerate(shapes):
            for other in _other_shapes(shape, unbatched=self._signs == {MISALIGNED}):
                self._comes_back(call.with_shapes([*shapes[:at], other, *shapes[at + 1 :]]))

    def _change_constant(self, at: int, value: object) -> None:
        call = self._case.call
        if type(value) is bool:
            self._require(call.with_constant(at, not value))
        elif type(value) is float:
            self._require(call.with_constant(at, value / 2))
        elif type(value) is int:
            doubled = call.with_constant(at, 2 * value or 1)
            self._require(doubled, doubled.with_shapes(_replaced(call.shapes, value, 2 * value)))
        else:
            raise _Cleared

    def _require(self, *calls: CallText) -> None:
        if not any(map(self._comes_back, calls)):
            raise _Cleared

    def _comes_back(self, call: CallText) -> bool:
        """False if it fails sooner, which says nothing."""
        self._last = outcome = self._attempts.diagnosed(call)
        failure = outcome.failure
        if failure and failure.stack == self._failure.stack and _op(failure) == _op(self._failure):
            self._signs &= set(_signs(failure, self._case))
            if self._signs:
                return True
        elif not outcome.passes and outcome.ops <= self._ops:
            return False
        raise _Cleared

    def _is_pinned(self) -> bool:
        """Whether the last change met a tensor of the module's own, which takes one size only."""
        call = self._last.failure.call if self._last.failure else None
        return call is not None and any(not operand.guessed for operand in call.inputs)


def _op(failure: Failure) -> tuple[object, ...]:
    """One line may run many layers, as a `Sequential` does."""
    call = failure.call
    return (call.op, call.layer and call.layer.path) if call else ()


def _signs(failure: Failure, case: Case) -> Iterator[Hashable]:
    """What is at odds, in terms that stay the same as long as the fault does."""
    call = failure.call
    if found := ErrorText.OTHER_THAN_A_TENSOR.findall(failure.message):
        if all(type(value).__name__ != found[0][1] for value in case.call.constants(of_build=True)):
            yield failure.message
    if call is None:
        return
    if call.op == Marker.TUPLE:
        yield call.op
    if failure.has(NotContiguous) and not _is_for_one_sample(call):
        yield STRIDES
    if _is_misaligned(call) and (case.inputs != "guessed" or len(case.call.shapes) == 1):
        yield MISALIGNED
    yield from _size_ratios(failure, call)
    # The weights decide the dtype of what they have computed, and the program that of its own tensors.
    is_typed_within = all(node.facts.requires_grad or not node.guessed for node in call.inputs)
    if is_typed_within and {node.facts.dtype for node in call.inputs} == set(_PLAIN_FLOATS):
        yield from (item for item in failure.suspects if isinstance(item, WrongDtype))


def _size_ratios(failure: Failure, call: Node) -> Iterator[Hashable]:
    """For each size that has to be one other size exactly. A size that is merely too small has many."""
    sizes = [item for item in failure.suspects if isinstance(item, WrongSize)]
    choices = Counter((item.role, item.dim) for item in sizes)
    for item in sizes:
        operand = call.operand(item.role)
        shape = operand.facts.shape if operand else None
        actual = shape[item.dim] if shape else None
        if shape and actual and min(actual, item.size) > 1 and choices[item.role, item.dim] == 1:
            yield item.role, item.dim - len(shape), Fraction(item.size, actual)


def _is_misaligned(call: Node) -> bool:
    """Two tensors of one batch have the same sizes, but one lacks an axis and so broadcasts them wrongly."""
    shapes = [node.facts.shape for node in call.inputs if node.guessed and node.facts.shape]
    for short, long in permutations(shapes, 2) if call.op in _ALIGNING else ():
        remaining = iter(long)
        clashes = any(a != b and 1 not in (a, b) for a, b in zip(short[::-1], long[::-1], strict=False))
        if len(short) < len(long) and short[0] == long[0] != 1 and clashes:
            if all(size in remaining for size in short if size != 1):
                return True
    return False


def _is_for_one_sample(view: Node) -> bool:
    first = view.option("1", "size")
    return bool((first[0] if isinstance(first, tuple) and first else first) == 1)


def _takes_an_input_apart(failure: Failure) -> bool:
    """Then a list of tensors may be meant, with sizes that differ."""
    for node in failure.call.ancestry() if failure.call else ():
        takes_item = node.op == "unbind" or (node.op == "getitem" and type(node.option("1")) is int)
        if takes_item and node.guessed and not node.inputs[0].inputs:
            return True
    return False


def _replaced(shapes: list[Shape], old: int, new: int) -> list[Shape]:
    return [tuple(new if size == old else size for size in shape) for shape in shapes]


def _other_shapes(shape: Shape, unbatched: bool) -> list[Shape]:
    """With one axis doubled, added or left out."""
    doubled = [(*shape[:at], 2 * size, *shape[at + 1 :]) for at, size in enumerate(shape)]
    added = [(*shape[:at], _NEW_AXIS, *shape[at:]) for at in {1, len(shape)}]
    dropped = [(*shape[:at], *shape[at + 1 :]) for at in range(not unbatched, len(shape))]
    return [other for other in dict.fromkeys([*doubled, *added, *dropped]) if other]
