"""Runs the worker's tests and the parity suite on a real GPU, and writes one results file.

It needs only torch and pytest. It exits 0 if all passed, 1 if not, and 2 if it could not start.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from datetime import datetime, timezone
from pathlib import Path

from gpu import report
from gpu.shards import Run

ROOT = Path(__file__).resolve().parents[1]
# Those that say most about a GPU come first, in case time runs out.
TESTS = ("tests/worker/test_gpu.py", "tests/rules/test_devices.py", "tests/parity", "tests/worker")
PYTEST = (
    *(
        "-c",
        "pyproject.toml",
        "-p",
        "no:cacheprovider",
        "-q",
        "--tb=short",
        "--continue-on-collection-errors",
    ),
    # The project's settings name options of plugins that are not loaded here.
    *("-W", "ignore::pytest.PytestConfigWarning"),
    # These compare the simulation with the CPU, and need an install.
    *("--ignore", "tests/worker/test_simulation_samples.py"),
)
PROBE_SECONDS = 120
SAVE_SECONDS = 2


def parse():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "tests", nargs="*", type=Path, help="files or folders to run in place of the usual ones"
    )
    parser.add_argument("--output", type=Path, default=ROOT / "build/gpu-check.json", help="the results file")
    parser.add_argument(
        "--device", choices=("cuda", "simulated"), default="cuda", help="`simulated` only tests this command"
    )
    parser.add_argument("--deadline", type=float, default=450, help="seconds for the whole run")
    parser.add_argument("--patience", type=float, default=180, help="seconds for one test")
    parser.add_argument("--jobs", type=int, default=min(12, os.cpu_count() or 1), help="pytest processes")
    return parser.parse_args()


def give_up(reason):
    print(f"gpu-check: {reason}", file=sys.stderr)
    sys.exit(2)


def examine_machine(seconds):
    """In a process of its own, so that this one neither holds the GPU nor dies with a bad driver."""
    command = [sys.executable, ROOT / "tools/gpu/machine.py"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        give_up(f"torch did not start in {seconds:g} s")
    if done.returncode:
        give_up(f"torch does not work in {sys.executable}:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1]), done.stderr


def main():
    began, started = time.monotonic(), datetime.now(timezone.utc).isoformat(timespec="seconds")
    options = parse()
    output, tests = options.output.resolve(), [str(path.resolve()) for path in options.tests] or TESTS
    os.chdir(ROOT)
    os.environ.pop("TENSORSIGHT_TEST_PYTHON", None)
    os.environ.update(TENSORSIGHT_TEST_DEVICE=options.device, PYTHONHASHSEED="0")
    # Otherwise every process starts a thread for each core.
    os.environ.setdefault("OMP_NUM_THREADS", "2")
    if options.device == "simulated":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    machine, warnings = examine_machine(min(PROBE_SECONDS, options.deadline))
    if options.device == "cuda" and not machine["gpus"]:
        give_up(
            f"no GPU: torch {machine['versions']['torch']} in {sys.executable} sees none\n{warnings}".strip()
        )

    run, signals, saved = Run([*PYTEST, *tests], max(1, options.jobs), options.patience), [], began

    def is_over():
        if signals:
            run.problems.append(f"stopped by {signal.Signals(signals[0]).name}")
        elif time.monotonic() - began > options.deadline:
            run.problems.append(f"stopped at the deadline of {options.deadline:g} s")
        else:
            return False
        return True

    def save(*problems):
        nonlocal saved
        saved = time.monotonic()
        document = report.report(options.device, machine, run.results.values(), [*run.problems, *problems])
        report.save({"started": started, "seconds": round(saved - began, 1), **document}, output)
        return document

    def save_progress():
        if time.monotonic() - saved > SAVE_SECONDS:
            save("the run has not finished")

    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        save("the run has not finished")
    except OSError as error:
        give_up(f"cannot write the results: {error}")
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: signals.append(number))
    run.until(is_over, save_progress)
    document = save()
    print(f"{report.summary(document)}\nresults: {output}")
    return 0 if document["passed"] else 1


if __name__ == "__main__":
    sys.exit(main())
