import itertools
from collections import Counter

import numpy as np
import pytest
from scipy import stats

import boxing as bx
from boxing import S
from boxing.backends import LLVM
from boxing.ops.random import continuous, counters, discrete
from boxing.ops.random.draws import Draw, Sample
from tests.shared_job import on_ranks

ONE, COUNT = bx.Mesh(x=1).layout(), 40_000
CONTINUOUS = [
    ("random", (), stats.uniform()),
    ("uniform", (-1, 3), stats.uniform(-1, 4)),
    ("standard_normal", (), stats.norm()),
    ("normal", (1, 2), stats.norm(1, 2)),
    ("lognormal", (1, 0.5), stats.lognorm(0.5, scale=np.e)),
    ("standard_exponential", (), stats.expon()),
    ("exponential", (3,), stats.expon(scale=3)),
    ("laplace", (1, 2), stats.laplace(1, 2)),
    ("logistic", (1, 2), stats.logistic(1, 2)),
    ("gumbel", (1, 2), stats.gumbel_r(1, 2)),
    ("rayleigh", (2,), stats.rayleigh(scale=2)),
    ("weibull", (1.5,), stats.weibull_min(1.5)),
    ("pareto", (3,), stats.lomax(3)),
    ("power", (3,), stats.powerlaw(3)),
    ("triangular", (-1, 0, 3), stats.triang(0.25, -1, 4)),
    ("standard_cauchy", (), stats.cauchy()),
    ("wald", (2, 3), stats.invgauss(2 / 3, scale=3)),
    ("vonmises", (0, 2), stats.vonmises(2)),
    ("vonmises", (0, 0), stats.uniform(-np.pi, 2 * np.pi)),
    ("standard_gamma", (0.2,), stats.gamma(0.2)),
    ("gamma", (1, 2), stats.gamma(1, scale=2)),
    ("gamma", (40, 2), stats.gamma(40, scale=2)),
    ("beta", (0.3, 4), stats.beta(0.3, 4)),
    ("chisquare", (3,), stats.chi2(3)),
    ("noncentral_chisquare", (3, 5), stats.ncx2(3, 5)),
    ("standard_t", (4,), stats.t(4)),
    ("f", (4, 7), stats.f(4, 7)),
    ("noncentral_f", (4, 7, 2), stats.ncf(4, 7, 2)),
]
DISCRETE = [
    ("integers", (-3, 9), stats.randint(-3, 9)),
    *[("poisson", (mean,), stats.poisson(mean)) for mean in (0.3, 9.9, 10, 130)],
    ("poisson", (1e15,), stats.norm(1e15, 1e15**0.5)),
    *[("binomial", each, stats.binom(*each)) for each in [(1, 0.3), (12, 0.8), (20, 0.5), (900, 0.85), (10**7, 1e-6)]],
    ("binomial", (10**15, 0.5), stats.norm(5e14, 1e15**0.5 / 2)),
    ("negative_binomial", (3.5, 0.2), stats.nbinom(3.5, 0.2)),
    ("geometric", (0.2,), stats.geom(0.2)),
    ("zipf", (2.5,), stats.zipf(2.5)),
    ("choice", (7,), stats.randint(0, 7)),
]


def planned(name, *args, layout=ONE, **options):
    g = bx.Graph()
    key = g.input("key", (3,), "uint64", layout.mesh.layout())
    function = getattr(continuous, name, None) or getattr(discrete, name)
    g.output("y", function(key, layout, *[arg(g) if callable(arg) else arg for arg in args], **options))
    return bx.compile(g)


def run(plan, counter=0):
    return plan.simulate(key=np.array([1, 2, counter], "uint64"))["y"].numpy()


def draw(name, *args, **options):
    return run(planned(name, *args, **options))


@pytest.mark.parametrize(("name", "args", "law"), CONTINUOUS + DISCRETE)
def test_draws_follow_their_law_in_numpys_dtype(name, args, law):
    values = draw(name, *args, size=COUNT)
    assert values.dtype == getattr(np.random.default_rng(0), name)(*args, size=1).dtype
    edges = np.unique(law.ppf([0.001, *np.linspace(0.02, 0.98, 30), 0.999]))
    edges = edges[law.cdf(edges) < 1]
    counts = np.bincount(np.searchsorted(edges, values), minlength=len(edges) + 1)
    assert stats.chisquare(counts, COUNT * np.diff([0, *law.cdf(edges), 1])).pvalue > 1e-4


@pytest.mark.parametrize(("name", "args"), dict(case[:2] for case in CONTINUOUS + DISCRETE[:5] + DISCRETE[8:]).items())
def test_bits_do_not_depend_on_the_layout_and_nothing_is_sent(name, args):
    plan = planned(name, *args, size=(7, 37), layout=bx.Mesh(x=3, y=2).layout(S(0, [2, 0, 5]), S(1)))
    assert not plan.collectives
    assert run(plan).tobytes() == draw(name, *args, size=(7, 37)).tobytes()


@pytest.mark.parametrize("name", ["random", "standard_normal"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_compiled_draws_have_the_bits_of_the_numpy_kernel(name, dtype, monkeypatch):
    mesh = bx.Mesh(x=2, y=3)
    cases = [((), ONE), (50_001, mesh.layout(y=S(0))), ((3, 4, 5, 3), mesh.layout(S(1), S(3)))]
    compiled = [draw(name, size, dtype, layout=layout).tobytes() for size, layout in cases]
    monkeypatch.delitem(LLVM, Draw)
    assert compiled == [draw(name, size, dtype).tobytes() for size, _ in cases]


@pytest.mark.parametrize(
    ("low", "high", "dtype"), [(0, 2, "?"), (-5, 6, "i1"), (7, 2**32, "u4"), (-3, 2**31, "i8"), (0, 2**63 + 1, "u8")]
)
def test_compiled_integers_have_the_bits_of_the_numpy_kernel(low, high, dtype, monkeypatch):
    # Half of the attempts at the widest range fail.
    monkeypatch.setattr("boxing.backends.llvm.random.WIDEST_SPAN", 2**64 - 1)
    monkeypatch.setattr("boxing.backends.llvm.indexing.FEWEST_ELEMENTS", 1)
    compiled = draw("integers", low, high, (7, 61), dtype, layout=bx.Mesh(x=2, y=3).layout(S(0), S(1)))
    monkeypatch.delitem(LLVM, Sample)
    assert compiled.tobytes() == draw("integers", low, high, (7, 61), dtype).tobytes()


def test_the_normal_quantile_is_accurate_far_into_the_tails(monkeypatch):
    words = (2 ** np.random.default_rng(0).uniform(0, 63, 100_000)).astype("int64") | 1
    words[-1] = 2**63 - 1
    monkeypatch.setattr(counters, "hashed", lambda indices, keys: indices)
    for sign in 1, -1:
        values = counters.normal((sign * words).view("uint64"), None, None)
        np.testing.assert_allclose(values, sign * stats.norm.isf(words / 2.0**64), rtol=0, atol=2e-9)


def test_one_plan_gives_unrelated_numbers_for_each_counter():
    plan = planned("normal", size=COUNT)
    first, second = run(plan, 0), run(plan, 1)
    for other in second, np.roll(second, 1), np.roll(first, 1), np.roll(first, 1024):
        assert abs(np.corrcoef(first, other)[0, 1]) < 4 / COUNT**0.5


def test_parameters_may_be_split_tensors_that_broadcast():
    columns, means = bx.Mesh(x=3).layout(S(1)), np.array([[0, 0.5, 9, 11, 400]])
    plan = planned("poisson", lambda g: g.constant(means, layout=columns), (4000, 5), layout=columns)
    values = run(plan)
    assert not plan.collectives and (abs(values.mean(0) - means) <= 4 * np.sqrt(means / 4000)).all()
    for column, mean in enumerate(means[0]):
        np.testing.assert_array_equal(values[:, column], draw("poisson", mean, (4000, 5))[:, column])
    assert draw("normal", [[0], [1]], [1, 2, 3]).shape == (2, 3)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint32", "int64", "uint64"])
def test_integers_cover_the_whole_range_of_their_dtype(dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    values = draw("integers", least, most, 8000, dtype, True)
    assert values.dtype == dtype and (values == draw("integers", least, most + 1, 8000, dtype)).all()
    assert stats.chisquare(np.histogram(values.astype(float), 8, (least, most + 1.0))[0]).pvalue > 1e-4


def test_integers_have_no_modulo_bias_and_take_arrays_as_bounds():
    assert abs((draw("integers", 3 << 62, size=COUNT, dtype="uint64") < 1 << 62).mean() - 1 / 3) < 0.01
    values = draw("integers", [-5, 0, 7], lambda g: g.constant([-3, 1, 10]), (300, 3), "int8")
    assert [set(column) for column in values.T] == [{-5, -4}, {0}, {7, 8, 9}]
    assert set(draw("integers", 2, size=50, dtype=bool)) == {False, True}


@pytest.mark.parametrize("length", [0, 1, 100, 4097, 50_000])
def test_a_permutation_is_drawn_where_it_lies(length):
    plan = planned("permutation", length, layout=bx.Mesh(x=3).layout(S(0)))
    values = run(plan)
    assert not plan.collectives and sorted(values) == list(range(length))
    np.testing.assert_array_equal(values, draw("permutation", length))
    if length > 1000:
        cells = np.histogram2d(np.arange(length - 1), values[:-1], 8)[0], np.histogram2d(values[1:], values[:-1], 8)[0]
        assert all(stats.chi2_contingency(each).pvalue > 1e-4 for each in cells)


def test_every_order_of_a_short_array_is_as_likely():
    exe = planned("permutation", [5, 6, 7]).load(transport="simulate")
    seen = Counter(tuple(exe(key=np.array([0, 0, n], "uint64"))["y"].numpy()) for n in range(600))
    assert set(seen) == set(itertools.permutations([5, 6, 7])) and stats.chisquare([*seen.values()]).pvalue > 1e-4
    rows = draw("permuted", np.tile([5, 6, 7], (600, 1)), axis=1)
    assert set(map(tuple, rows)) == set(seen)


def test_choice_follows_p_with_and_without_replacement():
    p, rows = np.array([0.5, 0, 0.3, 0.2]), bx.Mesh(x=3).layout(S(0))
    values = draw("choice", [4, 5, 6, 7], COUNT, True, lambda g: g.constant(p, layout=rows), layout=rows)
    np.testing.assert_allclose(np.bincount(values - 4) / COUNT, p, atol=0.01)
    exe = planned("choice", 4, 3, False, p, layout=rows).load(transport="simulate")
    orders = np.array([exe(key=np.array([0, 0, n], "uint64"))["y"].numpy() for n in range(500)])
    assert (np.sort(orders) == [0, 2, 3]).all()
    np.testing.assert_allclose(np.bincount(orders[:, 0]) / 500, p, atol=0.08)


def test_vector_distributions_have_their_moments():
    columns, p = bx.Mesh(x=2).layout(S(1)), np.array([0.1, 0.0, 0.4, 0.2, 0.3])
    counts = draw("multinomial", 50, p, 10_000, layout=columns)
    assert (counts.sum(1) == 50).all()
    np.testing.assert_allclose(counts.mean(0), 50 * p, atol=0.15)
    np.testing.assert_allclose(np.cov(counts.T), 50 * (np.diag(p) - np.outer(p, p)), atol=0.6)
    shares = draw("dirichlet", [0.5, 2, 3], COUNT, layout=columns)
    assert stats.kstest(shares[:, 0], stats.beta(0.5, 5).cdf).pvalue > 1e-4 and np.allclose(shares.sum(1), 1)
    points = draw("multivariate_normal", [1, -1], [[2, 1], [1, 1]], COUNT)
    np.testing.assert_allclose([points.mean(0), *np.cov(points.T)], [[1, -1], [2, 1], [1, 1]], atol=0.05)


def test_degenerate_parameters_give_what_numpy_gives():
    cases = [("gamma", 0), ("poisson", 0), ("binomial", 0, 0.5), ("binomial", 9, 1), ("geometric", 1), ("weibull", 0)]
    for name, *args in [*cases, ("gamma", np.nan), ("gamma", np.inf), ("zipf", 2000), ("normal", 3, 0)]:
        np.testing.assert_array_equal(draw(name, *args, size=9), getattr(np.random.default_rng(0), name)(*args, size=9))


@pytest.mark.parametrize(
    ("name", "args", "words"),
    [
        ("normal", (0, -1), "scale is below 0"),
        ("normal", (0, lambda g: g.constant([1, -1])), "scale is below 0"),
        ("normal", ([0, 1], 1, 3), "don't broadcast"),
        ("binomial", (3, 1.5), "not a probability"),
        ("poisson", (np.nan,), "lam is not from 0"),
        ("integers", (3, 3), "range is empty"),
        ("integers", (0, 300, 2, "uint8"), "out of bounds for uint8"),
        ("choice", (3, 4, False), "4 can't be chosen from 3"),
        ("choice", (2, 1, True, [0.5, 0.6]), "doesn't add up to 1"),
    ],
)
def test_bad_parameters_are_refused(name, args, words):
    with pytest.raises(ValueError, match=words):
        draw(name, *args)


def drawn_on_ranks(name, *args):
    plan = planned(name, *args, layout=bx.Mesh(x=3).layout(S(0, [40, 0, 9])))
    return plan.load()(key=np.array([1, 2, 0], "uint64"))["y"].numpy()


@pytest.mark.parametrize("case", [("normal", 0, 1, (49, 3)), ("gamma", 0.5, 1, 49), ("permutation", 49)])
def test_real_ranks_draw_what_one_rank_draws(case):
    for values in on_ranks(3, drawn_on_ranks, *case):
        np.testing.assert_array_equal(values, draw(*case))
