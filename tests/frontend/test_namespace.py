"""`boxing.numpy` and its `random`."""

import numpy as np
import pytest
import scipy.stats

import boxing as bx
import boxing.numpy as bnp
from tests.frontend.support import N, assert_same, data, received, simulated
from tests.shared_job import on_ranks

CONSTRUCTORS = [
    lambda np, n: np.zeros((n, n), "int8"),
    lambda np, n: np.ones((n, n), order="F").reshape(-1),
    lambda np, n: np.full((n, n), np.arange(n)),
    lambda np, n: np.full(shape=n * n, fill_value=np.ones((n, n)).sum()),
    lambda np, n: (np.eye(n, k=1), np.identity(n), np.tri(n)),
    lambda np, n: np.arange(3, n * n + 3, dtype="float32"),
    lambda np, n: np.linspace(np.ones(2).sum(), 3, n * n, retstep=True),
    lambda np, n: (np.indices((n, n)), np.mgrid[:n, 0 : 1 : n * 1j], np.ogrid[:n, :n]),
    lambda np, n: np.fromfunction(lambda i, j: i * j, (n, n), dtype=int),
    lambda np, n: np.meshgrid(np.arange(n), np.arange(n + 1)),
    lambda np, n: (np.r_[0, np.ones(n * n), 1:3], np.c_[np.ones(n * n), np.arange(n * n)]),
    lambda np, n: np.array([np.ones(n * n), range(n * n)], "float32", ndmin=3),
    lambda np, n: np.array([np.ones((n, n)).sum(), 2]),
    lambda np, n: np.tile([1, 2], (n, n)),
    lambda np, n: np.add.outer(np.arange(n), np.arange(n)),
    lambda np, n: np.asfortranarray(np.eye(n)[1:]).ravel("K"),
]


@pytest.mark.parametrize("make", CONSTRUCTORS)
def test_constructors_give_numpys_values_and_send_nothing(make):
    with simulated():
        for n in 4, N:
            assert_same(make(bnp, n), make(np, n))
        assert_same(bx.jit(lambda: make(bnp, 4))(), make(np, 4))


def test_a_large_array_is_made_where_it_lies():
    with simulated(), bx.monitor() as monitor:
        bx.compute(made := bnp.eye(900) + bnp.random.default_rng(0).normal(size=(900, 900)))
    assert received(monitor) == 0 and monitor.plans[0].peak_bytes < made.nbytes


def test_it_has_all_of_numpys_names():
    for ours, theirs in (bnp, np), (bnp.linalg, np.linalg), (bnp.fft, np.fft):
        assert [name for name in theirs.__all__ if not hasattr(ours, name)] == []
    x = bnp.empty(3)
    assert x.__array_namespace__() is bnp and bnp.asarray(x) is x and not x.any()
    assert isinstance(x, bnp.ndarray) and isinstance(bnp.ndarray((2,)), bx.Array)
    assert type(bnp.array(["a"])) is type(bnp.zeros(2, object)) is type(bnp.sqrt(np.ones(2))) is np.ndarray
    assert bnp.sqrt(4.0) == 2 and bnp.finfo(x).eps == np.finfo(float).eps


def draws(mesh):
    with simulated(mesh):
        bnp.random.seed(5)
        rng = bnp.random.default_rng(5)
        made = [bnp.random.rand(N, N), bnp.random.randn(3), bnp.random.randint(9), rng.normal(1.0, 2.0, (N, N))]
        return [each.numpy() for each in (*made, rng.normal(1.0, 2.0, (N, N)), rng.permutation(N * N))]


def test_draws_are_the_same_on_any_mesh_and_follow_their_distributions():
    uniform, _, _, first, second, order = alone = draws(1)
    assert_same(draws(bx.Mesh(x=2, y=3)), alone)
    assert scipy.stats.kstest(uniform.ravel(), "uniform").pvalue > 0.001
    assert scipy.stats.kstest((first - second).ravel(), "norm", (0, 8**0.5)).pvalue > 0.001
    assert_same(np.sort(order), np.arange(N * N))


def test_each_draw_advances_under_jit_too():
    with simulated():
        eager, rng = bnp.random.default_rng(1), bnp.random.default_rng(1)
        f = bx.jit(lambda scale: rng.normal(0.0, scale, (N, N)) + rng.random())
        for scale in 1.0, 2.0:
            assert_same(f(scale), (eager.normal(0.0, scale, (N, N)) + eager.random()).numpy())
        shared = bx.jit(lambda: bnp.random.rand(4))
        bnp.random.seed(0)
        got = [shared(), shared()]
        bnp.random.seed(0)
        assert_same(got, [bnp.random.rand(4).numpy() for _ in got])


def draw_unseeded_and_save(folder):
    x = bnp.random.default_rng().random((N, N))
    bnp.save(folder / "x.npy", x)
    with (folder / "log").open("a") as log:
        bnp.savetxt(log, x[:2, 0])
    x.tofile(folder / "raw")
    with pytest.raises(FileNotFoundError):
        bnp.save(folder / "missing" / "x.npy", x)
    assert_same([np.load(folder / "x.npy"), np.fromfile(folder / "raw").reshape(N, N)], [x.numpy()] * 2)


def test_unseeded_ranks_draw_alike_and_files_are_written_once(tmp_path):
    on_ranks(3, draw_unseeded_and_save, tmp_path)
    assert_same(np.loadtxt(tmp_path / "log"), np.load(tmp_path / "x.npy")[:2, 0])


def test_shuffle_permutes_rows_in_place():
    with simulated():
        x = bx.asarray(whole := data())
        bnp.random.default_rng(0).shuffle(x)
        assert_same(np.sort(x.numpy(), 0), np.sort(whole, 0))
        assert not np.array_equal(x.numpy(), whole)
