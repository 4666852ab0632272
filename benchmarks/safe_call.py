"""What `exe(**inputs)` costs beyond `run()` with one copy of its inputs and outputs."""

import numpy as np

from benchmarks import exchange
from benchmarks.frame import MPICH, SIZES, Benchmark, Contestant, place


def with_boxing(nbytes, safe=True):
    import boxing as bx

    exe = bx.compile(exchange.record("all_gather", nbytes)).load()
    rank, _ = place()
    whole = np.zeros(exchange.whole_shape(nbytes), np.float32)
    mine, view, result = whole[rank : rank + 1], exe.inputs["x"], whole.copy()

    def call():
        return exe(x=whole)["y"].local

    def run_and_copy():
        view[...] = mine
        exe.run()
        result[...] = exe.outputs["y"]
        return result

    return exchange.cycle("all_gather", mine, call if safe else run_and_copy, close=exe.close)


BENCHMARKS = [
    Benchmark(
        "safe_call",
        "an all-gather by exe(x=x), against run() and the copies",
        {size: {"nbytes": nbytes} for size, nbytes in SIZES.items()},
        [
            Contestant("boxing", with_boxing, (MPICH,)),
            Contestant("run-and-copy", with_boxing, (MPICH,), {"": {"safe": False}}),
        ],
        targets={"run-and-copy": 1 / 1.1},
    )
]
