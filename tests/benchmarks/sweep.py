"""Compares the sweep of a data set with a plain DataLoader, and its memory at two lengths.

Each figure is a ratio from this run, of the least processor times in five rounds or of resident memory.
Linux only. The exit status is 1 if a target is missed.
"""

import argparse
import json
import os
import queue
import subprocess
import sys
from pathlib import Path

from tensorsight.core.trace import TraceRequest
from tensorsight.tracing.client import WorkerClient
from tests.benchmarks.trace_speed import report

PROGRAM = Path(__file__).parent / "programs" / "data_sets.py"
LENGTHS = {"table": 96_000, "texts": 24_000, "images": 9_600, "files": 6_400}
ROUNDS = 5


def plain(process, kind, length):
    print(kind, length, file=process.stdin, flush=True)
    return json.loads(process.stdout.readline())


def swept(worker, kind, length):
    """The loop is cut at once, and the sweep has time for all the rest."""
    folder, output = str(PROGRAM.parent), queue.SimpleQueue()
    arguments = (kind, str(length))
    request = TraceRequest(
        str(PROGRAM), folder, folder, arguments=arguments, device="simulated", loop_budget=0, sweep_time=600
    )
    trace = worker.trace(request, output.put)
    assert trace.sweep and (trace.sweep.read, trace.sweep.odd) == (length, ()), (trace.ending, trace.sweep)
    return json.loads(output.get(timeout=10))


def measures(process, worker):
    for kind, length in LENGTHS.items():
        # In turns, so that a busy spell of the machine slows both.
        rounds = [(plain(process, kind, length), swept(worker, kind, length)) for _ in range(ROUNDS)]
        before, after = (min(item["seconds"] for item in way) for way in zip(*rounds, strict=True))
        print(f"{kind}: the DataLoader takes {before / length * 1e6:.1f} µs a sample")
        yield report(f"{kind}: speed of the sweep / of the DataLoader", before / after, 0.8, at_least=True)
    short, long = (swept(worker, "table", length)["memory"] for length in (12_800, 1_280_000))
    yield report("memory after 1,280,000 samples / after 12,800", long / short, 1.02)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable, help="has torch and NumPy")
    python = os.path.abspath(parser.parse_args().python)
    worker = WorkerClient(python)
    try:
        with subprocess.Popen(
            [python, PROGRAM], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as process:
            return 0 if all(list(measures(process, worker))) else 1
    finally:
        worker.shut_down()


if __name__ == "__main__":
    sys.exit(main())
