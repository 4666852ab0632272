"""Many runs with changing inputs and random delays, each one checked, with flat memory.

mpirun -n 3 python -m tests.mpi.soak [RUNS [TRANSPORT ...]]
"""

import random
import resource
import sys
import time

import numpy as np

import boxing as bx
from boxing import B, P, S
from boxing.backends.stretches import HOT_RUNS


def now_and_then(rng):
    return rng.random() * 0.001 if rng.random() < 0.02 else 0


def soak(transport, runs, pause=now_and_then):
    """`pause(rng)` gives the seconds to sleep before a run, and again before reading its results."""
    rank, n, g = bx.rank(), bx.world_size(), bx.Graph()
    mesh, rng = bx.Mesh(x=n), random.Random(rank)
    # The large ones get one copy for the host, and the small ones a copy for each rank.
    base = {"small": np.arange(33.0).reshape(11, 3), "large": np.arange(5000.0).reshape(50, 100)}
    rows = mesh.layout(S(0))
    for name, whole in base.items():
        pending = g.input(f"{name} addend", whole.shape, float, mesh.layout(P()), donate=name == "large")
        split = g.input(f"{name} rows", whole.shape, float, rows)
        g.output(f"{name} sum", pending, mesh.layout(B))
        g.output(f"{name} gathered", split, mesh.layout(B))
        g.output(f"{name} columns", (split * 2).to(mesh.layout(S(1))) + pending, mesh.layout(S(1)))
    count = g.variable("count", (), float, mesh.layout(B), init=0)
    g.output("count", g.assign(count, count + split.max()))
    exe, counted, settled = bx.compile(g).load(transport=transport, timeout=60), 0, 0
    own = {name: (rows.slices(x.shape, rank), mesh.layout(S(1)).slices(x.shape, rank)) for name, x in base.items()}
    for run in range(runs):
        if seconds := pause(rng):
            time.sleep(seconds)
        values = {name: whole + run for name, whole in base.items()}
        for name, value in values.items():
            exe.inputs[f"{name} addend"][...] = value * (rank + 1)
            exe.inputs[f"{name} rows"][...] = value[own[name][0]]
        exe.run()
        for name in base:
            exe.inputs[f"{name} rows"][...] = np.nan
        if seconds := pause(rng):
            time.sleep(seconds)
        weights, counted = n * (n + 1) // 2, counted + 4999 + run
        for name, value in values.items():
            assert (exe.outputs[f"{name} sum"] == value * weights).all(), (name, run)
            assert (exe.outputs[f"{name} gathered"] == value).all(), (name, run)
            assert (exe.outputs[f"{name} columns"] == value[own[name][1]] * (weights + 2)).all(), (name, run)
        assert exe.outputs["count"] == counted, run
        # A plan that becomes hot loads LLVM, once.
        if run in (runs // 4, HOT_RUNS):
            settled = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - settled
    assert grown < 4096, f"memory grew by {grown} KiB"
    return grown


if __name__ == "__main__":
    runs, *transports = sys.argv[1:] or [100_000]
    for transport in transports or ("shared", "mpi"):
        start, grown = time.monotonic(), soak(transport, int(runs))
        if bx.rank() == 0:
            seconds = time.monotonic() - start
            print(f"{runs} runs on {bx.world_size()} ranks, {transport}: {seconds:.0f} s, {grown} KiB more memory")
