from itertools import product

import numpy as np
import pytest

from boxing.passes.sharding.search import elimination
from boxing.passes.sharding.search.elimination import Factor, minimise


def problem(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 4, 7).tolist()
    scopes = [(v,) for v in range(7)] + [tuple(sorted(rng.choice(7, rng.integers(2, 4), False))) for _ in range(9)]
    return sizes, [Factor(scope, rng.random([sizes[v] for v in scope])) for scope in scopes]


def total(factors, values):
    return sum(table[tuple(values[v] for v in scope)] for scope, table in factors)


@pytest.mark.parametrize("seed", range(10))
def test_elimination_finds_the_least_sum(seed):
    sizes, factors = problem(seed)
    values, exact = minimise(sizes, factors)
    assert exact
    assert total(factors, values) == pytest.approx(min(total(factors, each) for each in product(*map(range, sizes))))


@pytest.mark.parametrize("seed", range(10))
def test_with_tables_too_large_the_cautious_answer_is_no_worse_than_the_start(seed, monkeypatch):
    monkeypatch.setattr(elimination, "MAX_ENTRIES", 9)
    sizes, factors = problem(seed)
    assert total(factors, minimise(sizes, factors, cautious=True).values) <= total(factors, [0] * 7)
