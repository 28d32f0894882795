"""Runs snippets inside the worker's interpreter, each in a fork of one warm process."""

import json
import os
import subprocess
import textwrap
from pathlib import Path

import pytest

from tests.conftest import WORKER_PYTHON

SERVER = Path(__file__).parents[2] / "server"
SKIPPED = 77
PARENT = f"""
import json, os, signal, sys, traceback
from pathlib import Path
from tensorsight.worker.process import warmup
assert warmup.import_torch() is None
import torch
import torch.nn.functional as F
from torch import nn
from tensorsight.core.trace import TraceRequest
from tensorsight.worker import profiles
from tensorsight.worker.base.containment import Containment
from tensorsight.worker.base.features import Feature, Run

contained, note = [], Containment._note
Containment._note = lambda self, owner, error: contained.append(error) or note(self, owner, error)

def skip(reason):
    print(reason)
    os._exit({SKIPPED})

for line in sys.stdin:
    code, root, scratch = json.loads(line)
    if pid := os.fork():
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
        continue
    try:
        signal.alarm(300)
        for stream in (1, 2):
            os.dup2(os.open(Path(scratch, "output"), os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)
        os.chdir(root)
        sys.path.insert(0, root)
        request = TraceRequest(os.path.join(root, "main.py"), root, root, device="cpu")
        scratch = Path(scratch)
        exec(compile(code, "<test>", "exec"))
        if contained:
            raise contained[0]
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
"""


@pytest.fixture(scope="module")
def warm_parent():
    if not hasattr(os, "fork"):
        pytest.skip("the snippets run in forks")
    environment = {**os.environ, "PYTHONPATH": str(SERVER), "PYTHONDONTWRITEBYTECODE": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([WORKER_PYTHON, "-u", "-c", PARENT], env=environment, **pipes) as process:
        yield process


@pytest.fixture
def in_worker(warm_parent, tmp_path, tmp_path_factory):
    """Runs a snippet, in which `request` names main.py in `tmp_path`, and gives what it printed."""
    (tmp_path / "main.py").touch()

    def run(*parts):
        scratch = tmp_path_factory.mktemp("scratch")
        job = ["\n".join(map(textwrap.dedent, parts)), str(tmp_path), str(scratch)]
        print(json.dumps(job), file=warm_parent.stdin, flush=True)
        status, output = int(warm_parent.stdout.readline()), (scratch / "output").read_text()
        if status == SKIPPED:
            pytest.skip(output)
        assert status == 0, output
        return output

    return run
