"""Measures traces of programs at their usual sizes, and what a trace adds to tiny ops and to pure Python.

Each figure is a ratio of processor times from this run. Linux only.
The exit status is 1 if a target is missed.
"""

import argparse
import compileall
import ctypes
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import tensorsight
from tensorsight.engine.engine import Engine
from tests.benchmarks.trace_speed import report
from tests.cli.running import ROOT

PROGRAMS = Path(__file__).parent / "programs"
MODELS = {
    "ResNet-50, batch 64": ("classifier.py", "--", "resnet50"),
    "ViT-B/16, batch 64": ("classifier.py", "--", "vit_b_16"),
    "GPT-2, batch 12 x 1,024": ("gpt2.py",),
}
SMALLEST_SAMPLE = ROOT / "samples/numpy_float64"
SET_CHILD_SUBREAPER = 36


def processor_seconds():
    """Of all descendants, including the workers that outlive their server for a moment."""
    with suppress(ChildProcessError):
        while True:
            os.wait()
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cold_trace(python, source, *arguments):
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(source, folder, dirs_exist_ok=True)
        Path(folder, "pyproject.toml").touch()
        command = [sys.executable, "-m", "tensorsight", "trace", "--format=json", "--python", python]
        before = processor_seconds()
        done = subprocess.run([*command, *arguments], cwd=folder, capture_output=True, check=False)
        return processor_seconds() - before, json.loads(done.stdout)


def models(python):
    ctypes.CDLL(None).prctl(SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    sample = min(cold_trace(python, SMALLEST_SAMPLE, "train.py")[0] for _ in range(2))
    print(f"a cold trace of {SMALLEST_SAMPLE.name}: {sample:.1f} s")
    for name, arguments in MODELS.items():
        seconds, result = cold_trace(python, PROGRAMS, *arguments)
        (trace,) = result["traces"]
        problems = [item["message"] for item in result["findings"] if item["severity"] != "hint"]
        problems += [trace["reason"]] * (trace["status"] != "complete")
        problems += [item["what"] for item in trace["unchecked"] if "never ran" in item["what"]]
        for problem in problems:
            print(f"{name}: {problem}")
        yield report(f"{name} / the sample", seconds / sample, 3) and not problems


def overhead(python):
    """These programs time their own parts, and print a line for each."""
    engine = Engine({"python": python, "timeout": 600}, print)
    try:
        for program, limit in (("tiny_ops.py", 10), ("pure_python.py", 1.5)):
            path, output = str(PROGRAMS / program), []
            plain = subprocess.check_output([python, path], text=True)
            traced = engine.trace(path, on_output=output.append, verify=False)
            assert traced.trace.status == "complete", traced.reason
            assert not any(loop.cut for loop in traced.trace.loops)
            before, after = (
                {name: float(seconds) for name, seconds in (line.split(":") for line in text.splitlines())}
                for text in (plain, "".join(output))
            )
            print(", ".join(f"{name} {after[name] / before[name]:.2f}" for name in before))
            yield report(f"{program}, traced / plain", sum(after.values()) / sum(before.values()), limit)
    finally:
        engine.shutdown()


PARTS = {"models": models, "overhead": overhead}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable, help="has torchvision and transformers")
    parser.add_argument("--only", choices=PARTS, help="run one part")
    options = parser.parse_args()
    compileall.compile_dir(Path(tensorsight.__file__).parent, quiet=1)
    parts = [PARTS[options.only]] if options.only else PARTS.values()
    results = [met for part in parts for met in part(os.path.abspath(options.python))]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
