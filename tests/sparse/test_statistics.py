import copy
import tracemalloc
import warnings

import numpy as np
import pytest
import scipy.sparse as sp

import boxing as bx
from boxing import S
from boxing.errors import LimitError
from tests.sparse.support import assert_close, cuml_cases, line

RNG = np.random.default_rng(0)
DENSE = RNG.integers(-4, 5, (7, 4)) * (RNG.random((7, 4)) < 0.6) * 1.0
W, R = RNG.normal(size=(4, 2)), RNG.normal(size=7)
# Rows 0 and 6 repeat columns out of order, row 3 stores a zero, and row 5 has two entries that cancel.
MESSY = sp.csr_array(([1.0, 2, 3, 4, 0, 5, -5, 6, 7, 8], [3, 0, 3, 1, 2, 1, 1, 2, 2, 0], [0, 4, 4, 4, 5, 5, 7, 10]))
MATRICES = {
    "ordinary": sp.csr_array(DENSE),
    "the first rank all zeros": sp.csr_array(DENSE * (np.arange(7) >= 4)[:, None]),
    "values on the first rank alone": sp.csr_array(DENSE * (np.arange(7) == 0)[:, None]),
    "all ranks all zeros": sp.csr_array((7, 4)),
    "duplicate and unsorted": MESSY,
    "duplicate and unsorted coordinates": sp.coo_array(([1.0, 2, 3, 4], ([6, 0, 6, 0], [1, 3, 1, 0])), (7, 4)),
}


def everything(rows, capacity=DENSE.size):
    g, whole = bx.Graph(), rows.mesh.layout()
    x, dense = g.csr_input("x", (7, 4), "float64", rows, capacity=capacity), g.input("dense", (7, 4), "float64", rows)
    for ddof in 0, 1:
        g.output(f"sparse {ddof}", np.stack(bx.mean_stddev(x, ddof)), whole)
        g.output(f"dense {ddof}", np.stack(bx.mean_stddev(dense, ddof=ddof)), whole)
    g.output("x @ w", x @ W)
    g.output("x.T @ r", x.T @ R)
    return bx.compile(g)


def check(exe, x, dense):
    out = exe(x=x, dense=dense)
    for ddof in 0, 1:
        for kind in "sparse", "dense":
            assert_close(out[f"{kind} {ddof}"], np.stack([dense.mean(0), dense.std(0, ddof=ddof)]))
    assert_close(out["x @ w"], dense @ W)
    assert_close(out["x.T @ r"], dense.T @ R)


def moments(x, rows, transport="simulate", ddof=0):
    g = bx.Graph()
    if sp.issparse(x):
        lazy = g.csr_input("x", x.shape, x.dtype, rows, capacity=x.nnz)
    else:
        lazy = g.input("x", x.shape, x.dtype, rows)
    g.output("both", np.stack(bx.mean_stddev(lazy, ddof)))
    with bx.compile(g).load(transport=transport) as exe:
        return exe(x=x)["both"].numpy()


def test_ranks_with_no_values_or_no_rows_run_the_same_plan(transport):
    mesh = line(transport)
    none = [0] * (mesh.size - 2)
    for split in S(0), S(0, sizes=[0, *none, 7]), S(0, sizes=[6, *none, 1]):
        with everything(mesh.layout(split)).load(transport=transport) as exe:
            for matrix in MATRICES.values():
                check(exe, matrix, matrix.toarray())


def test_cumls_cases_have_their_means_and_deviations(transport):
    for case in cuml_cases()["cases"]:
        for dtype in np.atleast_1d(case["upstream"]["dtype"]):
            dense, derived = np.array(case["upstream"]["X"], dtype), case["derived"]
            for x in dense, sp.csr_matrix(dense):
                found = moments(x, line(transport).layout(S(0)), transport, ddof=1)
                assert found.dtype == dtype
                np.testing.assert_allclose(found, [derived["mean"], derived["stddev_ddof1"]], 1e-7)


def test_a_constant_float32_column_has_exactly_its_value_and_no_deviation(transport):
    dense = np.full((30_001, 2), 1000.1, "float32")
    dense[::2, 1] = np.nextafter(dense[0, 1], 2000)
    for x in dense, sp.csr_array(dense):
        mean, stddev = moments(x, line(transport).layout(S(0)), transport)
        assert (mean[0], stddev[0]) == (np.float32(1000.1), 0)
        np.testing.assert_allclose(stddev[1], dense[:, 1].astype("float64").std(), 1e-6)


def test_overflow_on_one_rank_gives_every_rank_the_size_needed(transport):
    rows = line(transport).layout(S(0))
    full = np.ones((rows.mesh.size, 9)) * (np.arange(rows.mesh.size) == 1)[:, None]
    for use in (
        lambda x: bx.mean_stddev(x)[0],
        lambda x: x @ np.ones(9),
        lambda x: x.T @ np.ones(len(full)),
    ):
        g = bx.Graph()
        total = g.variable("total", (), "float64", rows.mesh.layout(), init=0)
        g.assign(total, total + 1 + 0 * use(g.csr_input("x", full.shape, "float64", rows, capacity=8)).sum())
        with bx.compile(g).load(transport=transport) as exe:
            with pytest.raises(LimitError, match=r'"x" has 9 stored values on rank 1, .* is 8 a rank.*capacity=9 or'):
                exe(x=sp.csr_array(full))
            exe(x=sp.csr_array(full * (np.arange(9) > 0)))
            assert float(exe.variables["total"]) == 1


def test_shards_give_what_the_whole_matrix_gives(transport):
    rows = line(transport).layout(S(0))
    shards = {rank: sp.coo_array(DENSE[rows.slices((7, 4), rank)]) for rank in rows.mesh.ranks}
    with everything(rows).load(transport=transport) as exe:
        check(exe, shards, DENSE)
        if transport != "simulate":
            check(exe, bx.from_shards(shards, rows, (7, 4)), DENSE)
    if transport != "simulate":
        x = bx.from_local(sp.csr_array(DENSE[: 7 * (bx.rank() == 1)]), rows)
        assert isinstance(x, bx.Array) and x.shape == (7, 4) and x.local is x[bx.rank()]
        with everything(x.layout).load(transport=transport) as exe:
            check(exe, x, DENSE)


def test_sparse_shards_make_an_array_that_maps_ranks_to_them():
    rows = bx.Mesh(x=3).layout(S(0))
    shards = {rank: sp.csr_array(DENSE[rows.slices((7, 4), rank)]) for rank in range(3)}
    x = bx.from_shards(shards, rows, (7, 4))
    assert isinstance(x, bx.Array) and (x.shape, x.dtype, x.layout) == ((7, 4), DENSE.dtype, rows)
    assert list(x) == [0, 1, 2] and 3 not in x and x[1] is dict(x)[1] is shards[1] and "[7, 4]" in str(x)
    with everything(rows).load(transport="simulate") as exe:
        check(exe, x, DENSE)
    for dense_use in bx.Array.numpy, np.asarray:
        with pytest.raises(bx.BoxingError, match="no dense value"):
            dense_use(x)


def test_every_scipy_format_is_read_and_left_unchanged():
    with everything(bx.Mesh(x=3).layout(S(0))).load(transport="simulate") as exe:
        for name in "csr", "csc", "coo", "bsr", "lil", "dok", "dia":
            for kind in "array", "matrix":
                check(exe, getattr(sp, f"{name}_{kind}")(DENSE), DENSE)
        for messy in MESSY, MESSY.tocsc(), MESSY.tocoo():
            given = copy.deepcopy(messy)
            given.data.flags.writeable = False
            check(exe, given, messy.toarray())
            assert given.data.tolist() == messy.data.tolist() and given.nnz == 10


def test_capacity_counts_duplicates_once():
    with everything(bx.Mesh(x=1).layout(S(0)), capacity=7).load(transport="simulate") as exe:
        check(exe, MESSY, MESSY.toarray())


@pytest.mark.parametrize(
    ("dense", "ddof"),
    [
        (1e9 + DENSE, 0),
        (DENSE.astype("int64"), 1),
        (np.array([[1, np.nan, np.inf, np.inf], [0, 1, 2, -np.inf], [2, 0, 0, 0]]), 0),
        (DENSE[:1], 1),
        (DENSE[:2], 3),
        (DENSE[:0], 0),
        (DENSE[:, :0], 0),
    ],
)
def test_moments_are_numpys_for_odd_values_and_shapes(dense, ddof):
    with warnings.catch_warnings(action="ignore"):
        expected = np.stack([dense.mean(0), dense.std(0, ddof=ddof)])
    for x in dense, sp.csr_array(dense):
        np.testing.assert_allclose(moments(x, bx.Mesh(x=3).layout(S(0)), ddof=ddof), expected, 1e-7, strict=True)


def test_the_mean_of_four_float16_60000s_is_60000():
    assert moments(np.full((4, 1), 60000, "float16"), bx.Mesh(x=2).layout(S(0))).tolist() == [[60000], [0]]


def test_standardising_a_dense_matrix_has_a_gradient():
    g = bx.Graph()
    x = g.input("x", (7, 4), "float64", bx.Mesh(x=3).layout(S(0)))
    mean, stddev = bx.mean_stddev(x, 1)
    g.output("gradient", bx.grad(mean @ W[:, 0] + stddev @ W[:, 1], [x])[0])
    expected = W[:, 0] / 7 + W[:, 1] * (DENSE - DENSE.mean(0)) / (6 * DENSE.std(0, ddof=1))
    assert_close(bx.compile(g).simulate(x=DENSE)["gradient"], expected)


def test_a_long_float32_column_is_summed_without_drift():
    x = sp.csr_array(np.full((300_000, 1), 0.1, "float32"))
    g = bx.Graph()
    lazy = g.csr_input("x", x.shape, "float32", bx.Mesh(x=2).layout(S(0)), capacity=150_000)
    g.output("y", lazy.T @ np.ones(300_000, "float32"))
    np.testing.assert_allclose(bx.compile(g).simulate(x=x)["y"].numpy(), np.float32([30_000]), 1e-7, strict=True)


def test_a_matrix_of_80_gigabytes_if_dense_takes_a_few_megabytes():
    n = 100_000
    x = sp.eye_array(n, format="csr")
    moments(x[:2], bx.Mesh(x=2).layout(S(0)))
    tracemalloc.start()
    mean, stddev = moments(x, bx.Mesh(x=2).layout(S(0)))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 60e6
    np.testing.assert_allclose([mean, stddev], [[1 / n] * n, [(n - 1) ** 0.5 / n] * n])
