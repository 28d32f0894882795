"""Starts the worker in a Python that does not have Tensorsight installed.

This file must parse on old Pythons too, so that they get a message and not a traceback.
"""

import importlib.util
import json
import os
import pathlib
import sys

HERE = os.path.dirname(os.path.abspath(__file__))
PACKAGE = os.path.dirname(os.path.dirname(HERE))
OLDEST_PYTHON = (3, 10)


def load_package() -> None:
    """Import the package by its path, since its neighbours must not shadow the project's libraries."""
    spec = importlib.util.spec_from_file_location("tensorsight", os.path.join(PACKAGE, "__init__.py"))
    assert spec and spec.loader
    spec.submodule_search_locations = [PACKAGE]
    sys.modules["tensorsight"] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


def join(scratch: str, kind: str, target: str, *arguments: str) -> None:
    """Run what a process of a trace has started. Of a launcher's ranks, only the first runs."""
    if os.environ.get("LOCAL_RANK", "0") in ("0", "-1"):
        from tensorsight.core.commands import PythonCall
        from tensorsight.worker.process import warmup

        # As in the warm parent, torch and its compiler are loaded before anything is patched.
        warmup.import_torch()
        from tensorsight.worker.process import joining

        joining.join(pathlib.Path(scratch), PythonCall((), kind, target, arguments))  # type: ignore[arg-type]


if __name__ == "__main__":
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != os.path.realpath(HERE)]
    if sys.version_info < OLDEST_PYTHON:
        problem = "tracing needs Python 3.10 or later, and {} is {}.{}"
        print(json.dumps({"fatal": problem.format(sys.executable, *sys.version_info)}))
        sys.exit(1)
    load_package()
    if sys.argv[1] == "--join":
        join(*sys.argv[2:])
    else:
        from tensorsight.worker.process.supervisor import main

        main(sys.argv[1:])
