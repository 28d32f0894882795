"""Finds the project's Python without running anything."""

from __future__ import annotations

import os
import shutil
import sys
from pathlib import Path

from tensorsight.core.commands import Command, is_python, split_variables
from tensorsight.static.environment import behind_pyenv_shim

_PROJECT_ENVIRONMENTS = (".venv", "venv", "env", ".conda")
_ACTIVE_ENVIRONMENTS = ("VIRTUAL_ENV", "CONDA_PREFIX")
_EXECUTABLES = ("bin/python", "Scripts/python.exe", "python.exe")


def find_interpreter(chosen: str, root: str) -> str:
    """The chosen one, then the active environment's, then the project's, then our own."""
    if chosen:
        chosen = os.path.expanduser(chosen)
        if os.path.isdir(chosen):
            return _executable_in(Path(chosen).absolute()) or chosen
        found = os.path.abspath(shutil.which(chosen) or chosen)
        # A shim goes by the working folder, and the worker starts in one of its own.
        here = Path.cwd() if Path.cwd().is_relative_to(root) else Path(root)
        return str(behind_pyenv_shim(Path(found), here) or found)
    active = [Path(os.environ[name]) for name in _ACTIVE_ENVIRONMENTS if os.environ.get(name)]
    own = [Path(root, name) for name in _PROJECT_ENVIRONMENTS]
    # Conda's base environment is active in every shell, which says nothing about this project.
    in_base = os.environ.get("CONDA_DEFAULT_ENV") == "base" and not os.environ.get("VIRTUAL_ENV")
    folders = own + active if in_base else active + own
    return next(filter(None, map(_executable_in, folders)), sys.executable)


def _executable_in(environment: Path) -> str | None:
    return next((str(environment / name) for name in _EXECUTABLES if (environment / name).is_file()), None)


def interpreter_in(command: Command, directory: str) -> str | None:
    """The Python that a command names by its path."""
    program = next(iter(split_variables(command)[1]), "")
    path = os.path.normpath(os.path.join(directory, program))
    return path if is_python(program) and os.path.dirname(program) and os.path.isfile(path) else None
