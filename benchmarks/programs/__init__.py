"""Programs in plain NumPy, as scientists write them. Each has `run(n, steps)`."""

import types
from pathlib import Path
from typing import NamedTuple

import numpy as np


class Sizes(NamedTuple):
    small: int
    """Just large enough for the arrays to be split."""
    large: int
    steps: int
    """At the large size."""
    exact: bool = False
    """Whether it has no float reduction, so that it must give NumPy's bits."""


PROGRAMS = {
    "conjugate_gradients": Sizes(131, 1500, 60),
    "jacobi": Sizes(134, 2000, 60, exact=True),
    "heat3d": Sizes(29, 160, 40, exact=True),
    "fdtd": Sizes(131, 1500, 60, exact=True),
    "cavity": Sizes(134, 1000, 20, exact=True),
    "lattice_boltzmann": Sizes(131, 500, 20),
    "nbody": Sizes(131, 1500, 20),
    "mandelbrot": Sizes(131, 1000, 60, exact=True),
    "floyd_warshall": Sizes(131, 1500, 300, exact=True),
    "black_scholes": Sizes(17_003, 1_000_000, 20),
    "langevin": Sizes(17_003, 1_000_000, 60, exact=True),
    "kmeans": Sizes(17_003, 300_000, 10),
    "logistic_regression": Sizes(17_003, 400_000, 60),
    "wave": Sizes(134, 2000, 60, exact=True),
    "game_of_life": Sizes(131, 3000, 60, exact=True),
    "gray_scott": Sizes(131, 1200, 40, exact=True),
    "shallow_water": Sizes(131, 1500, 50, exact=True),
    "power_iteration": Sizes(131, 4000, 60),
    "burgers": Sizes(17_003, 1_000_000, 20, exact=True),
    "ising": Sizes(131, 1200, 30, exact=True),
    "matrix_factorisation": Sizes(2_051, 200_000, 30),
    "particle_in_cell": Sizes(17_003, 1_000_000, 20),
}


def load(name, module="numpy"):
    """The program, with its `import numpy as np` changed to name this module."""
    path = Path(__file__).with_name(f"{name}.py")
    program = types.ModuleType(name)
    exec(compile(path.read_text().replace("import numpy as", f"import {module} as"), path, "exec"), vars(program))
    return program


class _OurDraws:
    """Stands for `np.random` or a generator, and gives our draws as NumPy's arrays."""

    def __init__(self, source):
        self._source = source

    def __getattr__(self, name):
        def draw(*args, **kwargs):
            made = getattr(self._source, name)(*args, **kwargs)
            return _OurDraws(made) if name == "default_rng" else made if made is None else made.numpy()

        return draw


def reference(name):
    """The program on NumPy, but with the random numbers that it gets on lazy arrays."""
    import boxing.numpy

    program = load(name)
    program.np = types.SimpleNamespace(**{**vars(np), "random": _OurDraws(boxing.numpy.random)})
    return program


def results(returned):
    return list(returned) if isinstance(returned, tuple) else [returned]
