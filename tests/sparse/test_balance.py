from itertools import combinations_with_replacement

import numpy as np
import pytest

import boxing as bx
from boxing.sparse import balanced_sizes


def busiest(histogram, cuts):
    return max(part.sum() for part in np.split(histogram, cuts))


def test_no_other_cuts_give_the_busiest_shard_less():
    rng = np.random.default_rng(0)
    for _ in range(100):
        rows, parts = rng.integers(0, 8), rng.integers(1, 5)
        histogram = rng.zipf(1.5, rows) * rng.integers(0, 2, rows) / [1, 8][rng.integers(2)]
        sizes = balanced_sizes(histogram, parts)
        assert len(sizes) == parts and sum(sizes) == rows and min(sizes) >= 0
        every_choice = combinations_with_replacement(range(rows + 1), parts - 1)
        assert busiest(histogram, np.cumsum(sizes)[:-1]) == min(busiest(histogram, cuts) for cuts in every_choice)


@pytest.mark.parametrize(
    ("histogram", "sizes"),
    [([1] * 8, [3, 3, 2]), ([0] * 9, [3, 3, 3]), ([9] + [0] * 8, [3, 3, 3]), ([6, 3, 3, 2, 2, 1, 1], [1, 2, 4])],
)
def test_equally_busy_choices_share_the_rows_evenly(histogram, sizes):
    assert balanced_sizes(histogram, 3) == sizes


@pytest.mark.parametrize(
    ("histogram", "parts"),
    [([[1]], 2), ([1, -1], 2), ([np.nan], 2), (["a"], 2), ([[1], []], 2), ([1], 0), ([1], 1.5), ([1], 2**40)],
)
def test_a_bad_histogram_or_count_is_refused(histogram, parts):
    with pytest.raises(bx.BoxingError, match=r"histogram must be|parts is"):
        balanced_sizes(histogram, parts)
