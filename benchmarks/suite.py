"""The plain NumPy programs of benchmarks/programs, once they are warm. An iteration is a whole program.

Ours run as lazy arrays, so recording is included. JAX runs ports by hand. Dask and Heat run the same source with the
import changed, and so only those programs that they can. Checks run a few steps on NumPy, with the same random numbers.
"""

import itertools
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np

from benchmarks.frame import MPICH, RANKS, Benchmark, Contestant, Launcher, Trial, require_close
from benchmarks.programs import PROGRAMS, load, reference, results

CHECKED_STEPS = 4
THREADS = {"OMP_NUM_THREADS": str(RANKS), "OPENBLAS_NUM_THREADS": str(RANKS)}
NUMPY = Launcher("threads", ranks=1, variables=THREADS)
JAX = Launcher("cpu", "arrays", ranks=1, variables={"JAX_PLATFORMS": "cpu"})
DASK = Launcher("threads", "arrays", ranks=1, variables=MPICH.variables)
HEAT = Launcher("mpich", "arrays", flags=MPICH.flags, variables=MPICH.variables)

# The others fail there, give other values, or take over 20 s a call.
ON_DASK = ("black_scholes", "kmeans", "logistic_regression", "matrix_factorisation", "particle_in_cell")
ON_HEAT = ("conjugate_gradients", "jacobi", "fdtd", "cavity", "nbody", "mandelbrot", "gray_scott")


def trial(name, run, expected, to_numpy=np.asarray):
    """`run(n, steps)` gives the finished results, and `expected()` the program that must agree with it."""
    sizes = PROGRAMS[name]

    def check():
        wanted = results(expected().run(sizes.large, CHECKED_STEPS))
        for actual, each in zip(run(sizes.large, CHECKED_STEPS), wanted, strict=True):
            require_close(to_numpy(actual).astype(float), np.asarray(each, float))

    return Trial(lambda _: run(sizes.large, sizes.steps), check)


def with_module(name, module, **changes):
    """The program, with `np` standing for this module."""
    program = load(name)
    program.np = SimpleNamespace(**{**vars(module), **changes})
    return program


def with_boxing(name):
    from mpi4py import MPI

    import boxing as bx

    program = load(name, "boxing.numpy")

    def run(n, steps):
        made = results(program.run(n, steps))
        bx.compute(made)
        MPI.COMM_WORLD.Barrier()
        return made

    return trial(name, run, partial(reference, name), lambda array: array.numpy())


def with_numpy(name):
    program, sizes = load(name), PROGRAMS[name]
    return Trial(lambda _: program.run(sizes.large, sizes.steps), check=lambda: None)


def generator(normal, uniform, integers):
    """Stands for `np.random`, and for its generators, as far as the programs use them."""

    def shaped(draw):
        return lambda size, *args, **options: draw(size if isinstance(size, tuple) else (size,), *args, **options)

    made = SimpleNamespace(
        seed=lambda _: None,
        default_rng=lambda _: made,
        randn=shaped(normal),
        standard_normal=shaped(normal),
        random=shaped(uniform),
        uniform=lambda low, high, size: shaped(uniform)(size, low, high),
        integers=lambda low, high, size, **options: shaped(integers)(size, low, high, **options),
    )
    return made


def with_jax(name):
    import jax

    from benchmarks import _jax_programs as ports

    key, port = jax.random.key(0), jax.jit(getattr(ports, name), static_argnums=(1, 2))

    def expected():
        turns = itertools.count()

        def as_numpy(draw):
            return lambda *args, **options: np.array(draw(key, next(turns), *args, **options))

        return with_module(name, np, random=generator(*map(as_numpy, (ports.normal, ports.uniform, ports.integers))))

    return trial(name, lambda n, steps: results(jax.block_until_ready(port(key, n, steps))), expected)


def with_dask(name, chunk):
    import dask
    import dask.array as da

    program = with_module(name, da)

    def on_dask(function):
        def call(*args):
            with dask.config.set({"array.chunk-size": chunk, "scheduler": "threads", "num_workers": RANKS}):
                return function(*args)

        return call

    def expected():
        rng = {}

        def draw(method):
            return lambda *args, **options: on_dask(lambda: getattr(rng[0], method)(*args, **options).compute())()

        random = SimpleNamespace(**{each: draw(each) for each in ("standard_normal", "random", "uniform", "integers")})
        random.default_rng = lambda seed: rng.update({0: da.random.default_rng(seed)}) or random
        return with_module(name, np, random=random)

    return trial(name, on_dask(lambda n, steps: dask.compute(*results(program.run(n, steps)))), expected)


def with_heat(name):
    import heat as ht

    def split(make):
        """Heat's own defaults are float32, and a whole copy on every rank."""
        return lambda shape, dtype=ht.float64: make(shape, dtype=dtype, split=0 if np.prod(shape) > 1000 else None)

    def seeded(convert):
        def normal(shape):
            return convert(split(lambda shape, **options: ht.random.randn(*shape, **options))(shape))

        def uniform(shape, low=0, high=1):
            made = split(lambda shape, **options: ht.random.rand(*shape, **options))(shape)
            return convert(made if (low, high) == (0, 1) else low + (high - low) * made)

        def integers(shape, low, high, dtype=ht.int64):
            made = ht.random.randint(low, high, shape, dtype=ht.int64, split=0)
            return convert(made.astype(ht.types.canonical_heat_type(dtype)))

        ht.random.seed(0)
        return generator(normal, uniform, integers)

    def run(n, steps):
        constructors = {
            "zeros": split(ht.zeros),
            "ones": split(ht.ones),
            "full": lambda shape, value, dtype: ht.full(shape, value, dtype, split=0),
            "arange": partial(ht.arange, dtype=ht.float64, split=0),
            "linspace": partial(ht.linspace, dtype=ht.float64),
        }
        return results(with_module(name, ht, random=seeded(lambda x: x), **constructors).run(n, steps))

    def to_numpy(array):
        return array.numpy() if isinstance(array, ht.DNDarray) else np.asarray(array)

    return trial(name, run, lambda: with_module(name, np, random=seeded(to_numpy)), to_numpy)


def checked_later(prepare, name):
    """The frame checks a trial when it is prepared, which would leave nothing for `first_call` to compile."""
    trial, checks = prepare(name), [lambda: None]
    return replace(trial, check=lambda: checks.pop()() if checks else trial.check())


def cases(names):
    return {name: {"name": name} for name in names}


OURS = Contestant("boxing", with_boxing, (MPICH,))
BENCHMARKS = [
    Benchmark(
        "suite",
        "plain NumPy programs as lazy arrays",
        cases(PROGRAMS),
        [OURS, Contestant("numpy", with_numpy, (NUMPY,)), Contestant("jax", with_jax, (JAX,))],
        targets={"numpy": 0.95, "jax": 1},
        mean_targets={"numpy": 3.5, "jax": 2.5},
    ),
    Benchmark(
        "suite_dask",
        "those that run on Dask",
        cases(ON_DASK),
        [OURS, Contestant("dask", with_dask, (DASK,), {size: {"chunk": size} for size in ("4MiB", "32MiB")})],
        mean_targets={"dask": 5},
    ),
    Benchmark(
        "suite_heat",
        "those that run on Heat",
        cases(ON_HEAT),
        [OURS, Contestant("heat", with_heat, (HEAT,))],
        mean_targets={"heat": 5},
    ),
]
