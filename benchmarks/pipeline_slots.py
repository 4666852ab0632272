"""How many slots a pipeline takes on real ranks, when each stage sleeps for one slot each way.

Sleeping needs no core, so there may be more stages than cores.
"""

import subprocess
import sys
import time
from dataclasses import dataclass, replace

import numpy as np

from benchmarks.frame import MPICH
from benchmarks.frame.environments import ROOT

STAGES, MICRO_BATCHES, SLOT, WIDTH = 4, 8, 0.1, 1 << 16


def record(one_grad):
    import boxing as bx
    from boxing.extend import Op, Rule, apply

    @dataclass(frozen=True)
    class Sleep(Op):
        def infer(self, x, w):
            return x

        def rule(self, x, w):
            return Rule([["i"], ["i"]], [["i"]])

        def kernel(self, shard, x, w, out):
            time.sleep(SLOT)
            np.add(x, w, out)

        def gradient(self, grad, result, x, w):
            return [back := apply(self, grad, result), back]

    g, stages = bx.Graph(), [bx.Mesh(x=1, ranks=[rank]).layout() for rank in range(STAGES)]
    weights = [g.variable(f"w{k}", (WIDTH,), "float32", stage, init=0) for k, stage in enumerate(stages)]
    losses, gradients = [], []
    for number in range(MICRO_BATCHES):
        h = g.variable(f"x{number}", (WIDTH,), "float32", stages[0], init=0)
        for w, stage in zip(weights, stages):
            h = apply(Sleep(), h.to(stage), w)
        losses.append(h.sum())
        if not one_grad:
            gradients.append(bx.grad(losses[-1], weights))
    for k, gradient in enumerate(bx.grad(sum(losses), weights) if one_grad else map(sum, zip(*gradients))):
        g.output(f"g{k}", gradient, stages[k])
    return bx.compile(g)


def measure():
    from mpi4py import MPI

    for transport in "shared", "mpi":
        for one_grad in True, False:
            with record(one_grad).load(transport=transport) as exe:
                MPI.COMM_WORLD.Barrier()
                start = time.perf_counter()
                exe.run()
                slots = MPI.COMM_WORLD.allreduce(time.perf_counter() - start, MPI.MAX) / SLOT
            if MPI.COMM_WORLD.rank == 0:
                way = "one bx.grad" if one_grad else "one for each micro-batch"
                print(f"  {transport}, {way}: {slots:.1f} slots, where 1F1B takes {2 * (MICRO_BATCHES + STAGES - 1)}")


if __name__ == "__main__":
    launcher = replace(MPICH, ranks=STAGES, flags=())
    if sys.argv[1:]:
        measure()
    else:
        command = [*launcher.command(), "-m", __spec__.name, "measure"]
        subprocess.run(command, cwd=ROOT, env=launcher.process_variables(), check=True, timeout=300)
