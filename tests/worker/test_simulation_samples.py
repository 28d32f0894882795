"""A seeded slice of `make bench-cuda-ops`."""

import json
import subprocess
import sys

import pytest

from tests.cli.running import ROOT

pytest.importorskip("expecttest")

# In a process of its own: importing torch's test tables freezes its global flags.
SLICE = """
import json, random, torch
from tests.parity.simulating import simulate
from tests.benchmarks.simulation_ops import check_module, check_op, compare, databases, dtype_verdicts

torch.set_num_threads(1)
ops, modules = databases()
chosen = random.Random(0).sample
differing = [op for op in ops if op.supported_dtypes("cpu") != op.supported_dtypes("cuda")]
with simulate():
    x = torch.ones(2, device="cuda")
print(json.dumps({
    "ops": {op.full_name: check_op(op, 4) for op in chosen(ops, 100)},
    "modules": {info.name: check_module(info, 2) for info in chosen(modules, 20)},
    "dtypes": [[op.name, found[1]] for op in chosen(differing, 25) for found in dtype_verdicts(op, 2)],
    "wrong": [compare(wrong, (x,), {}) for wrong in (lambda x: x.cpu(), lambda x: x + x.is_cuda)],
}))
"""


@pytest.fixture(scope="module")
def verdicts():
    process = subprocess.run(
        [sys.executable, "-c", SLICE], cwd=ROOT, capture_output=True, text=True, timeout=600
    )
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout.splitlines()[-1])


@pytest.mark.parametrize("kind", ["ops", "modules"])
def test_samples_give_the_cpus_values_on_cuda(verdicts, kind):
    compared = {name: verdict for name, verdict in verdicts[kind].items() if verdict != "not comparable"}
    assert len(compared) > 0.9 * len(verdicts[kind])
    assert {name: verdict for name, verdict in compared.items() if verdict != "passed"} == {}


def test_no_dtype_that_cuda_has_is_refused(verdicts):
    assert {"lacks: agrees", "adds: agrees"} <= {verdict for _, verdict in verdicts["dtypes"]}
    assert not [name for name, verdict in verdicts["dtypes"] if verdict == "false error"]


def test_a_wrong_device_or_value_does_not_pass(verdicts):
    device, value = verdicts["wrong"]
    assert "is on ['cpu']" in device and "not close" in value
