"""Finds the error that a program died of, behind the exit or the other error that took its place."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from types import TracebackType
from typing import NamedTuple

from tensorsight.core import endings
from tensorsight.worker.base.errors import Diagnosis, EndsTrace, entries_of, notes_of
from tensorsight.worker.base.usercode import UserCode
from tensorsight.worker.diagnosis.handlers import Tries

# The engine acts on these, or they say that the program is not at fault.
_NEVER_HIDDEN = (
    endings.NeedsGpu,
    endings.NoDevice,
    endings.OutOfMemory,
    endings.Inconclusive,
    endings.InternalError,
)


class Cause(NamedTuple):
    """`is_rephrased` if the later error was raised to say the same, and not by a clean-up that failed."""

    error: BaseException
    is_rephrased: bool


def cause_of(error: BaseException, code: UserCode) -> Cause | None:
    """None if nothing came before it, or if the program was recovering from what did."""
    if isinstance(error, EndsTrace):
        return None
    if type(error).__name__.endswith("ExceptionGroup") and getattr(error, "exceptions", None):
        return Cause(error.exceptions[0], is_rephrased=False)  # type: ignore[attr-defined]
    earlier = error.__cause__ or error.__context__
    if not isinstance(earlier, Exception | EndsTrace) or earlier.__traceback__ is None:
        return None
    if earlier is error.__cause__:
        return Cause(earlier, is_rephrased=True)
    caught = earlier.__traceback__
    left = next((entry for entry in reversed(entries_of(error)) if entry.tb_frame is caught.tb_frame), None)
    if left is None:
        return None
    tries = Tries(caught.tb_frame.f_code.co_filename, caught.tb_lineno, code)
    if tries.cleans_up_at(left.tb_lineno):
        return Cause(earlier, is_rephrased=False)
    catch = tries.catch_at(left.tb_lineno)
    if catch is None:
        # The exit of a `with` failed. One that expects an error, as `pytest.raises` does, asserts.
        is_expected = isinstance(error, AssertionError) or not isinstance(error, Exception | SystemExit)
        return None if is_expected else Cause(earlier, is_rephrased=False)
    if isinstance(error, SystemExit):
        if is_success(error):
            ends = catch.catches_all() and catch.gives_up(left.tb_lineno)
        else:
            ends = catch.gives_up(left.tb_lineno) or not notes_of(earlier).outlived
        return Cause(earlier, is_rephrased=True) if ends else None
    if not catch.gives_up(left.tb_lineno):
        return None
    return Cause(earlier, is_rephrased=left.tb_next is None or not isinstance(error, Exception))


def is_success(error: SystemExit) -> bool:
    return error.code in (None, 0)


def says_more(
    cause: Cause, earlier: Diagnosis, error: BaseException, later: Diagnosis, code: UserCode
) -> bool:
    """Whether to report the earlier error. A message that the program's author wrote beats a bare error."""
    if earlier.torch_failure or earlier.overwrites or isinstance(earlier.ending, _NEVER_HIDDEN):
        return True
    if isinstance(error, SystemExit):
        return not isinstance(error.code, str) and later.ending != endings.Halted("arguments")
    if not cause.is_rephrased:
        return True
    is_from_library = entries_of(error)[-1].tb_frame.f_code.co_filename not in code.sources
    return is_from_library and bool(code.stack_of(cause.error.__traceback__))


@contextmanager
def as_if_uncaught(earlier: BaseException, error: BaseException) -> Iterator[None]:
    """A traceback ends where its error was caught. Lend it the callers that the later error passed."""
    own = whole = earlier.__traceback__
    callers = entries_of(error)
    frames = [entry.tb_frame for entry in callers]
    if own and own.tb_frame in frames:
        del callers[frames.index(own.tb_frame) :]
    for entry in reversed(callers):
        whole = TracebackType(whole, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    earlier.__traceback__ = whole
    try:
        yield
    finally:
        earlier.__traceback__ = own
