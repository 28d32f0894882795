"""Traces every module class under a folder with no hints, and counts those that complete with no error.

This runs the folder's code, so read it first. The exit status is 1 if under 85% complete.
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

TARGET = 0.85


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


def functions_of_tensors(path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tree = ast.parse(path.read_bytes())
    return [
        node.name
        for node in tree.body
        if isinstance(node, ast.FunctionDef) and node.name[0] != "_" and "Tensor" in ast.unparse(node.args)
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--python", default=sys.executable, help="the interpreter that runs the classes")
    parser.add_argument("--skip", action="append", default=[], help="leave out folders of this name")
    parser.add_argument("--sample", type=int, help="trace a seeded sample of this many classes")
    parser.add_argument("--functions", action="store_true", help="trace the functions that take tensors")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--timeout", type=float, default=60, help="the setting; raise it on a busy machine")
    parser.add_argument("--only", action="append", help="trace only the classes of this name")
    options = parser.parse_args()
    folder = options.folder.resolve()
    files = [path for path in sorted(folder.rglob("*.py")) if not set(options.skip) & set(path.parts)]
    names_in = functions_of_tensors if options.functions else classes_with_forward
    classes = [(path, name) for path in files for name in dict.fromkeys(names_in(path))]
    if not classes:
        parser.error(f"nothing to trace under {folder}")
    if options.sample:
        classes = sorted(random.Random(options.seed).sample(classes, min(options.sample, len(classes))))
    classes = [(path, name) for path, name in classes if name in (options.only or [name])]

    engine = Engine({"python": os.path.abspath(options.python), "timeout": options.timeout}, print)
    completed = accused = 0
    os.chdir(folder)
    try:
        for path, name in classes:
            began = time.perf_counter()
            report = engine.trace(str(path), name, verify=False)
            # An earlier trace would be a hint.
            engine.reports.clear()
            trace, seconds = report.trace, time.perf_counter() - began
            findings = [item for item in report.findings if item.severity != "hint"]
            completed += trace.status == "complete" and all(item.severity != "error" for item in findings)
            accused += bool(findings)
            print(
                f"{trace.status:8} {seconds:5.1f} s {path.relative_to(folder)}::{name} {report.reason or ''}"
            )
            print(f"    {trace.call}")
            for item in findings:
                where = f"{os.path.basename(item.span.path)}:{item.span.line}"
                print(f"    {item.severity}[{item.rule}] ({item.origin}) at {where}: {item.message}")
            sys.stdout.flush()
    finally:
        engine.shutdown()
    print(f"{completed} of {len(classes)} complete ({completed / len(classes):.0%})")
    print(f"{accused} with an error or a warning: read each, since it is either a fault or a false alarm")
    return 0 if completed >= TARGET * len(classes) else 1


if __name__ == "__main__":
    sys.exit(main())
