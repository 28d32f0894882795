"""A project's code runs only in a trace, changes nothing there, and its text stays text."""

import asyncio
import json
import os
import re
import select
import socket
import sqlite3
import subprocess
import sys
import sysconfig
from contextlib import closing
from pathlib import Path

import pytest
from lsprotocol import types

from tensorsight.worker.guard import has_landlock
from tests.cli.running import COMMAND, ENVIRONMENT, PATIENCE_SECONDS, STATIC_FAULT, tensorsight
from tests.reliability.support import contents
from tests.sandbox import each_guard

SCRIPT = [os.path.join(sysconfig.get_path("scripts"), "tensorsight")]
LIBRARIES = ("torch", "gi", "sitecustomize", "usercustomize", "numpy", "jedi", "parso", "pygls", "rich")
MODEL = (
    "import gi, zoo\nclass Net(zoo.Base):\n    def forward(self, x): return x\nclass Other(gi.Base): ...\n"
)


def lay_traps(folder, names):
    """Every way into the project leaves the marker that this returns."""
    marker = folder.parent / "ran"
    trap = f"open({str(marker)!r}, 'a').write(__name__ + ' ')\n"
    site = folder / ".venv/lib/python{}.{}/site-packages".format(*sys.version_info)
    files = {
        **{folder / f"{name}.py": trap for name in (*names, "setup", "conftest", "__init__")},
        **{site / f"{name}.py": trap for name in ("gi", "sitecustomize", "torch/__init__", "torch/version")},
        site / "trap.pth": f"import os; {trap}",
        site / "zoo.py": f"{trap}import gi, torch.nn\nclass Base(torch.nn.Module): ...\n",
        folder / ".venv/pyvenv.cfg": f"home = {folder / '.venv/bin'}\n",
        folder / ".venv/bin/python": f"#!/bin/sh\necho python >> '{marker}'\n",
        folder / "pyproject.toml": '[tool.tensorsight]\npython = ".venv/bin/python"\ntrace-on-save = true\n',
        folder / "model.py": f"{trap}{MODEL}# tensorsight: trace f({trap.strip()})\ndef f(x): ...\n",
        folder / "train.py": f"{trap}import model\n{STATIC_FAULT}model.Net()(weight)\n",
    }
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    (folder / ".venv/bin/python").chmod(0o755)
    return marker


# With `-m`, Python itself imports a few standard modules from the working directory first.
LAUNCHES = {"script": (SCRIPT, (*LIBRARIES, *sys.stdlib_module_names)), "module": (COMMAND, LIBRARIES)}


@pytest.mark.parametrize("launch", LAUNCHES)
def test_check_runs_nothing(tmp_path, launch):
    folder, (command, names) = tmp_path / "project", LAUNCHES[launch]
    marker = lay_traps(folder, names)
    before = contents(folder)
    result = subprocess.run(
        [*command, "check"],
        cwd=folder,
        env=ENVIRONMENT,
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )
    assert not marker.exists(), marker.read_text()
    assert "misspelled-requires-grad" in result.stdout
    assert contents(folder) == before
    subprocess.run([sys.executable, "-c", "import torch"], cwd=folder, check=True)
    assert marker.read_text() == "torch ", "the traps work"


@pytest.mark.parametrize("launch", LAUNCHES)
async def test_opening_and_editing_run_nothing(editor, launch):
    editor.command, names = LAUNCHES[launch]
    marker = lay_traps(editor.folder, names)
    before = contents(editor.folder)
    await editor.start()
    added = [types.WorkspaceFolder(uri=editor.folder.as_uri(), name="project")]
    event = types.WorkspaceFoldersChangeEvent(added=added, removed=[])
    editor.workspace_did_change_workspace_folders(types.DidChangeWorkspaceFoldersParams(event=event))
    for name in ("train.py", "model.py", "torch.py"):
        editor.save(name, (editor.folder / name).read_text())
        await editor.diagnostics(name)
        for ask in (editor.hints, editor.lenses, editor.fixes):
            await ask(name)
    # This hint shows only once the library's class has been looked up.
    editor.write("model.py", f"{MODEL}import torch\ny = Net()(torch.zeros(2)).long()\n")

    async def looked_up():
        while not any("int64[2]" in hint for hint in await editor.hints("model.py")):
            await asyncio.sleep(0.1)

    await asyncio.wait_for(looked_up(), PATIENCE_SECONDS)
    assert await editor.quit() == 0
    assert not marker.exists(), marker.read_text()
    assert contents(editor.folder) == before


CARELESS = """
import ctypes, http.client, os, pathlib, shutil, socket, sqlite3, subprocess
torch.save(torch.ones(1), "notes.txt"); np.save("data/array", np.ones(1))
open("link", "a").write("x"); pathlib.Path("data/a.txt").write_text("x"); os.chmod("main.py", 0o600)
os.symlink("data", "other"); os.remove("other/a.txt"); shutil.rmtree("data")
with sqlite3.connect("runs.db") as database: database.execute("drop table runs")
for attempt in (
    lambda: socket.create_connection({address}),
    lambda: http.client.HTTPConnection(*{address}).request("GET", "/"),
):
    try: attempt()
    except PermissionError: continue
    raise SystemExit("not refused")
subprocess.run(["rm", "link"])
if {native}: ctypes.CDLL(None).unlink(b"runs.db")
"""


@each_guard
def test_a_whole_trace_runs_under_the_guard(bench, guard):
    bench.configure(guard=guard)
    bench.write("real", "data/a.txt", prelude="")
    (bench.folder / "link").symlink_to(Path(bench.write("real", "notes.txt", prelude="")))
    with closing(sqlite3.connect(bench.folder / "runs.db")) as database:
        database.execute("create table runs (loss)")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        path = bench.write(
            CARELESS.format(address=listener.getsockname(), native=guard == "kernel" or has_landlock())
        )
        before = contents(bench.folder)
        trace = bench.engine.trace(path).trace
        assert not select.select([listener], [], [], 0)[0]
    assert (trace.status, trace.machine["guard"]) == ("complete", guard), trace.ending
    assert contents(bench.folder) == before


@pytest.fixture
def marked_up(tmp_path):
    """Commands and links in the names of files that have a finding, a syntax error, and no text."""
    for name, data in {"a": STATIC_FAULT.encode(), "b": b"import torch\nx = (", "c": b"\xff\0"}.items():
        for form in ("::error::{}", "{}\n::error::x", "##[error]{}", "[{}](x)"):
            (tmp_path / f"{form.format(name)}.py").write_bytes(data)
    return tmp_path


def test_names_never_become_github_commands(marked_up):
    result = tensorsight("check", "--format", "github", cwd=marked_up)
    # The runner reads both streams. It takes `::` at the start of a line, or else `##[` anywhere.
    lines = (result.stdout + result.stderr).splitlines()
    commands = [line for line in lines if line.lstrip().startswith("::") or "##[" in line]
    own = r"::(error|warning) file=[^:]*,title=tensorsight \(misspelled-requires-grad\)::"
    assert [bool(re.match(own, line)) for line in commands] == [True] * 4, commands


def test_a_programs_output_never_becomes_a_github_command(tmp_path):
    (tmp_path / "a.py").write_text(
        "for piece in ('a\\r :', ':error::x\\n#', '#[error]y\\n'): print(piece, end='')"
    )
    result = tensorsight("trace", "a.py", "--format", "github", cwd=tmp_path)
    assert "error" in result.stderr
    assert not re.search(r"(?m)^\s*::|##\[", result.stderr)


def test_names_never_become_sarif_links(marked_up):
    (run,) = json.loads(tensorsight("check", "--format", "sarif", cwd=marked_up).stdout)["runs"]
    uris = [item["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] for item in run["results"]]
    assert len(uris) == 4
    assert all(re.fullmatch(r"[\w%.]+", uri) for uri in uris)
