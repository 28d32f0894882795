"""Runs each row of the tables on simulated CUDA and, where there is a GPU, on real CUDA.

A row sets `r`. Its outcome is `raises`, or `ok` with the device and dtype of `r` as far as they are given.
"""

import csv
import importlib.util
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

HERE = Path(__file__).resolve().parent
TABLES = (HERE.parent / "corpus/cuda-rules.tsv", HERE / "features.tsv")
ROWS = [
    row
    for table in TABLES
    for row in csv.DictReader(table.read_text("utf-8").splitlines(), delimiter="\t", quoting=csv.QUOTE_NONE)
]
each_row = pytest.mark.parametrize("row", ROWS, ids=lambda row: row["id"])


def lacks(row, gpus):
    """What this machine lacks to run a row."""
    if "needs 2 GPUs" in row["evidence"] and gpus < 2:
        return "needs two GPUs"
    if (release := re.search(r"needs torch ([\d.]+)", row["evidence"])) and torch.__version__ < release[1]:
        return release[0]
    if '"fork"' in row["code"] and sys.platform != "linux":
        return "needs fork"
    if ("np." in row["code"] or "numpy" in row["code"]) and not importlib.util.find_spec("numpy"):
        return "needs NumPy"
    return None


def run_rows(device, rows):
    """Outcomes by id, from processes of their own. When a row spoils one, the next goes on after it."""
    outcomes = {}
    environment = {**os.environ, "PYTHONPATH": str(HERE.parents[1] / "server"), "CUDA_LAUNCH_BLOCKING": "1"}
    if device == "simulated":
        environment["CUDA_VISIBLE_DEVICES"] = ""  # as in a trace
    while pending := [row for row in rows if row["id"] not in outcomes]:
        process = subprocess.run(
            [sys.executable, str(HERE / "run_rows.py"), device],
            input=json.dumps(pending),
            env=environment,
            capture_output=True,
            text=True,
            timeout=900,
        )
        reported = [json.loads(line) for line in process.stdout.splitlines()]
        assert reported, process.stderr
        for name, outcome, detail in reported:
            outcomes[name] = outcome, detail or process.stderr[-2000:]
    return outcomes


def rows_for(request, gpus):
    """Only those of the selected tests, so that several processes can share the table."""
    tests = (test for test in request.session.items if request.fixturename in test.fixturenames)
    rows = [test.callspec.params["row"] for test in tests if test.path == request.path]
    return [row for row in ROWS if row in rows and not lacks(row, gpus)]


@pytest.fixture(scope="module")
def simulated(request):
    return run_rows("simulated", rows_for(request, 2))


@pytest.fixture(scope="module")
def real(request):
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return run_rows("cuda", rows_for(request, torch.cuda.device_count()))


def assert_as_in_table(row, outcomes, gpus):
    if reason := lacks(row, gpus):
        pytest.skip(reason)
    (outcome, detail), expected = outcomes[row["id"]], row["outcome"].split()
    assert outcome.split()[: len(expected)] == expected, detail


@each_row
def test_simulated_cuda(row, simulated):
    assert_as_in_table(row, simulated, 2)


@each_row
def test_real_cuda(row, real, simulated, record_property):
    if row["id"] in real:
        record_property("outcomes", {"cuda": real[row["id"]][0], "simulated": simulated[row["id"]][0]})
    assert_as_in_table(row, real, torch.cuda.device_count())
    assert simulated[row["id"]][0] == real[row["id"]][0]


def test_rows_have_their_own_names_and_evidence():
    assert len({row["id"] for row in ROWS}) == len(ROWS)
    assert all(row["evidence"] for row in ROWS)


def test_a_row_that_ends_its_process_leaves_the_next_to_run():
    rows = [{"id": "exits", "code": "import os; os._exit(3)"}, {"id": "next", "code": "r = gpu(1)"}]
    assert [outcome for outcome, _ in run_rows("simulated", rows).values()] == [
        "crashes",
        "ok cuda:0 float32",
    ]
