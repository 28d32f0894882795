"""Files, lines and interpreters are those of a plain run, whatever lies in between."""

import os

import pytest

from tensorsight.tracing.interpreters import find_interpreter

FAULTY = "def run():\n    return torch.ones(2, 3).t().view(6)\n"


def blamed(report):
    return [finding.span.path for finding in report.findings if finding.severity == "error"]


def test_a_linked_folder_is_the_users_by_its_real_path_too(bench, tmp_path_factory):
    (bench.folder / "shared").symlink_to(tmp_path_factory.mktemp("elsewhere"))
    path = bench.write(FAULTY, "shared/parts.py")
    report = bench.trace("""
        import os, sys
        sys.path.insert(0, os.path.realpath("shared"))
        import parts
        parts.run()
    """)
    assert blamed(report) == [path]


def test_a_project_behind_a_link_is_the_users_by_its_real_path_too(bench, tmp_path_factory):
    link = tmp_path_factory.mktemp("elsewhere") / "project"
    link.symlink_to(bench.folder)
    (link / "pyproject.toml").touch()
    bench.write(FAULTY, "lib/parts.py")
    bench.write("import os, sys\nsys.path.insert(0, os.path.abspath('lib'))\nimport parts\nparts.run()")
    assert blamed(bench.engine.trace(str(link / "main.py"))) == [str(link / "lib/parts.py")]


def test_a_link_to_a_folder_above_the_project_adopts_nothing(in_worker):
    in_worker("""
        os.symlink("..", "up")
        code = Run(request).code
        assert code.owns(os.path.abspath("main.py")) and not code.owns(os.path.abspath("../other/tool.py"))
    """)


@pytest.mark.parametrize("device", ["cpu", "simulated"])
def test_torchs_warnings_name_the_users_line_once(bench, device):
    bench.configure(device=device)
    output = []
    code = """
        x = torch.ones(2, 1, device="cuda" if torch.cuda.is_available() else "cpu")
        for _ in range(2):
            a = F.mse_loss(x, x[:, 0])
            b = F.mse_loss(x, x[:, 0])
            c = F.softmax(x)
            d = x[:1].std()
    """
    bench.trace(code, on_output=output.append, verify=False)
    lines = [line for line in "".join(output).splitlines() if "Warning: " in line]
    places = [os.path.basename(line.partition(": ")[0]) for line in lines]
    assert places == [f"main.py:{line}" for line in (8, 9, 10, 11)], lines


def test_a_pyenv_shim_gives_the_projects_python(tmp_path, monkeypatch):
    monkeypatch.delenv("PYENV_VERSION", raising=False)
    shim, own = tmp_path / "pyenv/shims/python", tmp_path / "pyenv/versions/3.12.1/bin/python"
    for path in (shim, own, tmp_path / "project/.python-version"):
        path.parent.mkdir(parents=True)
        path.write_text("3.12\n")
    assert find_interpreter(str(shim), str(tmp_path / "project")) == str(own)
    assert find_interpreter(str(shim), str(tmp_path / "other")) == str(shim)
