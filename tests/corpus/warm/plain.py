"""Counts a program's training with plain Python, in a fork of a process that has imported torch."""

import multiprocessing
import os
import random
import signal
import sys
import tempfile

import numpy
import torch
import torch._dynamo  # Every optimizer imports it, which takes as long as torch itself.

from tests.corpus.score import COUNT_TRAINING, TIMEOUT_S
from tests.corpus.warm.pool import serve


def run(output):
    signal.alarm(TIMEOUT_S - 5)
    os.dup2(output.fileno(), 1)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    sys.argv[1:], sys.path[0] = [], os.getcwd()
    for seed in (random.seed, numpy.random.seed, torch.manual_seed):
        seed(0)
    exec(COUNT_TRAINING, {})


def printed():
    """Nothing, if the program fails."""
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        child = multiprocessing.get_context("fork").Process(target=run, args=(output,))
        child.start()
        child.join()
        output.seek(0)
        return output.read() if child.exitcode == 0 else ""


if __name__ == "__main__":
    serve(printed)
