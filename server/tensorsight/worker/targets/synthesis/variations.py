"""Varies a call that passes, in the ways that real use will and that hide faults."""

from __future__ import annotations

import inspect
import re
import time
from collections.abc import Iterator
from itertools import count, product
from typing import NamedTuple

from tensorsight.worker.targets.synthesis.attempts import TOO_COSTLY, Attempts, Result
from tensorsight.worker.targets.synthesis.blame import MISALIGNED, STRIDES, Case, is_unavoidable
from tensorsight.worker.targets.synthesis.call_text import CallText, Shape
from tensorsight.worker.targets.synthesis.vocabulary import MASK

# Of processor time. No further variation is begun after it.
_SECONDS = 4
_MOST_MASKS = 2
_DATA = re.compile(r"(?i)target|label|mask|true|^(gt|y)(_|$)|_gt$")


class Varied(NamedTuple):
    """The call to trace. If it fails, `change` says how it differs from one that passes."""

    call: CallText
    change: str = ""


class Variations:
    """`parameters` are those of `forward` or of the function."""

    def __init__(self, case: Case, attempts: Attempts, parameters: list[inspect.Parameter]) -> None:
        self._case = case._replace(inputs="known") if case.inputs == "exact" else case
        self._attempts, self._parameters = attempts, parameters
        self._call = self._larger = case.call
        self._deadline = time.thread_time() + _SECONDS

    def run(self, has_modes: bool, is_trained: bool) -> Varied:
        """`is_trained` if gradients may flow through it."""
        trials = {
            "with a larger batch": self._larger_batch,
            "with no size of one": self._no_size_of_one,
            **({"in eval mode": self._eval_mode} if has_modes else {}),
            **({"with inputs that require grad, as inside a model": self._with_grad} if is_trained else {}),
            "with a mask": self._with_masks,
        }
        for change, trial in trials.items():
            if self._has_time() and (failing := trial()):
                return Varied(failing, change)
        return Varied(self._call)

    def _larger_batch(self) -> CallText | None:
        shapes = self._call.shapes
        if not shapes:
            return None
        batch, size = shapes[0][0], self._unused_size()
        resized = [(size, *shape[1:]) if shape[0] == batch else shape for shape in shapes]
        # A tensor of one element may be meant for the whole batch.
        shared = [old if old == (1,) else new for old, new in zip(shapes, resized, strict=True)]
        for call in dict.fromkeys(map(self._call.with_shapes, (resized, shared))):
            if (error := self._attempts.forward(call).error) in (None, TOO_COSTLY):
                self._larger = self._call if error else call
                return None
        # Only the layout of data of the same batch says that the code is meant for batches.
        return self._if_at_fault(self._call.with_shapes(resized), {MISALIGNED, STRIDES})

    def _no_size_of_one(self) -> CallText | None:
        shapes, size = self._call.shapes, self._unused_size()
        resized = [(shape[0], *(size if old == 1 else old for old in shape[1:])) for shape in shapes]
        if resized == shapes or not self._fails(call := self._call.with_shapes(resized)):
            return None
        # A size of one that the project chose may be the only one that it ever has.
        return self._if_at_fault(call, None if self._case.inputs == "guessed" else {MISALIGNED})

    def _eval_mode(self) -> CallText | None:
        call = self._call.in_eval_mode()
        return self._if_at_fault(call) if call != self._call and self._fails(call) else None

    def _with_grad(self) -> CallText | None:
        trained = [key for key, name in self._given().items() if not _DATA.search(name)]
        call = self._call.requiring_grad(trained)
        is_new = call != self._call and not call.is_eval and self._attempts.overwrites(call)
        return call if is_new and not self._attempts.overwrites(self._call) else None

    def _with_masks(self) -> CallText | None:
        """A mask that passes stays in the call, so that its branch is traced."""
        given = self._given().values()
        optional = (item.name for item in self._parameters if item.default is None and item.name not in given)
        for name in list(filter(MASK.search, optional))[:_MOST_MASKS] if self._call.shapes else ():
            failed: list[Result] = []
            for mask in _masks(self._larger.shapes):
                if not self._has_time():
                    return None
                result = self._attempts.forward(self._larger.with_keyword(name, mask))
                if result.error is None:
                    self._call = self._larger = result.call
                    break
                failed.append(result)
            else:
                # No usual shape passes, so the one that gets furthest is the one that is meant.
                furthest = max(failed, key=lambda result: result.progress).call
                case = self._case._replace(call=furthest, inputs="known")
                if is_unavoidable(case, self._attempts, {MISALIGNED, STRIDES}):
                    return furthest
        return None

    def _given(self) -> dict[str, str]:
        """The name of each argument, by its position or keyword."""
        names = {str(at): item.name for at, item in enumerate(self._parameters)}
        return {key: names.get(key, key) for key in self._call.arguments()}

    def _unused_size(self) -> int:
        """Sizes that are equal by chance broadcast with each other."""
        taken = [*self._call.constants(of_build=True), *(size for item in self._call.shapes for size in item)]
        return next(size for size in count(3, 2) if size not in taken)

    def _fails(self, call: CallText) -> bool:
        return self._attempts.forward(call).error not in (None, TOO_COSTLY)

    def _if_at_fault(self, call: CallText, only: set[str] | None = None) -> CallText | None:
        # Known inputs vouch for a layout, and not for the sizes that another mode needs.
        case = self._case._replace(call=call, inputs=self._case.inputs if only else "guessed")
        return call if is_unavoidable(case, self._attempts, only) else None

    def _has_time(self) -> bool:
        return time.thread_time() < self._deadline


def _masks(shapes: list[Shape]) -> Iterator[str]:
    """Over steps, pairs of steps, pixels or elements, for batches that come first or second."""
    first = shapes[0]
    batch, lengths = first[0], list(dict.fromkeys(shape[1] for shape in shapes if len(shape) > 1))[:2]
    pairs = list(product(lengths, repeat=2))
    usual = [
        *((batch, length) for length in lengths),
        *((*lead, *pair) for lead in ((batch,), (), (batch, 1)) for pair in pairs),
        *((batch, *ones, length) for ones in ((1,), (1, 1)) for length in lengths),
        *((batch, length, 1) for length in lengths),
        *(first, first[:-1], (batch, 1, *first[2:]), (batch, *first[2:]), first[1::-1], (batch, batch)),
    ]
    for dtype in (", dtype=torch.bool", ""):
        for shape in filter(None, dict.fromkeys(usual)):
            yield f"torch.ones({', '.join(map(str, shape))}{dtype})"
