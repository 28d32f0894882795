"""A trace is published before its run is followed up, and stands whatever becomes of that work."""

import signal
import subprocess
import sys
import threading

import pytest

from tests.cli.running import COMMAND, ENVIRONMENT, PATIENCE_SECONDS
from tests.worker.sweeps import ENDLESS_SWEEP, hurried, program, skipped

__all__ = ["hurried"]

HANG = "time.sleep(600)"


def meeting(accident):
    """The run has a finding of its own, and the sweep meets the accident after an odd sample."""
    sample = f"at == 300 and {accident} or torch.ones(1 if at == 203 else 3, 2), 0"
    return "import ctypes, os, time\n" + program(sample).replace("    optimizer.zero_grad()\n", "")


def rules(report):
    return sorted(item.rule for item in report.findings if item.severity != "hint")


@pytest.mark.parametrize("accident", [HANG, "ctypes.string_at(0)", "os._exit(3)"])
def test_the_trace_and_what_was_swept_outlive_an_accident(hurried, accident):
    hurried.configure(sweep_time=1 if accident == HANG else 60)
    report = hurried.trace(meeting(accident), verify=False)
    assert (report.trace.status, rules(report)) == ("complete", ["bad-sample", "missing-zero-grad"])
    assert skipped(report).endswith("of the 400 samples (about 200 were swept without the model)")


def test_findings_come_first_and_a_cancel_leaves_them(hurried):
    hurried.configure(sweep_time=600)
    cancel, told = threading.Event(), []

    def on_progress(message):
        told.append(message)
        if "204 of 400" in message:
            cancel.set()

    report = hurried.trace(
        meeting(HANG),
        on_early=lambda early: told.append(rules(early)),
        on_progress=on_progress,
        cancel=cancel,
    )
    assert told[0] == ["missing-zero-grad"] and told[-1] == "sweeping the data: 204 of 400 samples"
    assert (report.trace.status, rules(report)) == ("complete", ["missing-zero-grad"])
    assert report.unchecked[-1].what == "sample 203 of `Photos`, which has another shape"
    assert "missing-zero-grad" in [item.rule for item in hurried.engine.check(report.path)]
    assert hurried.trace("torch.ones(1)").trace.status == "complete"


def test_a_run_with_no_cut_is_not_followed_up_by_a_sweep(bench):
    told = []
    report = bench.trace("list(DataLoader(range(8), batch_size=2))", on_progress=told.append)
    assert (report.trace.status, report.trace.sweep, told) == ("complete", None, [])


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_during_a_sweep_prints_the_report(tmp_path):
    (tmp_path / "main.py").write_text(ENDLESS_SWEEP)
    with subprocess.Popen(
        [*COMMAND, "trace", "--sweep-time=600", "--format=concise", "--", sys.executable, "main.py"],
        cwd=tmp_path,
        env=ENVIRONMENT,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A shell's background job inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        line = next(line for line in process.stderr if line.startswith("sweeping the data"))
        assert line.endswith("of 4,000,000,000 samples (1 finding so far; Ctrl-C reports now) ...\n")
        process.send_signal(signal.SIGINT)
        report, _ = process.communicate(timeout=PATIENCE_SECONDS)
    assert process.returncode == 130 and "missing-zero-grad" in report
