"""Runs the command that the user types: in this warm process if it starts this Python, and else below it."""

from __future__ import annotations

import os
import shlex
import subprocess
import sys
import time
from contextlib import suppress
from shutil import which  # bound before the guard hides programs

from tensorsight.core.commands import Command, PythonCall, is_pytest, is_python, python_call, split_variables
from tensorsight.core.endings import CannotStart, Halted
from tensorsight.core.trace import TraceRequest
from tensorsight.worker.base.errors import CannotTrace
from tensorsight.worker.base.features import Run
from tensorsight.worker.base.relaunch import is_this_python
from tensorsight.worker.base.scratch import has_unfinished_work
from tensorsight.worker.base.visible_gpus import VARIABLES
from tensorsight.worker.sandbox.namespaces import adopt_orphans
from tensorsight.worker.targets.programs import run_python

_HARMLESS_FLAGS = {"-u", "-B"}
# A process reads these as it starts, so the warm one would miss them.
_READ_AT_START = ("PYTHON", "LD_", "DYLD_")
# For a job that the command leaves in the background to reach its first tensor.
_BACKGROUND_SECONDS = 15
_POLL_SECONDS = 0.05


def prepare_command(request: TraceRequest) -> None:
    """Before any feature reads the environment. It is as if the project's one were active."""
    if request.command:
        path = [os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)]
        os.environ.update({"PATH": os.pathsep.join(path), **split_variables(request.command)[0]})


def run_command(run: Run) -> None:
    variables, words = split_variables(run.request.command)
    os.environ.update(variables)  # again, for the simulation to see the command's choice of GPUs
    in_sandbox = run.request.guard == "kernel"
    words = _through_python(words, in_sandbox)
    call = python_call(words[1:]) if is_this_python(words[0]) else None
    if call and call.kind == "script" and not os.path.exists(call.target):
        raise CannotTrace(CannotStart("file", call.target, "no such file"))
    if call and _can_run_here(call, variables):
        run_python(run, call)
    elif in_sandbox or call:
        _run_below(run, words, chooses_gpus=not variables.keys().isdisjoint(VARIABLES))
    else:
        why = run.trace.machine["no sandbox"] or "the `guard` setting is `python`"
        raise CannotTrace(CannotStart("needs sandbox", shlex.join(words[:1]), why))


def _through_python(words: Command, in_sandbox: bool) -> Command:
    """A program that is a script for this Python, as `torchrun` is, need not import torch again."""
    if is_python(words[0]) and not os.path.dirname(words[0]):
        return (sys.executable, *words[1:])
    if is_pytest(words[0]):
        return (
            sys.executable,
            "-c",
            "import pytest, sys; del sys.path[0]; sys.exit(pytest.main())",
            *words[1:],
        )
    program = which(words[0])
    if program is None:
        raise CannotTrace(CannotStart("no command", words[0]))
    with open(program, "rb") as file:
        interpreter = os.fsdecode(file.readline(1024)).partition("#!")[2].split()
    interpreter = interpreter[1:] if interpreter[:1] == ["/usr/bin/env"] else interpreter
    is_script = len(interpreter) == 1 and is_this_python(interpreter[0])
    # An installed launcher talks to its processes over loopback.
    if is_script and (in_sandbox or program.endswith(".py")):
        return (sys.executable, program, *words[1:])
    return words


def _can_run_here(call: PythonCall, variables: dict[str, str]) -> bool:
    return _HARMLESS_FLAGS.issuperset(call.flags) and not any(
        name.startswith(_READ_AT_START) for name in variables
    )


def _run_below(run: Run, words: Command, chooses_gpus: bool) -> None:
    adopt_orphans()
    # What a child inherits otherwise hides the GPUs, whatever `os.environ` says.
    status = subprocess.call(words, env=os.environ if chooses_gpus else None)
    patience = time.monotonic() + _BACKGROUND_SECONDS
    while _has_children() and (time.monotonic() < patience or has_unfinished_work(run.shared)):
        time.sleep(_POLL_SECONDS)
    if status:
        raise CannotTrace(Halted("command", str(status)))


def _has_children() -> bool:
    with suppress(ChildProcessError):
        while os.name == "posix":
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                return True
    return False
