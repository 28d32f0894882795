"""Adds to a failure what its raising line read, and judges whether the program is to blame for it."""

from __future__ import annotations

import ast
import re
from dataclasses import replace

from tensorsight.core.error_texts import ErrorText
from tensorsight.core.evidence import Failure
from tensorsight.core.files import is_notebook
from tensorsight.core.ops import family
from tensorsight.worker.base import WORKER_FOLDER
from tensorsight.worker.base.errors import entries_of, is_raise, notes_of, text_of
from tensorsight.worker.base.features import Run
from tensorsight.worker.diagnosis.basis import basis_of
from tensorsight.worker.diagnosis.clues.frames import Frame, frames_of
from tensorsight.worker.diagnosis.clues.lookups import missed_by
from tensorsight.worker.diagnosis.clues.slicing import Slice
from tensorsight.worker.recording.probes import Probes
from tensorsight.worker.recording.recorder import Recorder

# A condition that reads one of these is about where the program runs, and not about the program.
_SURROUNDINGS = re.compile(
    r"environ|getenv|argv|stdin|platform|which|returncode|__version__|version_info|glob|listdir|exists"
    r"|is_?(file|dir|initialized)|is_\w*(available|supported|installed)|\w*(device_count|world_size|n_?gpus?)"
    r"|get_device_\w+|num_(devices|processes)|imread|isOpened",
    re.IGNORECASE,
)
# What these raise is about a file, a process or the network.
_ABOUT_THE_WORLD = family(
    """os subprocess socket ssl http urllib urllib3 requests httpx multiprocessing concurrent importlib runpy
    pickle zipfile tarfile gzip json huggingface_hub wandb mlflow tkinter"""
)
_TEST_RUNNERS = ("unittest", "_pytest", "numpy.testing")
_NOT_FAULTS = (OSError, EOFError, UnicodeError, Warning, SystemError, SyntaxError)


def inquired(failure: Failure, error: BaseException, run: Run) -> Failure | None:
    """None if the error is not from torch, and may come from the machine, the data's files or the trace."""
    frames = frames_of(error, run.code)
    if not any(frame.source for frame in frames):
        return failure if failure.from_torch else None
    probes = run.require(Probes)
    probes.keep_sightings()
    # A replay has already found the operand.
    if failure.from_torch and (failure.in_backward or failure.has_replayed_suspects):
        return failure
    missed, attempt = missed_by(error, frames), notes_of(error).attempt
    inner = frames[missed.frame if missed else 0 :]
    if not any(frame.source for frame in inner):
        missed, inner = None, frames
    reads = Slice(inner, _whole_text(error), run.require(Recorder), probes)
    clues = reads.clues(missed.subjects if missed else [], attempt.call if attempt else None)
    lookup = missed.lookup if missed else None
    failure = replace(failure, clues=clues, lookup=lookup, is_checked=is_raise(inner[0].entry))
    if failure.from_torch:
        return failure
    # A call that does not fit its function is wrong on any machine.
    is_wrong_call = lookup is not None and lookup.kind in ("argument", "keyword", "arguments")
    if _is_beyond_the_program(error, frames, set() if is_wrong_call else reads.names):
        return None
    return replace(failure, basis=basis_of(error, inner[0], lookup, clues, run.code))


def _whole_text(error: BaseException) -> str:
    return f"{text_of(error)} {text_of(error.__context__) if error.__context__ else ''}"


def _is_beyond_the_program(error: BaseException, frames: list[Frame], names: set[str]) -> bool:
    raiser, last_own = frames[0], next(frame for frame in frames if frame.source)
    is_ours = entries_of(error)[-1].tb_frame.f_code.co_filename.startswith(WORKER_FOLDER)
    # A test's own verdict says that something is wrong, and its runner has told the user.
    is_verdict = isinstance(error, AssertionError) and (
        raiser.module.startswith(_TEST_RUNNERS) or raiser.code.co_name.startswith("test")
    )
    return (
        isinstance(error, _NOT_FAULTS)
        or is_verdict
        # A kernel has names from magics, and from cells that are gone.
        or (isinstance(error, NameError) and is_notebook(last_own.code.co_filename))
        or (is_ours and is_raise(entries_of(error)[-1]) and raiser is last_own)
        or any(isinstance(node, ast.Import | ast.ImportFrom) for node in last_own.path[-1:])
        or (not raiser.source and raiser.module.partition(".")[0] in _ABOUT_THE_WORLD)
        or any(map(_SURROUNDINGS.fullmatch, names))
        or (is_raise(raiser.entry) and ErrorText.ABOUT_THE_MACHINE.found_in(error))
    )
