"""`[tool.tensorsight]` and the `# tensorsight:` comments, each by what it does."""

import json
import socket
from types import SimpleNamespace

import pytest

from tests.surface.released import ERROR, FAULTY, MODEL


def configure(folder, settings):
    (folder / "pyproject.toml").write_text(f"[tool.tensorsight]\n{settings}\n")


@pytest.mark.parametrize(
    ("setting", "severities"),
    [
        ("", ["error"]),
        ('select = ["batchnorm-eps"]', []),
        ('select = ["all"]', ["error"]),
        (f'ignore = ["{ERROR}"]', []),
        ('exclude = ["ma*.py"]', []),
        (f'severity = {{ {ERROR} = "warning" }}', ["warning"]),
        (f'severity = {{ {ERROR} = "hint" }}', ["hint"]),
    ],
)
def test_a_setting_of_check(run, tmp_path, setting, severities):
    configure(tmp_path, setting)
    report = json.loads(run("check", "--format", "json", status=int(bool(set(severities) - {"hint"}))))
    assert [finding["severity"] for finding in report["findings"]] == severities


def test_a_flag_overrides_the_file(run, tmp_path):
    configure(tmp_path, f'ignore = ["{ERROR}"]')
    run("check", "--select", ERROR, status=1)


@pytest.mark.parametrize(
    ("comment", "status"),
    [
        ("# tensorsight: ignore", 0),
        ("# tensorsight: ignore -- a reason", 0),
        (f"# noqa  # tensorsight: ignore[batchnorm-eps, {ERROR}] a reason", 0),
        ("# tensorsight: ignore[batchnorm-eps]", 1),
    ],
)
def test_an_ignore_comment(run, tmp_path, comment, status):
    (tmp_path / "main.py").write_text(f"{FAULTY.rstrip()}  {comment}\n")
    run("check", status=status)


@pytest.fixture
def trace(bench):
    """With the settings of the file alone, on the warm worker."""

    def trace(settings, code, name=None):
        configure(bench.folder, settings)
        bench.engine.configure({})
        report = bench.engine.trace(bench.write(code, prelude=""), name)
        assert not [problem for problem in bench.problems if "setting" in problem]
        return SimpleNamespace(status=report.trace.status, reason=report.reason, **vars(report.trace))

    return trace


@pytest.mark.parametrize(
    ("setting", "code", "reason"),
    [
        ('python = "./absent"', "pass", "absent"),
        ("timeout = 0.5", "while True: pass", "0.5 s"),
        ("memory-limit = 900", "held = [b'x' * 2**26 for _ in range(40)]", "900 MB"),
        ('device = "cuda"\ngpu = "99"\ngpu-memory-limit = 64', "pass", "99"),
    ],
)
def test_a_setting_that_stops_a_trace(trace, setting, code, reason):
    assert reason in trace(setting, code).reason


@pytest.mark.parametrize("device", ["cpu", "simulated"])
def test_the_device_setting(trace, device):
    done = trace(
        f'device = "{device}"', f"import torch\nassert torch.cuda.is_available() == {device != 'cpu'}"
    )
    assert (done.status, done.device) == ("complete", device)


@pytest.mark.parametrize(("setting", "status"), [("", "partial"), ("allow-network = true", "complete")])
def test_the_network_setting(trace, setting, status):
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert (
            trace(setting, f"import socket\nsocket.create_connection({server.getsockname()})").status
            == status
        )


def test_the_trace_and_args_comments(trace):
    call = "Net(width=9)(torch.ones(5, 4))"
    pinned = trace("", MODEL.replace("class", f"# tensorsight: trace {call}\nclass"), "Net")
    assert (pinned.status, pinned.call) == ("complete", call)
    script = "# tensorsight: args --name 'a b'\nimport sys\nassert sys.argv[1:] == ['--name', 'a b']"
    assert trace("", script).status == "complete"
