"""The accuracy gate, on a corpus of one case and one correct program."""

import json
from contextlib import closing

import pytest

from tests.cli.running import tensorsight
from tests.corpus import gate, score
from tests.corpus.warm.pool import Pool

TRAINING = """\
import torch
model = torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(3):
    optimizer.zero_grad()
    model(torch.ones(2)).sum().backward()
    optimizer.step()
"""
FAULTY = TRAINING.replace("zero_grad()", "zero_grad")
EVERYTHING = "found at_cause repaired quiet"
RECORD = f"case\ttrace\tcheck\ncases/typo\t{EVERYTHING}\t{EVERYTHING}\nmore/correct/loop\tquiet\tquiet\n"


def program(folder, code):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "main.py").write_text(code)
    return folder


@pytest.fixture
def corpus(tmp_path):
    program(tmp_path / "cases/typo/bug", FAULTY)
    program(tmp_path / "cases/typo/fixed", TRAINING)
    program(tmp_path / "more/correct/loop", TRAINING)
    label = {"area": "silent", "cause": ["main.py:5"], "needs": "cpu"}
    (tmp_path / "cases/typo/case.json").write_text(json.dumps(label))
    (tmp_path / gate.RECORD).write_text(RECORD)
    return tmp_path


def test_a_lost_case_fails_by_name_and_the_others_do_not(corpus, capsys):
    program(corpus / "more/correct/loop", FAULTY)
    assert gate.main([str(corpus), "--jobs", "1"]) == 1
    *_, on_trace, on_check, total = capsys.readouterr().out.splitlines()
    assert on_trace.startswith("more/correct/loop: `trace` has lost quiet (uncalled-method@main.py:5")
    assert on_check.startswith("more/correct/loop: `check` has lost quiet")
    assert total == "cases: 2, failures: 2"


@pytest.fixture
def measured(monkeypatch):
    """Outcomes that agree with the record, for a test to change."""
    outcomes = {
        case: {command: score.Outcome(case, "", *values) for command in gate.COMMANDS}
        for case, values in {"cases/typo": [True] * 4, "more/correct/loop": [None, None, None, True]}.items()
    }
    monkeypatch.setattr(gate, "measure", lambda *_: outcomes)
    return outcomes


@pytest.mark.parametrize("flags", [[], ["--record"]])
@pytest.mark.parametrize("measure", score.MEASURES)
def test_each_measure_is_held_and_recording_gives_none_up(corpus, measured, capsys, measure, flags):
    assert gate.main([str(corpus), *flags]) == 0
    setattr(measured["cases/typo"]["check"], measure, False)
    assert gate.main([str(corpus), *flags]) == 1
    assert f"cases/typo: `check` has lost {measure} " in capsys.readouterr().out
    assert (corpus / gate.RECORD).read_text() == RECORD


def test_a_gain_is_reported_and_can_be_recorded(corpus, measured, capsys):
    (corpus / gate.RECORD).write_text(RECORD.replace("quiet\tquiet", "-\tquiet"))
    assert gate.main([str(corpus)]) == 0
    assert "loop: `trace` has gained quiet; keep it with `make record-accuracy`" in capsys.readouterr().out
    assert gate.main([str(corpus), "--record"]) == 0
    assert (corpus / gate.RECORD).read_text() == RECORD


def test_a_renamed_case_fails_under_both_names(corpus, measured, capsys):
    measured["cases/slip"] = measured.pop("cases/typo")
    assert gate.main([str(corpus)]) == 1
    output = capsys.readouterr().out
    assert "cases/typo: is in holds.tsv, but not in the corpus" in output
    assert "cases/slip: is not in holds.tsv" in output


@pytest.mark.parametrize("line", ["cases/typo\t-\t-", "cases/other\tfuond\t-", "cases/other\tfound"])
def test_a_damaged_record_is_refused(corpus, measured, line):
    (corpus / gate.RECORD).write_text(f"{RECORD}{line}\n")
    with pytest.raises(SystemExit, match="repeated or malformed"):
        gate.main([str(corpus)])


def test_the_warm_tool_reports_what_the_command_does(corpus):
    arguments = [*gate.COMMANDS["trace"], "--format", "json"]
    with closing(Pool("tests.corpus.warm.tool", *arguments)) as pool:
        pool.output(corpus / "cases/typo/fixed")
        warm = json.loads(pool.output(corpus / "cases/typo/bug"))
    assert warm["findings"]
    assert warm == json.loads(tensorsight(*arguments, cwd=corpus / "cases/typo/bug").stdout)


def test_plain_runs_are_counted_apart_and_a_failure_gives_nothing(tmp_path):
    with closing(Pool("tests.corpus.warm.plain")) as pool:
        with pytest.raises(score.ToolError, match="ended with status"):
            pool.output(tmp_path / "absent")
        assert pool.output(program(tmp_path, TRAINING + "print(1, 2)\nraise ValueError")) == ""
        assert pool.output(program(tmp_path, TRAINING)).split() == ["3", "3"]
