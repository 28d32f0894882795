"""Traces every module class under a folder with no hints, and counts those that complete.

This runs the folder's code, so read it first. The exit status is 1 if under 80% complete.
"""

import argparse
import ast
import os
import random
import sys
import time
import warnings
from pathlib import Path

from tensorsight.engine.engine import Engine

TARGET = 0.8


def classes_with_forward(path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tree = ast.parse(path.read_bytes())
    return [
        node.name
        for node in tree.body
        if isinstance(node, ast.ClassDef)
        and any(getattr(item, "name", None) == "forward" for item in node.body)
        and not any(ast.unparse(base).endswith("Function") for base in node.bases)
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--python", default=sys.executable, help="the interpreter that runs the classes")
    parser.add_argument("--skip", action="append", default=[], help="leave out folders of this name")
    parser.add_argument("--sample", type=int, help="trace a seeded sample of this many classes")
    options = parser.parse_args()
    folder = options.folder.resolve()
    files = [path for path in sorted(folder.rglob("*.py")) if not set(options.skip) & set(path.parts)]
    classes = [(path, name) for path in files for name in dict.fromkeys(classes_with_forward(path))]
    if not classes:
        parser.error(f"no class under {folder} defines forward")
    if options.sample:
        classes = sorted(random.Random(0).sample(classes, min(options.sample, len(classes))))

    engine, completed = Engine({"python": os.path.abspath(options.python)}, print), 0
    os.chdir(folder)
    try:
        for path, name in classes:
            began = time.perf_counter()
            report = engine.trace(str(path), name, verify=False)
            # An earlier trace would be a hint.
            engine.reports.clear()
            trace, seconds = report.trace, time.perf_counter() - began
            completed += trace.status == "complete"
            print(
                f"{trace.status:8} {seconds:5.1f} s {path.relative_to(folder)}::{name} {report.reason or ''}"
            )
            for finding in report.findings:
                if finding.severity == "error":
                    print(f"    {finding.rule} at line {finding.span.line}: {finding.message}")
            sys.stdout.flush()
    finally:
        engine.shutdown()
    print(f"{completed} of {len(classes)} complete ({completed / len(classes):.0%})")
    return 0 if completed >= TARGET * len(classes) else 1


if __name__ == "__main__":
    sys.exit(main())
