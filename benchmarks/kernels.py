"""Memory-bound work on a square tensor split by rows: AdamW, softmax, RMS norm and the heat stencil.

An iteration writes a new row into every row of the input, runs, and reads the whole result. AdamW's input
is the gradient; its results are its state, which the next iteration reads.
"""

import numpy as np

from benchmarks.frame import (
    BOTH_MPIS,
    JAX,
    RANKS,
    Benchmark,
    Contestant,
    Trial,
    noise,
    place,
    require_close,
)
from benchmarks.frame.peers import jax_sharding

RATE, BETA1, BETA2, DECAY, EPSILON = 1e-3, 0.9, 0.999, 0.01, 1e-8
NORM_EPSILON = 1e-6
DIFFUSION = 0.2


def adamw(state, gradient, t, xp=np):
    p, m, v = state
    m = BETA1 * m + (1 - BETA1) * gradient
    v = BETA2 * v + (1 - BETA2) * gradient * gradient
    step = RATE / (1 - BETA1**t) * m / (xp.sqrt(v / (1 - BETA2**t)) + EPSILON)
    return (1 - RATE * DECAY) * p - step, m, v


def softmax(x, weight, xp=np):
    e = xp.exp(x - x.max(axis=-1, keepdims=True))
    return e * (1 / e.sum(axis=-1, keepdims=True))


def rms_norm(x, weight, xp=np):
    return x * (1 / xp.sqrt((x * x).mean(axis=-1, keepdims=True) + NORM_EPSILON)) * weight


def heat(u, weight, xp=np):
    centre = u[1:-1, 1:-1]
    return centre + DIFFUSION * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * centre)


def adamw_in_place(state, gradient, t, scratch):
    p, m, v = state
    m *= BETA1
    m += np.multiply(gradient, 1 - BETA1, out=scratch)
    v *= BETA2
    v += np.multiply(np.square(gradient, out=scratch), 1 - BETA2, out=scratch)
    correction = (1 - BETA2**t) ** 0.5
    np.add(np.sqrt(v, out=scratch), EPSILON * correction, out=scratch)
    p *= 1 - RATE * DECAY
    p -= np.multiply(np.divide(m, scratch, out=scratch), RATE * correction / (1 - BETA1**t), out=scratch)


def softmax_in_place(x, weight, out):
    np.exp(np.subtract(x, x.max(axis=-1, keepdims=True), out=out), out=out)
    return np.multiply(out, 1 / out.sum(axis=-1, keepdims=True), out=out)


def rms_norm_in_place(x, weight, out):
    scale = (np.vecdot(x, x) / x.shape[1] + NORM_EPSILON) ** -0.5
    return np.multiply(np.multiply(x, scale[:, None], out=out), weight, out=out)


def heat_in_place(u, weight, out):
    np.multiply(u[1:-1, 1:-1], 1 / DIFFUSION - 4, out=out)
    for neighbour in u[:-2, 1:-1], u[2:, 1:-1], u[1:-1, :-2], u[1:-1, 2:]:
        out += neighbour
    return np.multiply(out, DIFFUSION, out=out)


IN_PLACE = {softmax: softmax_in_place, rms_norm: rms_norm_in_place, heat: heat_in_place}


def my_rows(whole):
    rank, ranks = place()
    return np.array_split(whole, ranks)[rank]


def norm_weight(n):
    return noise(n, 1)


def initial_state(n):
    return [noise((n, n), 2), np.zeros((n, n), np.float32), np.zeros((n, n), np.float32)]


def stateless(kernel, n, run, read=np.max, **rest):
    """`run(rows)` broadcasts `rows` into this rank's input, and returns its result."""
    rows = noise((16, n), 3)

    def check():
        x = noise((n, n), 0)
        require_close(run(my_rows(x)), my_rows(kernel(x, norm_weight(n))))

    return Trial(lambda i: read(run(rows[i % 16])), check, **rest)


def stateful(n, run, copy_state, **rest):
    """`run(rows, t)` broadcasts `rows` into this rank's gradient, and makes update number `t`."""
    rows = noise((16, n), 3)

    def check():
        gradient = my_rows(noise((n, n), 0))
        expected = adamw(copy_state(), gradient, 3)
        run(gradient, 3)
        for actual, wanted in zip(copy_state(), expected, strict=True):
            require_close(actual, wanted)

    return Trial(lambda i: run(rows[i % 16], i + 1), check, **rest)


def record(kernel, n):
    import boxing as bx

    mesh, g = bx.Mesh(x=RANKS), bx.Graph()
    rows, whole = mesh.layout(bx.S(0)), mesh.layout(bx.B)
    x = g.input("x", (n, n), "float32", rows)
    if kernel is adamw:
        inits = {"p": noise((n, n), 2), "m": 0.0, "v": 0.0}
        state = [g.variable(name, (n, n), "float32", rows, init=init) for name, init in inits.items()]
        for variable, new in zip(state, adamw(state, x, g.input("t", (), "float32", whole))):
            g.assign(variable, new)
    elif kernel is softmax:
        g.output("y", bx.nn.softmax(x, axis=-1), rows)
    elif kernel is rms_norm:
        weight = g.variable("weight", (n,), "float32", whole, init=norm_weight(n))
        g.output("y", bx.nn.rms_norm(x, weight, eps=NORM_EPSILON), rows)
    else:
        g.output("y", heat(x, None), rows)
    return g


def with_boxing(kernel, n):
    import boxing as bx

    exe = bx.compile(record(kernel, n)).load()
    x = exe.inputs["x"]

    def update(rows, t):
        x[...], exe.inputs["t"][...] = rows, t
        exe.run()

    def run(rows):
        x[...] = rows
        exe.run()
        return exe.outputs["y"]

    if kernel is adamw:
        return stateful(n, update, lambda: [exe.variables[name].local for name in "pmv"], close=exe.close)
    return stateless(kernel, n, run, close=exe.close)


def with_numpy(kernel, n, in_place=False):
    from mpi4py import MPI

    comm = MPI.COMM_WORLD
    # The stencil keeps one halo row for each neighbouring rank.
    above, below = (kernel is heat and 0 <= comm.rank + side < comm.size for side in (-1, 1))
    padded = np.zeros((above + n // RANKS + below, n), np.float32)
    x, weight = padded[above : len(padded) - below], norm_weight(n)
    out = np.zeros_like(padded[1:-1, 1:-1] if kernel is heat else x)
    state = [my_rows(whole).copy() for whole in initial_state(n)] if kernel is adamw else []

    def update(rows, t):
        x[...] = rows
        if in_place:
            adamw_in_place(state, x, t, out)
        else:
            state[:] = adamw(state, x, t)

    def run(rows):
        x[...] = rows
        if above:
            comm.Sendrecv(x[0], comm.rank - 1, recvbuf=padded[0], source=comm.rank - 1)
        if below:
            comm.Sendrecv(x[-1], comm.rank + 1, recvbuf=padded[-1], source=comm.rank + 1)
        return IN_PLACE[kernel](padded, weight, out) if in_place else kernel(padded, weight)

    if kernel is adamw:
        return stateful(n, update, lambda: [array.copy() for array in state])
    return stateless(kernel, n, run)


def with_jax(kernel, n):
    """Writing and reading are programs of their own: parallel, like the ranks', but not fused away."""
    import jax
    import jax.numpy as jnp

    split = jax_sharding("x")
    write = jax.jit(lambda rows: jnp.broadcast_to(rows, (n, n)), out_shardings=split)
    if kernel is not adamw:
        compute = jax.jit(lambda x, weight: kernel(x, weight, jnp), out_shardings=split)
        weight, read = jax.device_put(norm_weight(n), jax_sharding()), jax.jit(jnp.max)
        return stateless(kernel, n, lambda rows: compute(write(rows), weight), lambda y: float(read(y)))

    compute = jax.jit(lambda *arguments: adamw(*arguments, jnp), out_shardings=split, donate_argnums=0)
    state = jax.device_put([array.copy() for array in initial_state(n)], split)

    def update(rows, t):
        state[:] = jax.block_until_ready(compute(state, write(rows), np.float32(t)))

    return stateful(n, update, lambda: [np.array(array.copy()) for array in state])


BENCHMARKS = [
    Benchmark(
        "kernels",
        "16 million elements, against plain NumPy, NumPy with out=, and JAX",
        {kernel.__name__: {"kernel": kernel, "n": 4096} for kernel in (adamw, softmax, rms_norm, heat)},
        [
            Contestant("boxing", with_boxing, BOTH_MPIS),
            Contestant("numpy", with_numpy, BOTH_MPIS),
            Contestant("numpy-out", with_numpy, BOTH_MPIS, {"": {"in_place": True}}),
            Contestant("jax", with_jax, (JAX,)),
        ],
        targets={"numpy": 2},
    )
]
