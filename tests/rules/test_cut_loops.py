"""A cut loop hides no fault from a rule, and gives none a false one."""

import re
import textwrap
from dataclasses import replace

import pytest

from tensorsight.tracing.client import WorkerClient
from tests.rules.catalogue import each_program


@pytest.fixture
def hurry(monkeypatch):
    """From its call on, every loop that can be cut is."""
    original = WorkerClient.trace

    def trace(client, request, *args):
        is_first = request.loop_budget < request.timeout
        return original(client, replace(request, loop_budget=0) if is_first else request, *args)

    return lambda: monkeypatch.setattr(WorkerClient, "trace", trace)


def lengthened(code):
    return re.sub(r"(?m)^( *for .* in (?:range|torch\.randn)\(\d+)", r"\g<1>0", code)


def places(report):
    return [(item.rule, item.span.line, item.origin) for item in report.findings]


def was_cut(report):
    return any(loop.cut for loop in report.trace.loops)


@each_program(lambda program: "trace" in program.origins and re.search(r"(?m)^ *for ", program.code))
def test_a_cut_changes_no_finding(bench, hurry, program):
    bench.configure(device="simulated")
    whole = bench.trace(program.code, verify=False)
    hurry()
    cut = bench.trace(lengthened(program.code), verify=False)
    assert places(cut) == places(whole)
    kinds = [event.kind for event in whole.trace.evidence.events]
    if whole.trace.status == "complete" and max(kinds.count("backward"), kinds.count("step")) > 2:
        assert was_cut(cut)


SETUP = """\
from torch.optim.lr_scheduler import *
model = nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.1), nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
loader = DataLoader(torch.randn(2000, 4), batch_size=2)
def learn(x):
    optimizer.zero_grad()
    model(x).mean().backward()
    optimizer.step()
"""


def scheduled(scheduler, stepping="scheduler.step()"):
    loops = "for epoch in range(50):\n    for at, x in enumerate(loader):\n        learn(x)\n"
    return f"{SETUP}scheduler = {scheduler}\n{loops}{textwrap.indent(stepping, ' ' * 8)}\n"


@pytest.mark.parametrize(
    "scheduler",
    [
        "StepLR(optimizer, 30, gamma=0.1)",
        "ExponentialLR(optimizer, 0.95)",
        "LambdaLR(optimizer, lambda count: 0.9**count)",
        "MultiStepLR(optimizer, [10, 20, 30], gamma=0.01)",
    ],
)
def test_a_rate_that_vanishes_in_skipped_steps(bench, hurry, scheduler):
    hurry()
    report = bench.trace(scheduled(scheduler, "scheduler.step()  # <- learning-rate-vanishes"))
    (finding,) = bench.expect(report.findings)
    assert was_cut(report) and finding.fixes[0].verified


def test_a_rate_that_vanishes_in_a_run_with_more_events_than_are_kept(bench, monkeypatch):
    original = WorkerClient.trace
    monkeypatch.setattr(
        WorkerClient,
        "trace",
        lambda client, request, *args: original(client, replace(request, loop_budget=60), *args),
    )
    code = scheduled("StepLR(optimizer, 30)", "scheduler.step()  # <- learning-rate-vanishes")
    report = bench.trace(code.replace("range(50)", "range(1)"), verify=False)
    assert bench.expect(report.findings) and not was_cut(report)


STAGES = """
head = nn.Linear(1, 1)
for step in range(1000):
    optimizer.zero_grad()
    head(model(torch.ones(2, 4))).mean().backward()
    optimizer.step()
    if step == 500:
        optimizer.add_param_group({"params": head.parameters()})
"""
CORRECT = {
    "warm-up from zero": scheduled("LambdaLR(optimizer, lambda step: min(step / 40_000, 1))"),
    "warm-up and decay": scheduled("LambdaLR(optimizer, lambda n: min(n / 500, (50_000 - n) / 49_500))"),
    "cosine over all steps": scheduled("CosineAnnealingLR(optimizer, 50_000)"),
    "one cycle": scheduled("OneCycleLR(optimizer, 0.1, total_steps=50_000)"),
    "slow decay": scheduled("ExponentialLR(optimizer, 0.9999)"),
    "told the epoch": scheduled("ExponentialLR(optimizer, 0.9)", "scheduler.step(epoch)"),
    "stepped now and then": scheduled("ExponentialLR(optimizer, 0.9)", "if at % 1000 == 0: scheduler.step()"),
    "stepped at first": scheduled(
        "ExponentialLR(optimizer, 0.9)", "if scheduler.last_epoch < 20: scheduler.step()"
    ),
    "ended by a count": scheduled(
        "ExponentialLR(optimizer, 0.99)", "scheduler.step()\nif scheduler.last_epoch == 300: break"
    ),
    "built for each epoch": scheduled("None").replace(
        "    for at",
        "    optimizer.param_groups[0]['lr'] = 0.1\n    scheduler = StepLR(optimizer, 400)\n    for at",
    ),
    "trained in stages": SETUP + STAGES,
    "stepped rarely by a helper": SETUP
    + """
def update(solver):
    solver.step()
    solver.zero_grad()
for step in range(1, 1000):
    model(torch.ones(2, 4)).mean().backward()
    if step % 100 == 0:
        update(optimizer)
""",
    "in eval mode for a while": SETUP
    + """
for step in range(1000):
    learn(torch.ones(2, 4))
    if step == 0:
        model.eval()
    if step == 2:
        model.train()
""",
}


@pytest.mark.parametrize("case", CORRECT)
def test_what_a_cut_skips_is_not_taken_for_missing(bench, hurry, case):
    hurry()
    report = bench.trace(CORRECT[case])
    assert (report.trace.status, was_cut(report)) == ("complete", True)
    assert [item.rule for item in report.findings if item.origin == "trace"] == []
