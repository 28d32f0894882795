"""`TENSORSIGHT_DEBUG=1` says what a trace did to the program, and changes no report."""

import re

from tests.cli.running import ENVIRONMENT, tensorsight

PROGRAM = """\
import contextlib, logging, os
import torch
import not_installed_anywhere

logging.disable()
with contextlib.suppress(PermissionError):
    os.posix_spawnp("true", ["true", "\\x1b[2J"], {})
weight = torch.ones(2, requires_grad=True)
for step in range(10**7):
    weight.sum().backward()
"""
EXPECTED = [
    r"main\.py: Completed after \d+\.\d\d s",
    r"\d ms  patched   torch\.nn:Module\.__call__ \(LayerWatcher\): notes which layer is running",
    r"\d ms  installed PythonGuard in \d+\.\d ms",
    r"\d ms  assumed   `not_installed_anywhere` is not installed",
    r"\d ms  refused   running `true .*`: the Python guard starts no other programs",
    r"\d ms  cut       the loop at main\.py:9 is shortened",
    r"\d ms  ran       the program in \d+\.\d ms",
]


def test_the_debug_log(tmp_path, monkeypatch):
    (tmp_path / "main.py").write_text(PROGRAM)
    (tmp_path / "pyproject.toml").write_text('[tool.tensorsight]\nguard = "python"')
    monkeypatch.setitem(ENVIRONMENT, "TENSORSIGHT_DEBUG", "0")
    plain = tensorsight("trace", "main.py", cwd=tmp_path)
    monkeypatch.setitem(ENVIRONMENT, "TENSORSIGHT_DEBUG", "1")
    logged = tensorsight("trace", "main.py", cwd=tmp_path)
    assert (logged.returncode, logged.stdout) == (0, plain.stdout)
    assert [line for line in EXPECTED if not re.search(line, logged.stderr)] == []
    assert "  missing " not in logged.stderr and "\x1b" not in logged.stderr
    assert " ms  " not in plain.stderr


def test_the_log_outlives_a_crash(tmp_path, monkeypatch):
    (tmp_path / "main.py").write_text("import ctypes, absent_package, torch\nctypes.string_at(0)\n")
    monkeypatch.setitem(ENVIRONMENT, "TENSORSIGHT_DEBUG", "1")
    assert "assumed   `absent_package`" in tensorsight("trace", "main.py", cwd=tmp_path).stderr
