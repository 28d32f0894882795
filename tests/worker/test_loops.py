"""Long loops are shortened, and nothing false comes of it."""

import textwrap
from dataclasses import replace

import pytest

from tensorsight.core.trace import LoopRun
from tensorsight.tracing.client import WorkerClient

SETUP = """\
import itertools
model = nn.Linear(4, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
class Rows(Dataset):
    loaded = 0
    def __len__(self): return 400_003
    def __getitem__(self, index):
        Rows.loaded += 1
        return torch.ones(4)
loader = DataLoader(Rows(), batch_size=8)
def step(x):
    optimizer.zero_grad()
    model(x).sum().backward()
    optimizer.step()
"""


@pytest.fixture
def hurried(bench, monkeypatch):
    """A bench on which the first run's budget is gone at once. Later runs are as the engine asks."""
    original, requests = WorkerClient.trace, []

    def trace(client, request, *args):
        requests.append(request)
        hurry = request.loop_budget < request.timeout
        return original(client, replace(request, loop_budget=0) if hurry else request, *args)

    monkeypatch.setattr(WorkerClient, "trace", trace)
    bench.requests = requests
    return bench


def program(code):
    return SETUP + textwrap.dedent(code).lstrip("\n")


def shortened(report):
    return [item for item in report.trace.assumptions if "is shortened" in item]


def test_a_long_run_reaches_its_last_batch_and_its_end(bench):
    code = """
        for epoch in range(1000):
            for at, x in enumerate(loader):
                step(x)
        assert (epoch, at, len(x)) == (999, 50_000, 3) and Rows.loaded < 400_000
        """
    report = bench.trace(program(code))
    assert (report.trace.status, report.findings) == ("complete", ())
    assert len(shortened(report)) == 2
    assert "gap" in [event.kind for event in report.trace.evidence.events]


def test_a_small_program_runs_whole(bench):
    report = bench.trace(
        program("seen = []\nfor at in range(20): seen.append(step(torch.ones(4)))\nseen[19]")
    )
    assert (report.trace.status, report.trace.loops) == ("complete", [LoopRun(20, False)])


LOOPS = {
    "range": "for at in range(5, 10**12, 5): step(torch.ones(4))\nassert at == 10**12 - 5",
    "zip": "for at, x in zip(itertools.count(), loader): step(x)\nassert (at, Rows.loaded) == (50_000, 19)",
    "generator": "for x in (x for x in itertools.repeat(torch.ones(4))): step(x)",
    "wrapped loader": "def fed():\n  for x in loader: yield x\nfor x in fed(): step(x)\nassert len(x) == 3",
    "while": "while True: step(torch.ones(4))",
    "next": "batches = iter(loader)\nfor _ in range(50_000): step(next(batches))",
    "evaluation": "with torch.no_grad():\n  for _ in range(10**7): model(torch.ones(4))",
}


@pytest.mark.parametrize("kind", LOOPS)
def test_kinds_of_loop(hurried, kind):
    report = hurried.trace(program(LOOPS[kind]))
    assert (report.reason, report.findings) == (None, ())
    assert shortened(report)


def test_a_progress_bar_is_seen_through(hurried):
    hurried.write("def bar(iterable):\n  yield from iterable", "tqdm/std.py", prelude="")
    hurried.write("from .std import bar", "tqdm/__init__.py", prelude="")
    code = """
        from tqdm import bar
        for at, x in enumerate(bar(loader)): step(x)
        assert (at, Rows.loaded) == (50_000, 19)
        """
    assert hurried.trace(program(code)).reason is None


def test_loops_that_are_the_model_stay_whole(hurried):
    code = """
        x = torch.ones(2)
        with torch.no_grad():
            for layer in [nn.Linear(n, n + 1) for n in range(2, 12)]:
                x = layer(x)
        outputs = []
        for _ in range(9):
            outputs.append(model(torch.ones(4)))
        torch.stack(outputs).view(9, 2).sum().backward()
        """
    report = hurried.trace(program(code))
    assert (report.reason, shortened(report)) == (None, [])


COUNTED = "def run(seen):\n  for x in DataLoader(torch.ones(30, 4)): seen.append(step(x))\nseen = []\n"
CALLERS = {
    "plain call": ("run(seen)", False),
    "module": ("class Inner(nn.Module):\n  def forward(self): run(seen)\nInner()()", True),
    "thread": ("import threading\nt = threading.Thread(target=run, args=[seen]); t.start(); t.join()", True),
    "comprehension": ("seen = [step(x) for x in DataLoader(torch.ones(30, 4))]", True),
}


@pytest.mark.parametrize("caller", CALLERS)
def test_where_a_training_loop_stays_whole(hurried, caller):
    code, is_whole = CALLERS[caller]
    report = hurried.trace(program(f"{COUNTED}{code}\nassert (len(seen) == 30) is {is_whole}"))
    assert (report.reason, not shortened(report)) == (None, is_whole)


def test_a_loop_inside_a_library_is_shortened(hurried):
    hurried.write("def fit(step, loader):\n  for x in loader: step(x)\n  return x", "site-packages/fitter.py")
    code = """
        import sys; sys.path.append("site-packages")
        from fitter import fit
        assert len(fit(step, loader)) == 3 and Rows.loaded == 19
        """
    report = hurried.trace(program(code))
    assert report.reason is None
    assert shortened(report)


def test_a_fault_in_the_last_batch_is_found_and_the_cuts_are_repeated(hurried):
    report = hurried.trace(program("for x in loader:\n  step(x.view(8, 4))"))
    assert [finding.severity for finding in report.findings] == ["error"]
    assert len(hurried.requests) > 1
    assert all(request.loops == (LoopRun(2, True),) for request in hurried.requests[1:])


def test_a_tensor_that_is_only_sized_by_the_last_batch_is_judged(hurried):
    code = "for x in loader:\n  step(torch.from_numpy(np.ones((len(x), 4), 'f')) + torch.ones(8, 4))"
    assert [finding.severity for finding in hurried.trace(program(code)).findings] == ["error"]


def test_a_fault_after_the_loop_is_found(hurried):
    report = hurried.trace(program("for x in loader: step(x)\nmodel(torch.ones(3, 4).double())"))
    assert [finding.rule for finding in report.findings] == ["dtype-mismatch"]


COLLECTING = """
    kept = []
    for _ in range({iterations}):
        step(torch.ones(4))
        kept.append(torch.ones(1))
    torch.cat(kept) + torch.ones({expected})
    """


def test_a_failure_that_the_cut_explains_is_only_a_reason(hurried):
    report = hurried.trace(program(COLLECTING.format(iterations=10**7, expected=10**7)))
    assert report.findings == ()
    assert "may come from a shortened loop" in report.reason


@pytest.mark.parametrize(("expected", "status", "findings"), [(30, "complete", 0), (31, "partial", 1)])
def test_a_whole_run_settles_the_doubt(hurried, expected, status, findings):
    report = hurried.trace(program(COLLECTING.format(iterations=30, expected=expected)))
    assert (report.trace.status, len(report.findings), shortened(report)) == (status, findings, [])


def test_a_failure_after_a_skipped_milestone_is_no_finding(bench):
    bench.configure(device="simulated")
    report = bench.trace("""
        model, teacher = nn.Linear(4, 1).cuda(), nn.Linear(4, 1)
        for step in range(10**7):
            batch = torch.ones(2, 4).cuda()
            model(batch).sum().backward()
            if step == 10**6:
                teacher.cuda()
            if step >= 10**6:
                teacher(batch)
    """)
    assert not report.count and "may come from a shortened loop" in report.reason
