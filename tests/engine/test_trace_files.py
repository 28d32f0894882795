"""A trace that is saved opens in a copy of its project, wherever that lies."""

import json
import shutil

import pytest

from tensorsight.core import trace_file
from tensorsight.core.trace_file import BadTraceFile
from tensorsight.engine.engine import Engine

DATA = """
    class Rows(Dataset):
        def __len__(self): return 4
        def __getitem__(self, index): return [0.5] * (index + 1)

    class Net(nn.Module):
        def __init__(self): super().__init__()
        def forward(self, x): return x
"""
PROGRAMS = {
    "uneven-samples": "Net()(torch.ones(1))\nfor batch in DataLoader(Rows(), batch_size=2): pass",
    "shape-mismatch": "width = len(Rows())\nnn.Linear(width, 2)(Net()(torch.ones(3, 5)))",
    "inplace-on-saved-tensor": "y = Net()(torch.ones((), requires_grad=True).exp())\ny += 1\ny.backward()",
}


@pytest.fixture
def saved(bench, tmp_path_factory):
    def save(rule="shape-mismatch"):
        bench.write(DATA, "parts/data.py")
        report = bench.trace(f"from parts.data import *\n{PROGRAMS[rule]}\n", verify=False)
        file = tmp_path_factory.mktemp("saved") / "trace.json"
        bench.engine.save_trace(report, str(file))
        return report, file

    return save


@pytest.mark.parametrize("rule", PROGRAMS)
def test_the_report_is_the_same_under_another_path(bench, saved, tmp_path_factory, rule):
    report, file = saved(rule)
    assert rule in [finding.rule for finding in report.findings]
    assert str(bench.folder) not in file.read_text()
    copy = shutil.copytree(bench.folder, tmp_path_factory.mktemp("elsewhere") / "copy")
    opened = Engine({"python": bench.python}).open_trace(str(file), str(copy))
    assert repr(opened.findings).replace(str(copy), str(bench.folder)) == repr(report.findings)
    assert opened.reason == report.reason
    assert opened.call_for(str(copy / "parts/data.py"), "Net")


def test_findings_follow_their_lines_in_a_file_that_has_changed(bench, saved):
    report, file = saved()
    path = bench.folder / "main.py"
    path.write_text("# a new first line\n" + path.read_text())
    engine = Engine({"python": bench.python})
    engine.open_trace(str(file), str(bench.folder))
    before, after = (
        [item.span.line for item in findings if item.origin == "trace"]
        for findings in (report.findings, engine.check(str(path)))
    )
    assert before and after == [line + 1 for line in before]


def test_a_key_from_a_later_release_is_passed_over(bench, saved):
    report, file = saved()
    document = json.loads(file.read_text())
    document["root"]["trace"]["new"] = document["Node"][0]["new"] = 1
    file.write_text(json.dumps(document))
    assert trace_file.read(str(file), str(bench.folder)).trace.ending == report.trace.ending


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        (lambda text: text[: len(text) // 2], "is damaged"),
        (lambda text: "[]", "is damaged, or is not a trace"),
        (lambda text: text.replace('"Raised"', '"Unheard"'), "is damaged"),
        (lambda text: text.replace('"tensorsight_trace":1', '"tensorsight_trace":2'), "has format 2"),
        (lambda text: text.replace('"parts/data.py"', '"../data.py"'), "outside the project"),
        (lambda text: text.replace('"parts/data.py"', '"/data.py"'), "outside the project"),
        (lambda text: text.replace('"parts/data.py"', '"C:data.py"'), "outside the project"),
    ],
)
def test_a_bad_file_is_refused(bench, saved, damage, problem):
    _, file = saved()
    file.write_text(damage(file.read_text()))
    with pytest.raises(BadTraceFile, match=problem):
        bench.engine.open_trace(str(file), str(bench.folder))


def test_a_file_that_is_missing_or_too_large_is_refused(tmp_path):
    file = tmp_path / "trace.json"
    with pytest.raises(BadTraceFile, match="cannot read"):
        trace_file.read(str(file), str(tmp_path))
    with file.open("wb") as sparse:
        sparse.truncate(trace_file.MAX_BYTES + 1)
    with pytest.raises(BadTraceFile, match="over the limit of 256 MB"):
        trace_file.read(str(file), str(tmp_path))
