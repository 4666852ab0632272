"""What the benchmarks of the cost model share: a job that times whole runs."""

import subprocess
import time
from dataclasses import replace
from statistics import median

import numpy as np

from benchmarks._llama import smollm2
from benchmarks.frame import MPICH


def launch(*arguments):
    subprocess.run([*MPICH.command(), "-m", *arguments], env=MPICH.process_variables(), check=True, timeout=900)


def short_llama(layers):
    """SmolLM2's shapes with fewer layers, so that several copies fit in memory at once."""
    return replace(smollm2()[1], layers=layers)


def with_pretrained(exe, config):
    import boxing as bx

    bx.load_checkpoint(smollm2()[0], exe, names=config.weights())
    return exe


def run_seconds(exe, runs):
    """The median of the slower rank. The inputs are rewritten before each run, and the results read after it."""
    from mpi4py import MPI

    times = []
    for turn in range(runs):
        for name, view in exe.inputs.items():
            view[...] = {"lr": 1e-6, "start": 0}.get(name, 1 + turn % 3)
        start = time.perf_counter()
        exe.run()
        times.append(time.perf_counter() - start)
        for view in exe.outputs.values():
            np.max(view)
    return MPI.COMM_WORLD.allreduce(median(times), MPI.MAX)
