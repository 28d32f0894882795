"""The same input gives the same report, whatever the hashes of strings and the addresses of objects."""

import json

import pytest

from tests.cli.running import ENVIRONMENT, tensorsight

# In each, a finding names one of several equally good ops.
SEVERAL_SAVERS = """\
import torch
class Net(torch.nn.Module):
    def forward(self, x):
        hidden = torch.nn.Linear(4, 4)(x).clone()
        kept = [hidden.sin(), hidden.cos(), hidden.log(), hidden.abs(), hidden.pow(2), hidden.square()]
        hidden += 1
        return sum(kept) + hidden
Net()(torch.ones(2, 4)).sum().backward()
"""
SEVERAL_USERS = (
    "import torch\n"
    + "".join(f"head{number} = torch.nn.Linear(8, 3)\n" for number in range(6))
    + "flat = torch.nn.Conv2d(1, 4, 1)(torch.ones(2, 1, 2, 2)).view(-1, 8)\n"
    + f"logits = {' + '.join(f'head{number}(flat)' for number in range(6))}\n"
    + "torch.nn.functional.cross_entropy(logits, torch.tensor([0, 1]))\n"
)


@pytest.mark.parametrize(("command", "seeds"), [("check", 6), ("trace", 2)])
def test_reports_do_not_depend_on_the_hash_seed(tmp_path, monkeypatch, command, seeds):
    (tmp_path / "savers.py").write_text(SEVERAL_SAVERS)
    (tmp_path / "users.py").write_text(SEVERAL_USERS)
    reports = []
    for seed in range(seeds):
        monkeypatch.setitem(ENVIRONMENT, "PYTHONHASHSEED", str(seed))
        target = "." if command == "check" else "users.py"
        reports.append(json.loads(tensorsight(command, target, "--format=json", cwd=tmp_path).stdout))
    assert reports[0]["findings"]
    assert all(report == reports[0] for report in reports)
