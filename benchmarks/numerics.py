"""A 3-D transform, a sort, a QR factorisation and a sparse solve, against NumPy and scipy on the same two cores."""

from dataclasses import replace

import numpy as np

from benchmarks.frame import ALONE, BOTH_MPIS, MPICH, RANKS, Benchmark, Contestant, Trial, noise, place, require_close

THREADED = replace(ALONE, variables={"OPENBLAS_NUM_THREADS": str(RANKS)})


def trial_of(x, source, compute, check, close=lambda: None):
    """Each step rewrites `x` from `source`, with a change of sign, and reads a sample of each result."""

    def run(i):
        np.multiply(source, (-1) ** i, out=x)
        return compute()

    return Trial(lambda i: [each.reshape(-1)[::1024].sum() for each in run(i)], lambda: check(*run(0)), close)


def own_rows(whole):
    rank, ranks = place()
    return np.array_split(whole, ranks)[rank]


def compiled(function, whole, check):
    """`function` takes the graph and the tensor. It and `check` work on rows that are split evenly."""
    import boxing as bx

    g, rows = bx.Graph(), bx.Mesh(x=RANKS).layout(bx.S(0))
    for number, result in enumerate(function(g, g.input("x", whole.shape, whole.dtype, rows, donate=True))):
        g.output(str(number), result, rows if len(result) == len(whole) else None)
    exe = bx.compile(g).load()

    def compute():
        exe.run()
        return list(exe.outputs.values())

    return trial_of(exe.inputs["x"], own_rows(whole), compute, check, exe.close)


def alone(function, whole, check):
    x = np.empty_like(whole)
    return trial_of(x, whole, lambda: function(x), check)


# A real transform, a filter, and the way back.


def damping(side):
    return np.exp(-np.arange(side // 2 + 1, dtype="float32") / side)


def check_filtered(side):
    def check(result):
        # The filter acts along the last axis alone, so the other transforms cancel.
        require_close(result, np.fft.irfft(np.fft.rfft(own_rows(noise((side,) * 3, 0))) * damping(side)))

    return check


def fft_in_boxing(side):
    def round_trip(g, x):
        return [np.fft.irfftn(np.fft.rfftn(x) * damping(side))]

    return compiled(round_trip, noise((side,) * 3, 0), check_filtered(side))


def fft_in_scipy(side):
    from scipy import fft

    def round_trip(x):
        spectrum = fft.rfftn(x, workers=RANKS)
        spectrum *= damping(side)
        return [fft.irfftn(spectrum, workers=RANKS, overwrite_x=True)]

    return alone(round_trip, noise((side,) * 3, 0), check_filtered(side))


def fft_in_slabs(side):
    from mpi4py.MPI import COMM_WORLD
    from scipy import fft

    source, slab, half = own_rows(noise((side,) * 3, 0)), side // RANKS, side // 2 + 1
    x, (sent, received) = np.empty_like(source), np.empty((2, RANKS, slab, slab, half), "complex64")

    def round_trip():
        planes = fft.rfft2(x)
        blocks = planes.reshape(slab, RANKS, slab, half).swapaxes(0, 1)
        sent[...] = blocks
        COMM_WORLD.Alltoall(sent, received)
        lines = fft.fft(received.reshape(side, slab, half), axis=0, overwrite_x=True)
        lines *= damping(side)
        COMM_WORLD.Alltoall(fft.ifft(lines, axis=0, overwrite_x=True), sent)
        blocks[...] = sent
        return [fft.irfft2(planes, overwrite_x=True)]

    return trial_of(x, source, round_trip, check_filtered(side))


# Sorting.


def values_to_sort(length, dtype):
    return np.random.default_rng(0).standard_normal(length, dtype)


def check_sorted(whole):
    return lambda result: np.testing.assert_array_equal(result, own_rows(np.sort(whole)))


def sort_in_boxing(length, dtype):
    whole = values_to_sort(length, dtype)
    return compiled(lambda g, x: [np.sort(x)], whole, check_sorted(whole))


def sort_in_numpy(length, dtype):
    whole = values_to_sort(length, dtype)
    return alone(lambda x: [np.sort(x)], whole, check_sorted(whole))


# QR.


def check_factors(whole):
    def check(q, r):
        require_close(q @ r, own_rows(whole), 1e-12)
        require_close(r, np.triu(r), 0)
        require_close(r.T @ r, whole.T @ whole, 1e-12)

    return check


def qr_in_boxing(shape):
    whole = noise(shape, 0).astype("float64")
    return compiled(lambda g, x: np.linalg.qr(x), whole, check_factors(whole))


def qr_in_numpy(shape):
    whole = noise(shape, 0).astype("float64")
    return alone(np.linalg.qr, whole, check_factors(whole))


# Conjugate gradients on the 5-point Laplacian.


def poisson(side):
    from scipy.sparse import diags_array, kronsum

    line = diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return kronsum(line, line, "csr"), noise(side**2, 0).astype("float64")


def scipy_solution(matrix, b, steps):
    from scipy.sparse.linalg import cg

    return cg(matrix, b, rtol=0, maxiter=steps)[0]


def cg_in_boxing(side, steps):
    """On lazy arrays, with the test for convergence that scipy's loop has too."""
    import boxing as bx

    matrix, whole = poisson(side)
    a, source = bx.asarray(matrix), bx.asarray(whole)

    def solve(i):
        r = (-1.0) ** i * source
        x, p, squares = np.zeros_like(r), r.copy(), r @ r
        for _ in range(steps):
            if squares == 0:
                break
            q = a @ p
            alpha = squares / (p @ q)
            x += alpha * p
            r -= alpha * q
            squares, before = r @ r, squares
            p = r + squares / before * p
        return x

    return Trial(
        lambda i: solve(i).local[::1024].sum(),
        lambda: require_close(solve(0).numpy(), scipy_solution(matrix, whole, steps), 1e-9),
    )


def cg_in_scipy(side, steps):
    matrix, whole = poisson(side)

    def check(x):
        assert x @ (matrix @ x) / 2 - x @ whole < 0, "the energy has not fallen"

    return alone(lambda b: [scipy_solution(matrix, b, steps)], whole, check)


BENCHMARKS = [
    Benchmark(
        "fft",
        "rfftn of a float32 cube, a filter, and irfftn, against scipy.fft with 2 workers and hand-written slabs",
        {"256^3": {"side": 256}},
        [
            Contestant("boxing", fft_in_boxing, (MPICH,)),
            Contestant("scipy", fft_in_scipy, (ALONE,)),
            Contestant("mpi4py", fft_in_slabs, BOTH_MPIS),
        ],
        targets={"scipy": 1.0, "mpi4py": 1.1},
    ),
    Benchmark(
        "sort",
        "np.sort of 50 million normal values",
        {dtype: {"length": 50_000_000, "dtype": dtype} for dtype in ("float32", "float64")},
        [Contestant("boxing", sort_in_boxing, (MPICH,)), Contestant("numpy", sort_in_numpy, (ALONE,))],
        targets={"numpy": 1.5},
    ),
    Benchmark(
        "qr",
        "both factors of a tall float64 matrix, against NumPy with 2 threads",
        {"2000000x32": {"shape": (2_000_000, 32)}},
        [Contestant("boxing", qr_in_boxing, (MPICH,)), Contestant("numpy", qr_in_numpy, (THREADED,))],
        targets={"numpy": 3.5},
    ),
    Benchmark(
        "conjugate_gradients",
        "100 steps on a float64 5-point CSR matrix, against scipy's cg with 1 or 2 threads",
        {"1024^2": {"side": 1024, "steps": 100}},
        [
            Contestant("boxing", cg_in_boxing, (MPICH,)),
            Contestant(
                "scipy",
                cg_in_scipy,
                (THREADED, replace(ALONE, name="one-thread", variables={"OPENBLAS_NUM_THREADS": "1"})),
            ),
        ],
        targets={"scipy": 1.7},
    ),
]
