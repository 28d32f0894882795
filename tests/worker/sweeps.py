"""A training script for the tests of the sweep, and a bench on which its loops are cut at once."""

import textwrap
from dataclasses import replace

import pytest

from tensorsight.tracing.client import WorkerClient
from tests.programs import PRELUDE

_PROGRAM = """\
from torch.utils import data
class Photos(Dataset):
    def __len__(self):
        return 400
    def __getitem__(self, at):
        return {sample}
model = nn.Sequential(nn.Flatten(), nn.Linear(6, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
loader = DataLoader({loader})
for x, y in loader:
{step}
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
{after}
"""
_SKIPPED = "the iterations that shortened loops skipped"


def program(sample="torch.ones(3, 2), 0", loader="Photos(), batch_size=4", step=None, after=""):
    step = textwrap.indent(step or "loss = F.cross_entropy(model(x), y)", "    ")
    return _PROGRAM.format(sample=sample, loader=loader, step=step, after=textwrap.dedent(after))


# It never clears its gradients, and has more samples than any sweep could read.
ENDLESS_SWEEP = PRELUDE + (
    program(loader="Photos(), 4, sampler=data.RandomSampler(Photos(), replacement=True)")
    .replace("400", "4 * 10**9")
    .replace("for x, y in loader:", "batches = iter(loader)\nwhile True:\n    x, y = next(batches)")
    .replace("    optimizer.zero_grad()\n", "")
)


def skipped(report):
    """What the report adds to its note on the skipped iterations."""
    (what,) = [item.what for item in report.unchecked if item.what.startswith(_SKIPPED)]
    return what.removeprefix(_SKIPPED)


@pytest.fixture
def hurried(bench, monkeypatch):
    original, bench.requests = WorkerClient.trace, []

    def trace(client, request, *args):
        bench.requests.append(request)
        return original(client, replace(request, loop_budget=0), *args)

    monkeypatch.setattr(WorkerClient, "trace", trace)
    bench.configure(device="cpu")
    return bench
