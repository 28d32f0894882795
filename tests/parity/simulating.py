"""Simulated CUDA by itself, with no other feature."""

from contextlib import contextmanager

from tensorsight.core.trace import TraceRequest
from tensorsight.worker.base.features import Run
from tensorsight.worker.simulation import SimulatedCuda


@contextmanager
def simulate(gpus=1):
    with Run(TraceRequest(path="", root="", directory="")) as run:
        run.require(SimulatedCuda).machine.count_gpus = lambda: gpus
        yield
