"""A finding in a config file, in each report and under `--fix`."""

import argparse
import json

import pytest

from tensorsight.cli import formats
from tensorsight.cli.outcome import Outcome, Sources
from tensorsight.cli.reporting import conclude
from tensorsight.core.findings import Finding, Fix
from tensorsight.core.source import Edit, Span
from tensorsight.engine.engine import Engine
from tests.cli.running import copy_sample


def test_each_format_places_it_in_the_file(bench):
    copy_sample("config_size", bench.folder)
    report = bench.engine.trace(str(bench.folder / "train.py"))
    outcome = Outcome(report.findings, Sources(bench.engine.source, report.sources), (report,))

    def text(name):
        return formats.render(name, outcome)

    assert "--> sizes.json:4:16" in text("text") and '4 +     "head_in": 32' in text("text")
    assert text("concise").startswith("sizes.json:4:16: ")
    assert "file=sizes.json,line=4," in text("github")
    (result,) = json.loads(text("sarif"))["runs"][0]["results"]
    assert result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] == "sizes.json"


@pytest.mark.parametrize(
    ("new", "diff", "saved"),
    [("0.001", False, b"0.001"), ("0.001", True, b"1e-3"), ("[0.001", False, b"1e-3")],
)
def test_a_safe_fix_is_applied_if_the_file_still_parses(tmp_path, capfd, new, diff, saved):
    file, engine = tmp_path / "run.yaml", Engine()
    file.write_bytes(b"\xef\xbb\xbflr: 1e-3  # it's small\r\nsteps:\r\n- 1\r\n")
    span = Span(str(file), 1, 5, 1, 9)
    fix = Fix("rewrite", "write a float", (Edit(span, new),), "safe")

    def analyse():
        is_wrong = "1e-3" in engine.source(span.path).text
        findings = (Finding("torch-error", "error", "a string", span, fixes=(fix,)),) * is_wrong
        return Outcome(findings, Sources(engine.source), fixable=(span.path,))

    conclude(engine, argparse.Namespace(fix=not diff, diff=diff, format="concise"), analyse)
    assert file.read_bytes() == b"\xef\xbb\xbflr: %s  # it's small\r\nsteps:\r\n- 1\r\n" % saved
    assert ("lr: 0.001  # it's small" in capfd.readouterr().out) == diff
