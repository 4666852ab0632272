"""A rank's proportional set size (PSS) for SmolLM2's weights and AdamW state: under fsdp on 4 ranks, and alone.

After a training step the variables pass to a plan that holds nothing else, and the step's buffers are freed.
What the rank's PSS falls by when that plan closes too is the variables' memory.
"""

import subprocess
import sys
from dataclasses import replace

from benchmarks._llama import RATE, smollm2, token_rows
from benchmarks.frame import MPICH
from benchmarks.frame.environments import ROOT
from benchmarks.memory import proportional_set_size

TARGET = 0.35


def measure():
    from mpi4py import MPI

    import boxing as bx
    from examples.llm.finetuning import Trainer
    from examples.llm.model import make_strategy

    def settled_size():
        proportional_set_size()
        MPI.COMM_WORLD.Barrier()
        return MPI.COMM_WORLD.allgather(proportional_set_size())

    (folder, config), mesh, g = smollm2(), bx.Mesh(data=bx.world_size()), bx.Graph()
    trainer = Trainer(config, make_strategy("fsdp", mesh, config), token_rows(0)[0], batch=4, length=16)
    trainer.start_from(folder)
    trainer.step(RATE)
    in_training = settled_size()
    for name, value in trainer.exe.variables.items():
        g.variable(name, value.shape, value.dtype, value.layout)
    del value
    g.output("nothing", g.zeros(()), mesh.layout())
    keeper = bx.compile(g).load(share=trainer.exe)
    trainer.exe.close()
    with_variables = settled_size()
    keeper.close()
    freed = [before - after for before, after in zip(with_variables, settled_size())]
    if bx.rank() == 0:
        print(max(freed), max(in_training))


def mebibytes(ranks):
    # With this threshold fixed, the allocator gives each freed tensor back to the system.
    launcher = replace(MPICH, ranks=ranks, flags=(), warm=False)
    variables = launcher.process_variables() | {"MALLOC_MMAP_THRESHOLD_": "4096"}
    command = [*launcher.command(), "-m", "benchmarks.llama_memory", "measure"]
    printed = subprocess.check_output(command, cwd=ROOT, env=variables, text=True, timeout=600)
    return [int(word) / 2**20 for word in printed.split()]


def main():
    for what, one, four in zip([f"weights and state (target {TARGET})", "whole process"], mebibytes(1), mebibytes(4)):
        print(f"  {what}: {four:,.0f} MiB on the fullest of 4 ranks, {one:,.0f} MiB on one: {four / one:.3f}")


if __name__ == "__main__":
    measure() if sys.argv[1:] else main()
