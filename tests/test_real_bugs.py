"""The scorer of real bugs, on made-up checkouts and a tool that prints a prepared report."""

import json
import sys

import pytest

from tests.benchmarks import real_bugs

TOOL = f"{sys.executable} -c 'print(open(\"report.json\").read())'"
ROW = (
    "made-up\tdev\towner/name\t0\tsrc/a.py:2,conf.yaml:1\tshape\tRuntimeError\tsrc/a.py:3\tsrc/a.py\trun\t\n"
)


def finding(line, path="src/a.py", severity="error", verified=False):
    fixes = [{"verified": verified}]
    return {
        "rule": "rule",
        "severity": severity,
        "path": path,
        "line": line,
        "message": str(line),
        "fixes": fixes,
    }


@pytest.fixture
def score(tmp_path, monkeypatch, capsys):
    def run(on_bug, on_fixed, row=ROW):
        for side, findings, code in (
            ("bug", on_bug, "a\nb\nc\nd\n"),
            ("fixed", on_fixed, "new\na\nB\nc\nd\n"),
        ):
            folder = tmp_path / "made-up" / side
            (folder / "src").mkdir(parents=True)
            (folder / "src/a.py").write_text(code)
            (folder / "report.json").write_text(
                "" if findings is None else json.dumps({"findings": findings})
            )
        facts = tmp_path / "facts.tsv"
        facts.write_text("\t".join(real_bugs.COLUMNS) + "\n" + row)
        monkeypatch.setattr(sys, "argv", ["real_bugs", str(tmp_path), "--facts", str(facts), "--tool", TOOL])
        real_bugs.main()
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize(
    ("on_bug", "on_fixed", "expected"),
    [
        (
            [finding(2, verified=True), finding(3)],
            [],
            "found yes  at_cause yes  verified yes  crash_is_cause no",
        ),
        ([finding(1, "conf.yaml")], [], "found yes  at_cause yes  verified no"),
        ([finding(2), finding(3), finding(4)], [], "found yes  at_cause no"),
        ([finding(2, "other/a.py")], [], "found yes  at_cause no"),
        ([finding(2, severity="hint")], [], "found no  at_cause no"),
        ([finding(2), finding(3), finding(4)], [finding(4), finding(5)], "new: rule@src/a.py:2\n"),
        ([finding(1)], [finding(2)], "errors on fixed commits: 1, in 1 of 1"),
        ([finding(2)], None, "found no  at_cause no"),
    ],
)
def test_measures(score, on_bug, on_fixed, expected):
    assert expected in score(on_bug, on_fixed)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("made-up\tdev\n", "line 2 does not have 11 cells"),
        (ROW.replace("made-up", "gone"), "bug and fixed for gone"),
    ],
)
def test_bad_facts(score, capsys, row, message):
    with pytest.raises(SystemExit):
        score([], [], row)
    assert message in capsys.readouterr().err
