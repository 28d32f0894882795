"""The path that Windows and macOS take: each trace runs in a spare process that was started ahead."""

import os
import signal
import threading

import pytest

from tensorsight.core.endings import TimeLimit
from tensorsight.engine.engine import Engine
from tests.cli.running import descendants, needs_proc, survivors
from tests.conftest import WORKER_PYTHON
from tests.programs import Bench
from tests.reliability.support import wait_for

ENDLESS = """
import os
kept = torch.ones(2)
os.write(1, f"ids {os.getppid()} {os.getpid()}".encode())
while True: pass
"""


@pytest.fixture
def bench(temporary, tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORSIGHT_NO_FORK", "1")
    monkeypatch.chdir(tmp_path)
    problems, others = [], descendants(os.getpid())
    engine = Engine({"python": WORKER_PYTHON}, problems.append)
    yield Bench(engine, tmp_path, WORKER_PYTHON, problems)
    started = descendants(os.getpid()) - others
    engine.shutdown()
    assert not survivors(started)
    assert not list(temporary.iterdir())
    assert not problems


def test_a_class_is_traced_and_its_fix_verified(bench):
    (finding,) = bench.traced(
        """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.layer = nn.Linear(4, 4)

            def forward(self, x):
                state = torch.relu(self.layer(x))
                state += 1  # <- inplace-on-saved-tensor
                return state
        """,
        "Net",
    )
    assert finding.fixes[0].verified


@needs_proc
def test_cancelling_a_lost_spare_and_the_time_limit(bench):
    cancel, ids = threading.Event(), []

    def on_output(text):
        if "ids " in text:
            ids.extend(map(int, text.partition("ids ")[2].split()))
            cancel.set()

    assert "cancelled" in bench.trace(ENDLESS, on_output=on_output, cancel=cancel).reason
    parent, child = ids
    assert not survivors({child})

    wait_for(lambda: descendants(parent))
    (spare,) = descendants(parent)
    os.kill(spare, signal.SIGKILL)
    wait_for(lambda: not os.path.exists(f"/proc/{spare}"))

    # The next spare needs longer than this to import torch, which is not the program's time.
    bench.configure(timeout=1)
    trace = bench.trace(ENDLESS).trace
    assert trace.ending == TimeLimit(1)
    assert (2,) in [value.facts.shape for value in trace.evidence.values]
