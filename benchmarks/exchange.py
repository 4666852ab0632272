"""Write a tensor, pass it through one collective, and read the result."""

import numpy as np

from benchmarks.frame import (
    BOTH_MPIS,
    EVERY_MPI,
    RANKS,
    SIZES,
    Benchmark,
    Contestant,
    Trial,
    noise,
    place,
    require_close,
)

# From every rank's input, one rank's result. The tensor is (ranks, ranks, n), so MPI has nothing to pack.
EXPECTED = {
    "all_reduce": lambda inputs, rank: sum(inputs),
    "reduce_scatter": lambda inputs, rank: sum(x[rank : rank + 1] for x in inputs),
    "all_gather": lambda inputs, rank: np.concatenate(inputs),
    "all_to_all": lambda inputs, rank: np.concatenate([x[:, rank : rank + 1] for x in inputs]),
}


def whole_shape(nbytes):
    return RANKS, RANKS, nbytes // 4 // RANKS**2


def cycle(kind, source, exchange, **rest):
    def step(i):
        source.fill(i % 1024)
        return exchange().max()

    def check():
        rank, ranks = place()
        for first_seed in 0, ranks:
            inputs = [noise(source.shape, first_seed + r) for r in range(ranks)]
            source[...] = inputs[rank]
            require_close(exchange(), EXPECTED[kind](inputs, rank))

    return Trial(step, check, **rest)


def placements(kind):
    import boxing as bx

    return {
        "all_reduce": (bx.P(), bx.B),
        "reduce_scatter": (bx.P(), bx.S(0)),
        "all_gather": (bx.S(0), bx.B),
        "all_to_all": (bx.S(0), bx.S(1)),
    }[kind]


def record(kind, nbytes, donate=False):
    import boxing as bx

    before, after = placements(kind)
    mesh, g = bx.Mesh(x=RANKS), bx.Graph()
    x = g.input("x", whole_shape(nbytes), "float32", mesh.layout(before), donate=donate)
    g.output("y", x, mesh.layout(after))
    return g


def with_boxing(kind, nbytes, donate=False):
    import boxing as bx

    exe = bx.compile(record(kind, nbytes, donate)).load()

    def exchange():
        exe.run()
        return exe.outputs["y"]

    return cycle(kind, exe.inputs["x"], exchange, close=exe.close)


def with_arrays(kind, nbytes, jit=False):
    """It rewrites the input by scaling it, which is more work than filling. A fill would leave nothing to exchange."""
    import boxing as bx

    shape, (before, after) = whole_shape(nbytes), map(bx.Mesh(x=RANKS).layout, placements(kind))
    x = bx.asarray(np.zeros(shape, np.float32), before)

    def exchange(x, factor):
        x *= factor
        return x.to(after)

    exchange = bx.jit(exchange) if jit else exchange

    def check():
        rank, ranks = place()
        for first_seed in 0, ranks:
            inputs = [noise(x.local.shape, first_seed + r) for r in range(ranks)]
            x[...] = bx.from_local(inputs[rank], before, shape)
            bx.compute(x)
            with bx.monitor() as monitor:
                require_close(exchange(x, -2.0).local, -2 * EXPECTED[kind](inputs, rank))
            assert [each.kind for plan in monitor.plans for each in plan.collectives] == [kind] and x.layout == before

    return Trial(lambda i: exchange(x, (-0.5, 2.0)[i % 2]).local.max(), check)


def with_reshard(kind, nbytes):
    import boxing as bx

    shape, (before, after) = whole_shape(nbytes), map(bx.Mesh(x=RANKS).layout, placements(kind))
    x = bx.from_local(np.zeros(shape, np.float32)[before.slices(shape, bx.rank())].copy(), before, shape)
    return cycle(kind, x.local, lambda: bx.reshard(x, after).local)


def swap_and_add(comm, whole):
    """A reduce-scatter of two ranks, at which the libraries' own is slow."""
    peer = 1 - comm.rank
    mine, theirs, result = whole[comm.rank : comm.rank + 1], whole[peer : peer + 1], whole[:1].copy()
    sent, received = [theirs, "f"], [result, "f"]

    def exchange():
        comm.Sendrecv(sent, peer, 0, received, peer)
        return np.add(result, mine, result)

    return cycle("reduce_scatter", whole, exchange)


def with_mpi4py(kind, nbytes, in_place=False, persistent=False, by_hand=False):
    from mpi4py import MPI

    comm = MPI.COMM_WORLD
    whole = np.zeros(whole_shape(nbytes), np.float32)
    if by_hand and kind == "reduce_scatter":
        return swap_and_add(comm, whole)
    if kind == "all_reduce":
        name, source = "Allreduce", whole
        received = result = whole if in_place else whole.copy()
    elif kind == "reduce_scatter":
        name, source = "Reduce_scatter_block", whole
        received = whole if in_place else whole[:1].copy()
        result = received[:1]
    elif kind == "all_gather":
        name, received, result = "Allgather", whole, whole
        source = whole[comm.rank : comm.rank + 1] if in_place else whole[:1].copy()
    else:
        name, source = "Alltoall", whole[:1]
        received = source if in_place else source.copy()
        result = received.reshape(RANKS, 1, -1)
    sent, received = MPI.IN_PLACE if in_place else [source, MPI.FLOAT], [received, MPI.FLOAT]

    if persistent:
        request = getattr(comm, f"{name}_init")(sent, received)

        def restart():
            request.Start()
            request.Wait()
            return result

        return cycle(kind, source, restart, close=request.Free)

    collective = getattr(comm, name)

    def exchange():
        collective(sent, received)
        return result

    return cycle(kind, source, exchange)


def cases(*sizes):
    return {f"{kind}-{size}": {"kind": kind, "nbytes": SIZES[size]} for size in sizes for kind in EXPECTED}


CONTESTANTS = [
    # Donating the input is boxing's IN_PLACE.
    Contestant("boxing", with_boxing, BOTH_MPIS, {"kept": {}, "donated": {"donate": True}}),
    Contestant(
        "mpi4py",
        with_mpi4py,
        EVERY_MPI,
        {
            "two-buffers": {},
            "in-place": {"in_place": True},
            "persistent": {"persistent": True},
            "tuned": {"in_place": True, "persistent": True, "by_hand": True},
        },
    ),
]

BENCHMARKS = [
    Benchmark(
        "exchange",
        "write, exchange, read",
        cases("256KiB", "4MiB", "64MiB"),
        CONTESTANTS,
        targets={"mpi4py": 0.95},
        mean_targets={"mpi4py": 1.5},
    ),
    Benchmark(
        "array_exchange",
        "the same through bx.Array",
        cases("256KiB", "4MiB", "64MiB"),
        [Contestant("boxing", with_arrays, BOTH_MPIS, {"lazy": {}, "jit": {"jit": True}}), CONTESTANTS[1]],
        targets={"mpi4py": 1},
        mean_targets={"mpi4py": 1.7},
    ),
    Benchmark(
        "reshard",
        "the same through bx.reshard, whose results are private",
        cases("256KiB", "4MiB", "64MiB"),
        [Contestant("boxing", with_reshard, BOTH_MPIS), CONTESTANTS[1]],
    ),
    Benchmark("latency", "write, exchange, read a small tensor", cases("4KiB"), CONTESTANTS, {"mpi4py": 1.5}),
]
