"""The predicted time of Llama-7B's AdamW step with every layout `auto`, beside the five named strategies.

    python -m benchmarks.llama_layouts [RANKS]

It needs no MPI or weights. Hosts have 8 ranks. `auto` has the same mesh as `2d`.
"""

import sys
import time

import boxing as bx
from boxing.errors import LimitError
from examples.llm.config import Config
from examples.llm.finetuning import record_training
from examples.llm.model import make_strategy

LLAMA_7B = Config(vocab=32000, embed=4096, mlp=11008, layers=32, heads=32, kv_heads=32, head_size=128)
NAMES = "auto", "none", "batch", "fsdp", "tensor", "2d"
LENGTH = 512
CASES = {
    # ranks: sequences in a step, GiB a rank
    8: (8, 24),
    256: (256, 16),
}


def predicted(name, ranks):
    batch, gib = CASES[ranks]
    width = {"tensor": 8, "2d": min(ranks // 4, 8), "auto": min(ranks // 4, 8)}.get(name, 1)
    mesh = bx.Mesh(data=ranks // width, model=width)
    graph = record_training(LLAMA_7B, make_strategy(name, mesh, LLAMA_7B), batch, LENGTH)
    start = time.process_time()
    try:
        plan = bx.compile(graph, memory_limit=gib * 2**30, topology=bx.Topology(ranks_per_host=8))
    except LimitError:
        print(f"  {name:7}{mesh!r:26} does not fit", flush=True)
        return float("inf")
    compiling = time.process_time() - start
    figures = f"{plan.predicted_run_seconds:7.1f} s a step, {plan.peak_bytes / 2**30:4.1f} GiB"
    print(f"  {name:7}{mesh!r:26}{figures}, compiled in {compiling:.0f} s", flush=True)
    return plan.predicted_run_seconds


def main():
    for ranks in map(int, sys.argv[1:] or CASES):
        batch, gib = CASES[ranks]
        print(f"{ranks} ranks, {batch} x {LENGTH} tokens, {gib} GiB a rank")
        auto, *named = (predicted(name, ranks) for name in NAMES)
        print(f"  best named/auto {min(named) / auto:.4f}, target 1; auto must compile within 60 s")


if __name__ == "__main__":
    main()
