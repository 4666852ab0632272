import warnings
from contextlib import contextmanager

import numpy as np

import boxing as bx

N = 131
"""An N x N array is just large enough to be split."""


@contextmanager
def simulated(mesh=3, **options):
    """Lazy arrays on several ranks, where a gather that warns is an error."""
    mesh = bx.Mesh(x=mesh) if isinstance(mesh, int) else mesh
    with warnings.catch_warnings(), bx.use(mesh, transport="simulate", **options):
        warnings.simplefilter("error", bx.BoxingWarning)
        yield mesh


def data(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape or (N, N))


def value(array):
    return array.numpy() if isinstance(array, bx.Array) else np.asarray(array)


def assert_same(got, expected):
    """Bit for bit."""
    if isinstance(expected, tuple | list):
        assert len(got) == len(expected)
        for pair in zip(got, expected):
            assert_same(*pair)
        return
    got, expected = value(got), np.asarray(expected)
    np.testing.assert_array_equal(got, expected, strict=True)
    if expected.dtype.kind == "f":
        assert np.array_equal(np.signbit(got) | np.isnan(got), np.signbit(expected) | np.isnan(expected))


def received(monitor):
    return sum(plan.bytes_received for plan in monitor.plans)
