"""What features attach to the program's exceptions, and the exceptions that they raise themselves."""

from __future__ import annotations

import dis
import re
import traceback
from dataclasses import dataclass
from types import TracebackType
from typing import NamedTuple

import torch

from tensorsight.core.endings import Ending, InternalError, Raised
from tensorsight.core.error_texts import ErrorText
from tensorsight.core.evidence import Failure, Node, Overwrite, Stack
from tensorsight.core.ops import BROADCASTING, CONVOLUTIONS, LOSSES, NORMS, RECURRENT, family
from tensorsight.core.suspects import Suspect
from tensorsight.worker.base.calls import Call

CUDA_AFTER_FORK = (
    "Cannot re-initialize CUDA in forked subprocess. To use CUDA with multiprocessing, "
    "you must use the 'spawn' start method"
)
_LONGEST_HEADLINE = 240
_ON_ONE_DEVICE = (BROADCASTING | CONVOLUTIONS | LOSSES | NORMS | RECURRENT) | family(
    "linear matmul mm bmm addmm einsum scaled_dot_product_attention"
)


class Diagnosis(NamedTuple):
    """How and where a run ended, with the program's fault, if there is one."""

    ending: Ending
    stack: Stack = ()
    failure: Failure | None = None
    overwrites: tuple[Overwrite, ...] = ()

    @property
    def torch_failure(self) -> Failure | None:
        return self.failure if self.failure and self.failure.from_torch else None


class EndsTrace(BaseException):
    """If the program lets it through, the trace has this ending."""

    def __init__(self, ending: Ending) -> None:
        super().__init__(ending)
        self.ending = ending


class CannotTrace(EndsTrace, Exception):
    """One that the program may catch."""


class CudaInWorker(RuntimeError):
    """What a forked DataLoader worker would have raised, at `stack`."""

    def __init__(self, stack: Stack) -> None:
        super().__init__(CUDA_AFTER_FORK)
        self.stack = stack


class Attempt(NamedTuple):
    """A call that raised. It is replayed only if nothing catches that."""

    call: Call
    node: Node
    autocast: list[tuple[str, torch.dtype]]


class FailedBackward(NamedTuple):
    """`op` is the forward op whose gradient failed.

    `freed_link` is the op that took a tensor from before an earlier backward, and the role that it came in.
    """

    op: Node | None = None
    freed_link: tuple[Node, str] | None = None
    overwrites: tuple[Overwrite, ...] = ()


@dataclass
class Notes:
    """`suspects` are those that are known without a replay. `outlived` if more torch code ran after it."""

    attempt: Attempt | None = None
    suspects: tuple[Suspect, ...] = ()
    backward: FailedBackward | None = None
    from_hollow_values: bool = False
    outlived: bool = False

    def __reduce__(self) -> tuple[type, tuple[()]]:
        # A pool pickles its worker's error, and the calls in here cannot leave their process.
        return Notes, ()


def notes_of(error: BaseException) -> Notes:
    notes: Notes = vars(error).setdefault("_tensorsight_notes", Notes())
    return notes


def mixes_devices(error: BaseException) -> bool:
    """Kernels word this in many ways, so the operands count too. Indices and sizes may be on the CPU."""
    attempt = notes_of(error).attempt
    operands = attempt.node.inputs if attempt and attempt.node.op in _ON_ONE_DEVICE else ()
    devices = {
        node.facts.device for node in operands if node.facts.shape and "float" in str(node.facts.dtype)
    }
    return len(devices - {None}) > 1 or ErrorText.MIXED_DEVICES.found_in(error)


def describe(error: BaseException) -> Raised:
    """With the class that a plain run would have raised."""
    kind = next(kind for kind in type(error).__mro__ if not kind.__module__.startswith("tensorsight."))
    return Raised(kind.__name__, next(iter(text_of(error).strip().splitlines()), "")[:_LONGEST_HEADLINE])


def text_of(error: BaseException) -> str:
    """Without the addresses of objects, which differ from run to run."""
    try:
        return re.sub(ErrorText.ADDRESS.value, "", str(error))
    except Exception:  # the program's own `__str__`
        return ""


def internal_error(error: BaseException, feature: str = "") -> InternalError:
    return InternalError(describe(error), "".join(traceback.format_exception(error)), feature)


def entries_of(error: BaseException) -> list[TracebackType]:
    """The innermost last."""
    entries, entry = [], error.__traceback__
    while entry:
        entries.append(entry)
        entry = entry.tb_next
    return entries


def instruction_at(entry: TracebackType) -> str:
    code, offset = entry.tb_frame.f_code.co_code, entry.tb_lasti
    # During a call, a frame may point into the cache that follows the instruction.
    while dis.opname[code[offset]] == "CACHE":
        offset -= 2
    return dis.opname[code[offset]]


def is_raise(entry: TracebackType) -> bool:
    """Whether a `raise` or an `assert` stands there, and not something that failed."""
    return instruction_at(entry) in ("RAISE_VARARGS", "RERAISE")
