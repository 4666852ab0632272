"""One call of a jitted `x + 1` on a small split array, until its result is ready."""

from benchmarks.frame import BOTH_MPIS, JAX, RANKS, Benchmark, Contestant, Trial, noise, require_close
from benchmarks.frame.peers import jax_sharding


def with_boxing(length):
    import boxing as bx

    f, x = bx.jit(lambda x: x + 1), bx.asarray(noise((length,), 0), bx.Mesh(x=RANKS).layout(bx.S(0)))
    return Trial(lambda i: f(x), lambda: require_close(f(x).numpy(), noise((length,), 0) + 1))


def with_jax(length):
    import jax

    f, x = jax.jit(lambda x: x + 1), jax.device_put(noise((length,), 0), jax_sharding("x"))
    return Trial(lambda i: f(x).block_until_ready(), lambda: require_close(f(x), noise((length,), 0) + 1))


BENCHMARKS = [
    Benchmark(
        "jit_call",
        "call a jitted x + 1",
        {"4KiB": {"length": 1024}},
        [Contestant("boxing", with_boxing, BOTH_MPIS), Contestant("jax", with_jax, (JAX,))],
        targets={"jax": 1},
    )
]
