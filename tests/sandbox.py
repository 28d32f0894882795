"""Marks for the tests that need the kernel's sandbox, or that run under each guard."""

import subprocess
import sys
from pathlib import Path

import pytest

_ASK = """
import sys, tempfile, pathlib
sys.path.insert(0, sys.argv[1])
from tensorsight.worker import sandbox
print(sandbox.support(pathlib.Path(tempfile.gettempdir())).problem, end="")
"""
PROBLEM = subprocess.check_output(
    [sys.executable, "-c", _ASK, Path(__file__).parents[1] / "server"], text=True
)
needs_sandbox = pytest.mark.skipif(bool(PROBLEM), reason=f"no kernel sandbox: {PROBLEM}")
each_guard = pytest.mark.parametrize("guard", ["python", pytest.param("kernel", marks=needs_sandbox)])
