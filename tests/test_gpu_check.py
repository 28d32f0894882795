"""The plumbing of `make gpu-check`, on the simulated device, with only torch and pytest to import."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest

from tests.cli.running import PATIENCE_SECONDS, ROOT, descendants, needs_proc, survivors
from tools.gpu import report, shards

ABSENT = "pygls lsprotocol jedi rich pathspec xdist pytest_asyncio pytest_lsp hypothesis"
MISHAPS = """
import os, time, pytest
def test_passes(): assert os.environ["TENSORSIGHT_TEST_DEVICE"] == "simulated"
def test_fails(): assert 1 + 1 == 3, "bad sum"
def test_crashes(): os._exit(7)
def test_skips(): pytest.skip("not today")
def test_hangs(): time.sleep(600)
def test_last(): pass
"""
MACHINE = {"gpus": [{"name": "a GPU"}]}


@pytest.fixture
def start(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(f"import sys\nsys.modules |= dict.fromkeys({ABSENT.split()})")
    (tmp_path / "test_mishaps.py").write_text(MISHAPS)

    def start(*arguments):
        return subprocess.Popen(
            [sys.executable, ROOT / "tools/gpu_check.py", "--output", "out/results.json", *arguments],
            cwd=tmp_path,
            env={**os.environ, "PYTHONPATH": str(tmp_path), "CUDA_VISIBLE_DEVICES": ""},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    return start


def finished(process, status):
    output, _ = process.communicate(timeout=4 * PATIENCE_SECONDS)
    assert process.returncode == status, output
    return output


def results(folder):
    document = json.loads((folder / "out/results.json").read_text("utf-8"))
    return document, {test["id"].rpartition("::")[2]: test for test in document["tests"]}


def test_without_a_gpu_it_says_so(start, tmp_path):
    assert "no GPU" in finished(start(), 2)
    assert not (tmp_path / "out").exists()


def test_a_simulated_run_says_that_it_is_one(start, tmp_path):
    tests = [ROOT / "tests/worker/test_gpu.py", ROOT / "tests/parity/test_autocast_tables.py"]
    assert "not a GPU result" in finished(start("--device", "simulated", "--jobs", "2", *tests), 0)
    document, tests = results(tmp_path)
    assert document["device"].startswith("simulated") and not document["real_gpu_proven"]
    assert document["traces_by_device"].keys() == {"simulated"} and document["machine"]["versions"]["torch"]
    recorded = tests["test_backward_code_is_recorded"]
    assert (recorded["outcome"], recorded["traced_on"]) == ("passed", ["simulated"]) and "seconds" in recorded


@needs_proc
def test_a_crash_is_passed_and_a_hang_loses_nothing_before_it(start, tmp_path):
    process = start("--device", "simulated", "--jobs", "1", "test_mishaps.py")
    deadline = time.monotonic() + PATIENCE_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        time.sleep(0.1)
        if (tmp_path / "out/results.json").exists():
            so_far, tests = results(tmp_path)
            if tests.get("test_hangs", {}).get("outcome") == "running":
                break
    started = descendants(process.pid)
    process.send_signal(signal.SIGTERM)
    finished(process, 1)
    assert (so_far["passed"], so_far["problems"]) == (False, ["the run has not finished"])
    document, tests = results(tmp_path)
    outcomes = [test["outcome"] for test in tests.values()]
    assert outcomes == ["passed", "failed", "crashed", "skipped", "stopped", "not run"]
    assert "bad sum" in tests["test_fails"]["text"] and "status 7" in tests["test_crashes"]["text"]
    assert document["problems"] == ["stopped by SIGTERM"]
    assert not survivors(started)


def test_a_file_that_cannot_be_imported_fails_the_run_and_the_others_go_on(start, tmp_path):
    (tmp_path / "test_broken.py").write_text("import rich")
    (tmp_path / "test_fine.py").write_text("def test_fine(): pass")
    finished(start("--device", "simulated", "test_broken.py", "test_fine.py"), 1)
    assert results(tmp_path)[0]["outcomes"] == {"error": 1, "passed": 1}


def test_the_deadline_ends_a_run_that_would_not_end(start, tmp_path):
    # A torch that imports at once leaves the machine's speed out of it.
    (tmp_path / "torch.py").write_text(
        "from types import SimpleNamespace as N\n"
        "__version__, version, cuda = '0', N(cuda=None), N(is_available=lambda: False)"
    )
    finished(start("--device", "simulated", "--deadline", "5", "test_mishaps.py"), 1)
    assert results(tmp_path)[0]["problems"] == ["stopped at the deadline of 5 s"]


def test_the_tests_after_one_that_hangs_still_run(tmp_path):
    run = shards.Run([str(tmp_path / "test_hang.py")], jobs=1, patience=PATIENCE_SECONDS)
    (tmp_path / "test_hang.py").write_text(
        "import time\ndef test_hangs(): time.sleep(600)\ndef test_last(): 0"
    )

    def outcomes():
        return [result["outcome"] for result in run.results.values()]

    def lose_patience():
        run.patience = 0 if outcomes() == ["running", "not run"] else PATIENCE_SECONDS

    run.until(lambda: False, lose_patience)
    assert outcomes() == ["hung", "passed"]


PROVEN = [
    {"id": f"tests/worker/{report.PROOFS[0]}", "outcome": "passed", "traced_on": ["cuda"]},
    {"id": f"tests/parity/{report.PROOFS[1]}row]", "outcome": "passed"},
]


@pytest.mark.parametrize(
    ("at", "change"), [(0, {"outcome": "skipped"}), (1, {"outcome": "skipped"}), (0, {"traced_on": ["cpu"]})]
)
def test_a_run_that_only_asked_for_the_gpu_does_not_pass(at, change):
    assert report.report("cuda", MACHINE, PROVEN, [])["passed"]
    document = report.report("cuda", MACHINE, [PROVEN[at] | change, PROVEN[1 - at]], [])
    assert not document["passed"] and not document["real_gpu_proven"]
    assert "not proven" in document["device"]


@pytest.mark.parametrize("proof", report.PROOFS)
def test_the_proofs_name_tests_that_exist(proof):
    file, name = proof.rstrip("[").split("::")
    assert f"def {name}(" in next((ROOT / "tests").rglob(file)).read_text("utf-8")
