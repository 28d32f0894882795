"""How a trace can end. An ending holds facts, and `engine/stop_reasons.py` words them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from tensorsight.core.source import FilePath


@dataclass(frozen=True)
class Completed:
    """The program reached its end."""


@dataclass(frozen=True)
class Raised:
    """An exception that the program did not catch: its class, and the first line of its message."""

    error: str
    message: str


@dataclass(frozen=True)
class SavedTensorOverwritten:
    """Backward failed its check of versions."""


@dataclass(frozen=True)
class Exited:
    """`sys.exit` before the end. `code` is its argument, as Python."""

    code: str


@dataclass(frozen=True)
class ArgumentsRejected:
    """argparse exited."""


@dataclass(frozen=True)
class WaitsForInput:
    pass


@dataclass(frozen=True)
class BadSyntax:
    message: str


@dataclass(frozen=True)
class ImportFailed:
    raised: Raised
    python: str


@dataclass(frozen=True)
class DataMissing:
    """`model` is a class that could be traced without the data, as `FILE::NAME`."""

    cause: Raised | Refused
    model: str | None


@dataclass(frozen=True)
class Refused:
    """The guard did not allow something."""

    action: str
    why: str


@dataclass(frozen=True)
class NeedsGpu:
    """Only a real GPU can run this. `cause` is a sentence where the simulation saw it coming."""

    cause: Raised | str


@dataclass(frozen=True)
class OutOfMemory:
    raised: Raised


@dataclass(frozen=True)
class ModelTooLarge:
    """Its parameters show that training will pass the limit."""

    megabytes: float


@dataclass(frozen=True)
class HollowTensorSaved:
    pass


@dataclass(frozen=True)
class GuessDoesNotFit:
    raised: Raised


@dataclass(frozen=True)
class Inconclusive:
    """The trace's own doing may be why it ended so. `subject` is the value or package concerned."""

    ending: Ending
    cause: Literal[
        "placeholder", "missing package", "inert package", "star import", "stand-in", "hollow tensors"
    ]
    subject: str = ""


@dataclass(frozen=True)
class AfterShortenedLoop:
    """Skipped iterations may be why it ended so. They would have taken `seconds_saved`."""

    ending: Ending
    seconds_saved: float


@dataclass(frozen=True)
class TimeLimit:
    seconds: float


@dataclass(frozen=True)
class MemoryLimit:
    megabytes: float


@dataclass(frozen=True)
class Cancelled:
    pass


@dataclass(frozen=True)
class ProcessEnded:
    """It handed in no trace. A negative status is a signal."""

    status: int


@dataclass(frozen=True)
class SourceChanged:
    path: FilePath


@dataclass(frozen=True)
class InternalError:
    """Tensorsight's own fault."""

    raised: Raised
    traceback: str


@dataclass(frozen=True)
class BadTarget:
    """The class, function or call in `subject` cannot be run as asked."""

    problem: Literal[
        "not callable", "needs arguments", "cannot be built", "invalid", "not a call", "only builds", "fails"
    ]
    subject: str
    detail: str = ""


@dataclass(frozen=True)
class BadFile:
    """The target's file cannot be read or parsed, or lacks the name."""

    path: FilePath
    problem: str


@dataclass(frozen=True)
class NoGpu:
    """`cuda` was asked for. `gpu` is that setting."""

    gpu: str


@dataclass(frozen=True)
class NoWorker:
    """The interpreter does not start, has no fit torch, or died."""

    problem: str


@dataclass(frozen=True)
class NotStarted:
    """It ended so before any of the target had run."""

    ending: Ending


Ending = (
    Completed
    | Raised
    | SavedTensorOverwritten
    | Exited
    | ArgumentsRejected
    | WaitsForInput
    | BadSyntax
    | ImportFailed
    | DataMissing
    | Refused
    | NeedsGpu
    | OutOfMemory
    | ModelTooLarge
    | HollowTensorSaved
    | GuessDoesNotFit
    | Inconclusive
    | AfterShortenedLoop
    | TimeLimit
    | MemoryLimit
    | Cancelled
    | ProcessEnded
    | SourceChanged
    | InternalError
    | BadTarget
    | BadFile
    | NoGpu
    | NoWorker
    | NotStarted
)
NeverRan = BadTarget | BadFile | NoGpu | NoWorker | NotStarted
TooLarge = OutOfMemory | ModelTooLarge | MemoryLimit
