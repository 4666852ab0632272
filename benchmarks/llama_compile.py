"""The time to compile SmolLM2's tensor-parallel AdamW step, beside `jax.jit` on the same unrolled model.

Each time is from a new process, so that no cache in memory helps, and leaves out imports. boxing's runs from
recording to a loaded executable on 2 ranks; JAX's from tracing to a compiled one on 2 devices.
"""

import subprocess
import sys
import tempfile
import time
from statistics import median

from benchmarks._llama import BATCH, DECAY, LENGTH, RATE, loss_of, smollm2, tensor_parallel
from benchmarks.frame import JAX, MPICH
from benchmarks.frame.environments import ROOT
from benchmarks.frame.peers import jax_sharding

ROUNDS = 3


def with_boxing():
    import boxing as bx
    from examples.llm.finetuning import record_training

    config, strategy, rank = smollm2()[1], tensor_parallel(), bx.rank()
    start = time.perf_counter()
    plan = bx.compile(record_training(config, strategy, BATCH, LENGTH))
    compiled = time.perf_counter()
    plan.load()
    if rank == 0:
        print(time.perf_counter() - start, compiled - start)


def with_jax():
    import jax
    import jax.numpy as jnp

    config = smollm2()[1]

    def step(weights, m, v, t, rows):
        loss, gradients = jax.value_and_grad(lambda w: loss_of(jnp, config, w, rows))(weights)
        scale = jnp.minimum(1, 1 / (jnp.sqrt(sum((g * g).sum() for g in gradients.values())) + 1e-6))
        m = {k: 0.9 * m[k] + 0.1 * scale * g for k, g in gradients.items()}
        v = {k: 0.999 * v[k] + 0.001 * (scale * g) ** 2 for k, g in gradients.items()}
        size, root = RATE / (1 - 0.9**t), jnp.sqrt(1 - 0.999**t)
        kept = {k: w if "norm" in k else w * (1 - RATE * DECAY) for k, w in weights.items()}
        return {k: w - size * m[k] / (jnp.sqrt(v[k]) / root + 1e-8) for k, w in kept.items()}, m, v, loss

    split = {
        name: jax_sharding(*("x" if dim in ("heads", "mlp", "vocab") else None for dim in dims))
        for name, (_, dims) in config.weights().items()
    }
    state = {name: jax.ShapeDtypeStruct(shape, "float32") for name, (shape, _) in config.weights().items()}
    scalar, rows = jax.ShapeDtypeStruct((), "float32"), jax.ShapeDtypeStruct((BATCH, LENGTH + 1), "int32")
    whole = jax_sharding()
    start = time.perf_counter()
    jitted = jax.jit(
        step, in_shardings=(*[split] * 3, whole, whole), out_shardings=(*[split] * 3, whole), donate_argnums=(0, 1, 2)
    )
    jitted.lower(state, state, state, scalar, rows).compile()
    print(time.perf_counter() - start)


def seconds(launcher, function, cache="off"):
    command = [*launcher.command(), "-m", "benchmarks.llama_compile", function.__name__]
    variables = launcher.process_variables() | {"BOXING_CACHE": cache}
    printed = subprocess.check_output(command, cwd=ROOT, env=variables, text=True, timeout=600)
    return [float(word) for word in printed.split()]


def second_over_first():
    with tempfile.TemporaryDirectory() as cache:
        first, second = (seconds(MPICH, with_boxing, cache)[0] for _ in range(2))
    return second / first


def main():
    shares = sorted(second_over_first() for _ in range(ROUNDS))
    print(f"  second process over first {median(shares):.2f} ({shares[0]:.2f} to {shares[-1]:.2f}), at most 0.25")
    rounds = [(*seconds(MPICH, with_boxing), *seconds(JAX, with_jax)) for _ in range(ROUNDS)]
    loaded, compiled, jitted = map(median, zip(*rounds))
    ratios = sorted(theirs / ours for ours, _, theirs in rounds)
    print(f"  boxing {loaded:.1f} s ({compiled:.1f} s before load), jax.jit {jitted:.1f} s")
    print(f"  jax/boxing {median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f}), target 1")


if __name__ == "__main__":
    globals()[sys.argv[1] if sys.argv[1:] else "main"]()
