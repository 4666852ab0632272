"""Write many small tensors, all-reduce each, and read each result."""

import numpy as np

from benchmarks.frame import (
    BOTH_MPIS,
    EVERY_MPI,
    RANKS,
    Benchmark,
    Contestant,
    Trial,
    noise,
    place,
    require_close,
)


def cycle(inputs, reduce, **rest):
    def step(i):
        value = float(i % 1024)
        for x in inputs:
            x.fill(value)
        for y in reduce():
            y.tobytes()  # the cheapest call that reads all of a small array

    def check():
        rank, ranks = place()
        addends = noise((ranks, len(inputs), inputs[0].size), 0)
        for x, addend in zip(inputs, addends[rank]):
            x[...] = addend
        require_close(list(reduce()), addends.sum(axis=0))

    return Trial(step, check, **rest)


def with_boxing(count, length, donate=False):
    import boxing as bx

    mesh, g = bx.Mesh(x=RANKS), bx.Graph()
    for k in range(count):
        x = g.input(f"x{k}", (length,), "float32", mesh.layout(bx.P()), donate=donate)
        g.output(f"y{k}", bx.all_reduce(x, "x"), mesh.layout(bx.B))
    exe = bx.compile(g).load()

    def reduce():
        exe.run()
        return exe.outputs.values()

    return cycle([exe.inputs[f"x{k}"] for k in range(count)], reduce, close=exe.close)


def with_mpi4py(count, length, calls, in_place):
    from mpi4py import MPI

    inputs = np.zeros((count, length), np.float32)
    outputs = inputs if in_place else inputs.copy()
    messages = [
        (MPI.IN_PLACE if in_place else [x, MPI.FLOAT], [y, MPI.FLOAT])
        for x, y in zip(np.split(inputs, calls), np.split(outputs, calls))
    ]
    all_reduce, results = MPI.COMM_WORLD.Allreduce, list(outputs)

    def reduce():
        for sent, received in messages:
            all_reduce(sent, received)
        return results

    return cycle(list(inputs), reduce)


def variants(calls):
    return {
        "two-buffers": {"calls": calls, "in_place": False},
        "in-place": {"calls": calls, "in_place": True},
    }


BENCHMARKS = [
    Benchmark(
        "many_tensors",
        "all-reduce many small tensors, against mpi4py",
        {"256x4KiB": {"count": 256, "length": 1024}},
        [
            Contestant("boxing", with_boxing, BOTH_MPIS, {"kept": {}, "donated": {"donate": True}}),
            Contestant("one-by-one", with_mpi4py, EVERY_MPI, variants(calls=256)),
            Contestant("hand-packed", with_mpi4py, EVERY_MPI, variants(calls=1)),
        ],
        targets={"one-by-one": 2.5, "hand-packed": 1.0},
    )
]
