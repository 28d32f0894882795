"""Scores `trace` on real bugs: fix commits of public repositories, whose parent is the bug.

The facts name each case and its cause. The checkouts are not part of the project: each FOLDER holds
ID/bug and ID/fixed, ready to run. This runs their code, so read it first. The exit status is 2 if a
chosen case has no checkouts, and otherwise 0.
"""

import argparse
import csv
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from tests.corpus.score import ToolError, errors_and_warnings, tally

FACTS = Path(__file__).with_suffix(".tsv")
COLUMNS = (
    "id",
    "set",
    "repository",
    "commit",
    "cause",
    "kind",
    "error",
    "crash",
    "command",
    "confirmed",
    "setup",
)
SIDES = ("bug", "fixed")
MEASURES = ("found", "at_cause", "verified", "crash_is_cause")


@dataclass
class Outcome:
    name: str
    kind: str
    crash_is_cause: bool
    found: bool = False
    at_cause: bool = False
    verified: bool = False
    new: list = field(default_factory=list)
    errors_on_fixed: list = field(default_factory=list)
    notes: list = field(default_factory=list)


def read_facts(path):
    """One dict for each case. Cells are not quoted, and `cause` is places with commas between them."""
    with path.open(encoding="utf-8", newline="") as file:
        reader = csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
        if missing := [column for column in COLUMNS if column not in (reader.fieldnames or ())]:
            raise ValueError(f"no column {', '.join(missing)}")
        cases = []
        for row in reader:
            if None in row or None in row.values():
                raise ValueError(f"line {reader.line_num} does not have {len(reader.fieldnames)} cells")
            cases.append({**row, "cause": row["cause"].split(","), "command": shlex.split(row["command"])})
    return cases


def place(finding):
    return f"{finding['path']}:{finding['line']}"


def describe(findings):
    return ", ".join(f"{finding['rule']}@{place(finding)}" for finding in findings) or "nothing"


def source_line(checkout, finding):
    try:
        return (checkout / finding["path"]).read_bytes().splitlines()[finding["line"] - 1].strip()
    except (OSError, IndexError):
        return finding["line"]


def trace(command, checkout, timeout, report):
    """The errors and warnings, each with its line's text, and why the trace did not complete."""
    with tempfile.TemporaryDirectory() as scratch:
        # A copy, under a name that does not say which side it is.
        copy = shutil.copytree(checkout, Path(scratch, "project"), symlinks=True)
        try:
            done = subprocess.run(
                command, cwd=copy, capture_output=True, text=True, timeout=timeout, check=False
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            return [], [f"no report: {error}"]
    if report:
        report.write_text(done.stdout, encoding="utf-8")
    try:
        findings = errors_and_warnings(done.stdout, traced=False)
    except ToolError:
        return [], [f"no report: status {done.returncode}, {done.stderr.strip()[-300:]!r}"]
    traces = json.loads(done.stdout).get("traces", [])
    notes = [f"{each['status']}: {each['reason']}" for each in traces if each["status"] != "complete"]
    return [{**finding, "source": source_line(checkout, finding)} for finding in findings], notes


def unmatched(findings, others, detail):
    """Those of `findings` that are left when each of `others` cancels one of its rule, file and detail."""
    spare = Counter((other["rule"], other["path"], other[detail]) for other in others)
    left = []
    for finding in findings:
        key = finding["rule"], finding["path"], finding[detail]
        spare[key] -= 1
        if spare[key] < 0:
            left.append(finding)
    return left


def new_findings(on_bug, on_fixed):
    """A fix moves lines, so findings are paired by their line's text, and those left by their message."""
    return unmatched(unmatched(on_bug, on_fixed, "source"), unmatched(on_fixed, on_bug, "source"), "message")


def score(case, folder, options):
    outcome = Outcome(case["id"], case["kind"], crash_is_cause=case["crash"] in case["cause"])
    command = [*options.tool, "trace", "--format", "json", "--python", options.python, *case["command"]]
    findings = {}
    for side in SIDES:
        report = options.keep and options.keep / f"{case['id']}.{side}.json"
        findings[side], notes = trace(command, folder / side, options.timeout, report)
        outcome.notes += [f"{side}: {note}" for note in notes]
    outcome.errors_on_fixed = [finding for finding in findings["fixed"] if finding["severity"] == "error"]
    # With no report on the fixed commit, nothing can be called new.
    if any(note.startswith("fixed: no report") for note in outcome.notes):
        return outcome
    outcome.new = new_findings(findings["bug"], findings["fixed"])
    hits = [finding for finding in outcome.new if place(finding) in case["cause"]]
    outcome.found = bool(outcome.new)
    outcome.at_cause = bool(hits) and len(outcome.new) - len(hits) <= 1
    # The finding that a user would act on: one at the cause if there is one, and an error before a warning.
    first = sorted(hits or outcome.new, key=lambda finding: finding["severity"] != "error")[:1]
    outcome.verified = any(fix["verified"] for finding in first for fix in finding["fixes"][:1])
    return outcome


def print_case(case, outcome):
    marks = "  ".join(f"{measure} {'yes' if getattr(outcome, measure) else 'no'}" for measure in MEASURES)
    print(f"{outcome.name} ({outcome.kind}): {marks}")
    print(f"    cause {','.join(case['cause'])}; new: {describe(outcome.new)}")
    if outcome.errors_on_fixed:
        print(f"    errors on the fixed commit: {describe(outcome.errors_on_fixed)}")
    for note in outcome.notes:
        print(f"    {' '.join(note.split())[:300]}")
    sys.stdout.flush()


def print_totals(outcomes):
    kinds = sorted({outcome.kind for outcome in outcomes})
    groups = {kind: [outcome for outcome in outcomes if outcome.kind == kind] for kind in kinds}
    for name, group in {**groups, "all": outcomes}.items():
        print(
            f"{name:9}", "  ".join("{} {}/{}".format(measure, *tally(group, measure)) for measure in MEASURES)
        )
    counts = [len(outcome.errors_on_fixed) for outcome in outcomes]
    print(f"errors on fixed commits: {sum(counts)}, in {sum(map(bool, counts))} of {len(counts)} cases")


def anywhere(program):
    """A path that still works from a checkout. Links stay, since an environment's Python is one."""
    return os.path.abspath(program) if os.sep in program else program


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
    parser.add_argument("--facts", type=Path, default=FACTS, help="the table of cases")
    parser.add_argument(
        "--tool", type=shlex.split, default=[sys.executable, "-m", "tensorsight"], help="the command"
    )
    parser.add_argument(
        "--python", type=anywhere, default=sys.executable, help="the interpreter that runs the cases"
    )
    parser.add_argument("--set", help="score only the cases of this set, such as dev or held")
    parser.add_argument("--only", action="append", help="a glob of case ids; may be repeated")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="write ID.bug.json and ID.fixed.json here")
    parser.add_argument("--timeout", type=float, default=600, help="seconds for one run of the tool")
    options = parser.parse_args()
    if not options.tool:
        parser.error("--tool is empty")
    options.tool[0] = anywhere(options.tool[0])
    try:
        cases = read_facts(options.facts)
    except (OSError, ValueError) as error:
        parser.error(f"cannot read {options.facts}: {error}")
    cases = [
        case
        for case in cases
        if options.set in (None, case["set"])
        and any(fnmatchcase(case["id"], glob) for glob in options.only or "*")
    ]
    if not cases:
        parser.error(f"no case in {options.facts} matches")
    folders = {
        case["id"]: parent / case["id"]
        for parent in reversed(options.folders)
        for case in cases
        if all((parent / case["id"] / side).is_dir() for side in SIDES)
    }
    if missing := [case["id"] for case in cases if case["id"] not in folders]:
        parser.error(f"no folder holds bug and fixed for {', '.join(missing)}")
    if options.keep:
        options.keep.mkdir(parents=True, exist_ok=True)
    outcomes = []
    for case in cases:
        outcomes.append(score(case, folders[case["id"]], options))
        print_case(case, outcomes[-1])
    print_totals(outcomes)


if __name__ == "__main__":
    main()
