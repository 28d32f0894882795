"""One pytest process that writes a line of JSON as each test starts and ends, so that a crash loses none.

Usage: journal.py JOURNAL SELECTION PYTEST_ARGUMENT... SELECTION is a JSON list of test ids, or null for all.
"""

import json
import os
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
LONGEST_TEXT = 12_000


class Journal:
    def __init__(self, file, selection):
        self._file, self._selection, self._result = file, selection, {}

    def _write(self, **entry):
        print(json.dumps(entry, default=repr), file=self._file, flush=True)

    def pytest_collectreport(self, report):
        if not report.passed:
            self._write(
                id=report.nodeid, outcome="skipped" if report.skipped else "error", text=text_of(report)
            )

    def pytest_collection_modifyitems(self, items):
        if self._selection is not None:
            items[:] = [item for item in items if item.nodeid in self._selection]

    def pytest_collection_finish(self, session):
        if self._selection is None:
            for item in session.items:
                self._write(id=item.nodeid, outcome="not run")

    def pytest_runtest_logstart(self, nodeid):
        self._result = {"id": nodeid, "outcome": "passed", "seconds": 0, "text": ""}
        self._write(id=nodeid, outcome="running")

    def pytest_runtest_logreport(self, report):
        result = self._result
        result["seconds"] = round(result["seconds"] + report.duration, 3)
        if not report.passed:
            result["text"] += text_of(report)
            if result["outcome"] != "failed":
                result["outcome"] = "error" if report.failed and report.when != "call" else report.outcome
        if report.when == "teardown":
            for name, value in report.user_properties:
                result.setdefault(name, []).append(value)
            self._write(**result)


def text_of(report):
    if report.skipped and isinstance(report.longrepr, tuple):
        return report.longrepr[2]
    return (report.capstdout + report.capstderr + report.longreprtext)[-LONGEST_TEXT:]


if __name__ == "__main__":
    journal, selection, *arguments = sys.argv[1:]
    # This clone's code, whatever is installed.
    sys.path[:1] = [str(ROOT / "server"), str(ROOT)]
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    with open(journal, "a", encoding="utf-8") as file:
        sys.exit(pytest.main(arguments, [Journal(file, json.loads(Path(selection).read_text("utf-8")))]))
