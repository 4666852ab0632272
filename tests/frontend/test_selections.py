"""Results whose shapes depend on data."""

import numpy as np
import pytest

import boxing as bx
from tests.frontend.support import N, assert_same, data, received, simulated
from tests.shared_job import on_ranks


def assigned(a, index, values):
    a[index] = values
    return a


def with_nans(a):
    return np.where(a > 2, np.nan, np.round(a))


def written_after_the_read(a):
    first, second = a[a > 0], a[a < 0]
    a[...] = 0
    first[1:] += 1
    second -= 1
    return first, second, a


CALLS = [
    lambda a: a[a > 0],
    lambda a: a[a > 99],
    lambda a: a[a[:, 0] > 0],
    lambda a: a[:, a[0] > 0],
    lambda a: a[a[:, 0] > 0, 2:5],
    lambda a: a[a[:, 0] > 0, 3],
    lambda a: a[..., None][3, :, np.ones(1, bool)],
    lambda a: a.reshape(N, 1, N)[2, :, a[0] > 0],
    lambda a: a[a[:, 0] > 0, a[a[:, 0] > 0].argmax(1)],
    lambda a: a[a[:, 0] > 0, [1]],
    lambda a: a[::-1][a > 1].max(),
    lambda a: np.nonzero(a > 1),
    lambda a: (np.where(a > 1), np.flatnonzero(a > 1), np.argwhere(a.T > 1)),
    lambda a: (np.extract(a > 1, a), np.compress(a[0, :50] > 0, a, 1)),
    lambda a: np.bincount(np.abs(a * 3).astype(int).ravel()),
    lambda a: np.unique(np.round(a) + 0.0, True, True, True),
    lambda a: np.unique(with_nans(a) + 0.0, return_counts=True),
    lambda a: np.unique(with_nans(a) + 0.0, equal_nan=False),
    lambda a: np.unique(np.concatenate([a, a[::2]]), True, True, True),
    lambda a: tuple(np.unique_counts(a > 0)),
    lambda a: np.isin(np.round(a), [1, -2]),
    lambda a: np.isin(a, a[a > 1]),
    lambda a: (np.setdiff1d(np.round(a), [0, 1]), np.intersect1d(a, a[3])),
    lambda a: assigned(a, a > 0, a[a > 0] * 2),
    lambda a: assigned(a, a[:, 0] > 0, a[a[:, 0] > 0][::-1]),
    lambda a: assigned(a, a[:, 0] > 0, np.arange(int((a[:, 0] > 0).sum()))[:, None]),
    lambda a: assigned(a, (slice(None), a[0] > 0), -a[:, a[0] > 0]),
    lambda a: assigned(a, a > 0, a[a > 0] ** 0.5 - (2 * a)[a > 0]),
    lambda a: assigned(a, a[:, 1] > 0, np.where(a[a[:, 1] > 0] > 1, a[0], 3)),
    lambda a: assigned(a, a > 0, a[a.T > 0]),
    lambda a: [
        f(np.round(a)[a[:, 0] > 0] + 1, axis) for f in (np.sum, np.mean, np.max, np.min) for axis in (None, 0, 1)
    ],
    lambda a: (a.astype(int)[a > 0].max(), a.astype(int)[a > 0].mean(), 2 ** a.astype(int)[a > 0]),
    written_after_the_read,
]


def check(numbers, layout=None):
    for number in numbers:
        assert_same(CALLS[number](bx.asarray(data(), layout)), CALLS[number](data()))


@pytest.mark.parametrize("number", range(len(CALLS)))
def test_they_equal_numpy(number):
    with simulated(bx.Mesh(x=3, y=2)) as mesh:
        check([number], mesh.layout(bx.S(0, [100, 0, 31]), bx.S(1) if number % 2 else bx.B))
    with simulated(1 + 2 * (number % 2)):
        check([number])


def test_on_three_ranks():
    on_ranks(3, check, range(len(CALLS)))


def read_on_one_rank():
    a = bx.asarray(whole := data())
    chosen = a[a > 0]
    if bx.rank() == 0:
        assert_same(chosen.local, whole[:44][whole[:44] > 0])
    assert float((chosen * 2).max()) == 2 * whole.max()


def test_a_mask_read_is_computed_so_one_rank_may_look_at_it():
    on_ranks(3, read_on_one_rank)


def test_a_mask_read_sends_nothing_and_leaves_an_uneven_split():
    with simulated() as mesh, bx.monitor() as monitor:
        a = bx.asarray(whole := data())
        counts = [int((part > 0).sum()) for part in np.array_split(whole, 3)]
        assert a[a > 0].layout == mesh.layout(bx.S(0, counts))
        a[a > 0] **= 2
        bx.compute(a)
    assert received(monitor) == 0


def test_lengths_that_keep_changing_compile_few_plans():
    with simulated(), bx.monitor() as monitor:
        a = bx.asarray(whole := data())
        for limit in np.linspace(-1, 1, 40):
            assert (a[a > limit] - limit).min() == (whole[whole > limit] - limit).min()
    assert monitor.compiled <= 4


def sorts_selections():
    a = bx.asarray(whole := data(40_000))
    with bx.monitor() as monitor:
        for limit in np.linspace(-1, 0, 8):
            ours, theirs = a[a > limit], whole[whole > limit]
            assert_same(ours[np.argsort(ours)][::-1], np.sort(theirs)[::-1])
    assert monitor.compiled <= 4


def test_sorting_what_was_selected_compiles_few_plans():
    with simulated(bx.Mesh(x=2, y=3)):
        sorts_selections()
    on_ranks(3, sorts_selections)


def test_they_are_refused_under_jit_with_a_remedy():
    with simulated():
        for function in (lambda a: a[a > 0]), np.nonzero, np.unique:
            with pytest.raises(bx.BoxingError, match=r"np\.where"):
                bx.jit(function)(bx.asarray(data()))


def test_wrong_shapes_are_refused():
    with simulated():
        a = bx.asarray(data())
        with pytest.raises(IndexError, match="the mask is"):
            a[a[1:] > 0]
        with pytest.raises(ValueError, match="the mask selects"):
            a[a > 0] = [1, 2]


def test_a_selection_kept_under_its_mask_ignores_later_writes_to_that():
    X, saved = np.arange(20_000.0), {}
    with simulated():
        x, y = bx.asarray(X), bx.asarray(np.zeros_like(X))
        m = x % 2 == 0
        saved[m] = x[m]
        m[:] = ~m
        y[m] = saved[m]
        assert_same(y, np.where(X % 2, X - 1, 0))


def test_a_masked_write_casts_only_what_it_selects_where_that_may_raise():
    Y = np.where(np.arange(20_000) % 2, np.nan, 3.5)
    with simulated(), np.errstate(all="raise"):
        y, i = bx.asarray(Y), bx.asarray(np.zeros(len(Y), int))
        m = ~np.isnan(y)
        i[m] = y[m]
        assert_same(i, np.where(np.isnan(Y), 0, 3))
