"""The quick ways of the local kernels give what NumPy's plain ones do."""

import numpy as np
import pytest

import boxing as bx
from tests.frontend.support import assert_same, simulated


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "uint64"])
def test_argsort_keeps_ties_in_order(dtype):
    rng = np.random.default_rng(0)
    tied = rng.integers(0, 9, (150, 131)).astype(dtype)
    if tied.dtype.kind == "f":
        tied = rng.choice(np.array([-0.0, 0.0, np.nan, -np.nan, np.inf, -np.inf, 1], dtype), tied.shape)
    with simulated():
        for x in tied, rng.permutation(tied.size).astype(dtype).reshape(tied.shape), np.sort(tied)[:, ::-1]:
            for axis in 0, 1, None:
                assert_same(np.argsort(bx.asarray(x), axis), np.argsort(x, axis, kind="stable"))


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("dtypes", ["dd", "fd", "df", "ff"])
def test_searching_even_edges(side, dtypes):
    rng, edges = np.random.default_rng(0), np.linspace(-1.3, 2.9, 43).astype(dtypes[0])
    near = edges.astype(dtypes[1])
    special = [near, np.nextafter(near, 9), np.nextafter(near, -9), [np.nan, np.inf, -np.inf, 1e38, -0.0]]
    values = rng.permutation(np.concatenate([*special, rng.normal(1, 2, 200_000)]).astype(dtypes[1]))
    with simulated():
        assert_same(np.searchsorted(edges, bx.asarray(values), side), np.searchsorted(edges, values, side))
