import ml_dtypes
import numpy as np
import pytest
from scipy import stats

import boxing as bx
from boxing import B, S

ONE = bx.Mesh(x=1).layout()


def draw(distribution, shape, layout=ONE, **options):
    g = bx.Graph()
    g.output("y", getattr(g.random, distribution)(shape, **options), layout)
    plan = bx.compile(g)
    assert plan.bytes_received == 0
    return plan.simulate()["y"].numpy()


@pytest.mark.parametrize("distribution", ["normal", "uniform"])
@pytest.mark.parametrize(("dtype", "shape"), [("float64", (7, 3, 5)), ("float32", (3, 20001, 2))])
def test_bits_do_not_depend_on_layout_or_rank_count(distribution, dtype, shape):
    layouts = [bx.Mesh(x=ranks).layout(placement) for ranks in (1, 2, 3, 4) for placement in (B, S(0), S(1))]
    layouts.append(bx.Mesh(x=2, y=2).layout(S(2), S(1)))
    assert len({draw(distribution, shape, layout, seed=5, dtype=dtype).tobytes() for layout in layouts}) == 1


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(
    ("distribution", "options", "law"),
    [("normal", {"loc": 1, "scale": 2}, stats.norm(1, 2)), ("uniform", {"low": -1, "high": 3}, stats.uniform(-1, 4))],
)
def test_numbers_follow_their_law_and_are_uncorrelated(distribution, options, law, dtype):
    count = 200_000
    first, second = (draw(distribution, count, seed=seed, dtype=dtype, **options) for seed in (0, 1))
    assert first.dtype == dtype
    assert stats.kstest(first, law.cdf).pvalue > 1e-3
    assert stats.binomtest(int((first > law.ppf(0.999)).sum()), count, 0.001).pvalue > 1e-3
    for other in second, np.roll(second, 1), np.roll(first, 1), np.roll(first, 1024):
        assert abs(np.corrcoef(first, other)[0, 1]) < 4 / count**0.5


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_uniforms_never_round_up_to_one(dtype):
    numbers = draw("uniform", 50_000, seed=0, dtype=dtype).astype(float)
    assert numbers.min() >= 0 and 0.99 < numbers.max() < 1


def test_a_run_time_step_is_the_last_part_of_the_seed():
    mesh = bx.Mesh(x=3)
    g = bx.Graph()
    step = g.input("step", (), "int32", mesh.layout())
    g.output("keyword", g.random.normal(9, seed=7, step=step), mesh.layout(S(0)))
    g.output("tuple", g.random.normal(9, seed=(7, step)))
    plan = bx.compile(g)
    for number in 0, 1:
        for result in plan.simulate(step=np.int32(number)).values():
            np.testing.assert_array_equal(result.numpy(), draw("normal", 9, seed=(7, number)))
    assert len({draw("normal", (), seed=seed).item() for seed in [7, (7, 0), (7, 1), (0, 7), -7]}) == 5


@pytest.mark.parametrize(
    ("options", "words"),
    [({}, "needs a seed"), ({"seed": 0.5}, "Give an integer"), ({"seed": 0, "dtype": int}, "can't draw int64")],
)
def test_a_missing_seed_or_an_unfit_dtype_is_refused(options, words):
    with pytest.raises(bx.BoxingError, match=words):
        bx.Graph().random.uniform(3, **options)


def test_integers_are_even_and_the_same_on_any_layout():
    values = draw("integers", (300, 7), low=-2, high=3, seed=(1, 2), dtype="int16")
    assert values.dtype == "int16" and stats.chisquare(np.bincount(values.ravel() + 2, minlength=5)).pvalue > 1e-3
    split = draw("integers", (300, 7), bx.Mesh(x=3).layout(S(1)), low=-2, high=3, seed=1, step=2, dtype="int16")
    np.testing.assert_array_equal(split, values)
