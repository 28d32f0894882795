"""Runs a script, a module or a piece of code as `python` would."""

from __future__ import annotations

import os
import runpy
import sys
from types import ModuleType

from tensorsight.core.commands import PythonCall
from tensorsight.worker.base.features import Run
from tensorsight.worker.targets.loading import put_first_on_path


def run_python(run: Run, call: PythonCall) -> None:
    main = sys.modules["__main__"] = ModuleType("__main__")
    sys.argv = ["-c" if call.kind == "code" else call.target, *call.arguments]
    run.trace.command_lines = [tuple(call.arguments)]
    script = os.path.abspath(call.target)
    if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
        put_first_on_path(os.path.dirname(os.path.realpath(script)) if call.kind == "script" else os.getcwd())
    if call.kind == "code":
        exec(compile(call.target, "<string>", "exec", dont_inherit=True), vars(main))
    elif call.kind == "module":
        runpy._run_module_as_main(call.target)  # type: ignore[attr-defined]
    elif run.code.owns(script) and not os.path.isdir(script):
        main.__file__ = script
        exec(run.code.compile(script), vars(main))
    else:
        runpy.run_path(script, run_name="__main__")
