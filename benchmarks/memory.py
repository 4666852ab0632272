"""Page faults in a steady `run()`, and proportional set size (PSS) against `plan.peak_bytes`.

Each case has a new job with the system's allocator settings: a warm allocator would hide temporaries.
"""

import ctypes
import gc
import importlib
import re
from dataclasses import replace
from pathlib import Path

from benchmarks import kernels, mlp
from benchmarks.frame import MPICH, SIZES, Benchmark, Contestant
from benchmarks.frame.worker import page_faults

RUNS = 10


def proportional_set_size():
    gc.collect()
    # Freed memory that is still resident would hide the buffers that reuse it.
    ctypes.CDLL(None).malloc_trim(0)
    return 1024 * int(re.search(r"^Pss:\s*(\d+)", Path("/proc/self/smaps_rollup").read_text(), re.M)[1])


def measure(plan):
    """How much PSS grows by loading and running the plan, and the page faults of each steady run."""
    from mpi4py import MPI

    MPI.COMM_WORLD.Barrier()
    before = proportional_set_size()
    with plan.load() as exe:
        for _ in range(2):  # only the second pass is steady
            faults = page_faults()
            for i in range(RUNS):
                for view in exe.inputs.values():
                    view.fill(i + 1)
                exe.run()
                for view in exe.outputs.values():
                    view.max()
            faults = page_faults() - faults
        growth = proportional_set_size() - before
        # Once a peer has closed its plan, all the shared pages count as this rank's.
        MPI.COMM_WORLD.Barrier()
        return growth, faults / RUNS


def with_boxing(module, arguments, smaller):
    import boxing as bx

    workload = importlib.import_module(f"benchmarks.{module}")
    # A small run first: the libraries, kernels and MPI state that it loads are the interpreter's own.
    measure(bx.compile(workload.record(**arguments | smaller)))
    plan = bx.compile(workload.record(**arguments))
    growth, faults = measure(plan)
    facts = {"PSS/peak": growth / plan.peak_bytes, "faults/run": faults, "peak MiB": plan.peak_bytes / 2**20}
    return replace(workload.with_boxing(**arguments), facts=facts)


def case(module, arguments, **smaller):
    return {"module": module, "arguments": arguments, "smaller": smaller}


BENCHMARKS = [
    Benchmark(
        "memory",
        "page faults and PSS, with the system's allocator",
        {
            "all_reduce": case("exchange", {"kind": "all_reduce", "nbytes": SIZES["64MiB"]}, nbytes=2**18),
            "mlp": case("mlp", mlp.LARGE | {"parallel": "data"}, width=256),
            "adamw": case("kernels", {"kernel": kernels.adamw, "n": 4096}, n=1024),
            "softmax": case("kernels", {"kernel": kernels.softmax, "n": 4096}, n=1024),
        },
        [Contestant("boxing", with_boxing, (replace(MPICH, warm=False),))],
        limits={"PSS/peak": 1.1, "faults/run": 0},
    )
]
