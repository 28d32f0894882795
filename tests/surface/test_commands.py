"""The commands, their flags, the exit statuses and the rule names."""

import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.running import COMMAND, ENDLESS, ENVIRONMENT, PATIENCE_SECONDS
from tests.surface.released import ERROR, FAULTY, FIXED, assert_has

RULES = Path(__file__).with_name("rules.txt").read_text("utf-8").split()
OPTIONAL = "import torchvision.models as models\n"


def test_the_installed_command_gives_its_version():
    command = [Path(sys.executable).with_name("tensorsight"), "--version"]
    assert re.fullmatch(r"tensorsight \d+\.\d+\S*\n", subprocess.check_output(command, text=True))


def test_every_released_rule_is_listed_and_can_be_named(run):
    listed = {line.split()[0] for line in run("rules", status=0).splitlines() if line.strip()}
    assert set(RULES) - listed == set()
    assert ERROR in run("rules", ERROR, status=0)
    run("check", "--ignore", ",".join(RULES), status=0)


def test_check_takes_paths_and_chooses_rules(run, tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/hint.py").write_text(OPTIONAL)
    assert "redundant-import-alias" not in run("check", "src", "main.py", status=1)
    assert "redundant-import-alias" in run("check", "src", "--select", "all", status=0)
    run("check", "--select", f"batchnorm-eps,{ERROR}", "--python", sys.executable, status=1)
    run("check", "--select", "batchnorm-eps", status=0)


@pytest.mark.parametrize("command", [["check"], ["trace", "main.py"]], ids=["check", "trace"])
def test_diff_writes_nothing_and_fix_writes(run, tmp_path, command):
    assert "\n-weight.numpy()\n+weight.detach().numpy()\n" in run(*command, "--diff", status=1)
    assert (tmp_path / "main.py").read_text() == FAULTY
    run(*command, "--fix", status=0)
    assert (tmp_path / "main.py").read_text() == FIXED


def test_a_trace_takes_arguments_and_shows_facts(run, tmp_path):
    (tmp_path / "main.py").write_text("import sys, torch\nrows = torch.ones(int(sys.argv[2]), 3)\n")
    flags = ["--show", "--device", "cpu", "--python", sys.executable]
    assert re.search(r"rows = .*\[7, 3\]", run("trace", "main.py", *flags, "--", "--rows", "7", status=0))


@pytest.mark.parametrize("flags", [["--ignore", ERROR], ["--select", "batchnorm-eps", "--device", "auto"]])
def test_a_partial_trace_with_no_finding_exits_3(run, flags):
    run("trace", "main.py", *flags, status=3)


def test_the_timeout_flag(run, tmp_path):
    (tmp_path / "main.py").write_text(ENDLESS)
    report = json.loads(run("trace", "main.py", "--timeout", "0.5", "--format", "json", status=3))
    assert "0.5 s" in report["traces"][0]["reason"]


@pytest.mark.parametrize("flags", [["--device", "cuda"], ["--python", "./absent"]])
def test_a_trace_that_cannot_start_exits_2(run, flags):
    report = json.loads(run("trace", "main.py", *flags, "--format", "json", status=2))
    assert_has(report, {"traces": [{"status": "failed", "reason": str}]})


@pytest.mark.parametrize("line", ["", "check absent.py", "check --select absent", "rules absent", "trace"])
def test_bad_usage_exits_2(run, line):
    run(*line.split(), status=2)


def test_doctor(run):
    assert "torch" in run("doctor", status=0)
    assert "absent" in run("doctor", "--python", "./absent", status=1)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", 143)])
def test_a_signal_has_its_exit_status(tmp_path, name, status):
    (tmp_path / "main.py").write_text(ENDLESS)
    with subprocess.Popen(
        [*COMMAND, "trace", "main.py"],
        cwd=tmp_path,
        env=ENVIRONMENT,
        stderr=subprocess.PIPE,
        # A shell's background job inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert any(b"running" in line for line in process.stderr)
        process.send_signal(getattr(signal, name))
        assert process.wait(PATIENCE_SECONDS) == status
