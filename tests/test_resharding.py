import numpy as np
import pytest

import boxing as bx
from boxing import P, S
from boxing.frontend import moves
from boxing.runtime.job.team import ALONE
from tests.passes.support import scattered

MESH = bx.Mesh(x=3)
WHOLE, ROWS, PENDING = MESH.layout(), MESH.layout(S(0)), MESH.layout(P())


def test_reshard_keeps_the_container_and_the_values():
    rng = np.random.default_rng(0)
    (x, a), (y, b) = scattered(rng, (5, 2), "float32", PENDING), scattered(rng, (7,), "int64", ROWS)
    assert bx.reshard(x, ROWS).shards[2].tolist() == a[4:].tolist()
    first, second = bx.reshard([x, y], WHOLE)
    assert (first.local.tolist(), second.local.tolist()) == (a.tolist(), b.tolist())
    moved = bx.reshard({"x": x, "y": y}, {"y": WHOLE, "x": ROWS})
    assert [(name, array.layout) for name, array in moved.items()] == [("x", ROWS), ("y", WHOLE)]
    assert bx.reshard([], WHOLE) == []


def test_repeated_call_reuses_its_plan_and_leaves_earlier_results_alone():
    rng = np.random.default_rng(1)
    cache = moves._caches[ALONE]
    cache.clear()
    calls = [scattered(rng, (4,), "float64", PENDING) for _ in range(4)]
    results = [bx.reshard(array, WHOLE) for array, _ in calls]
    assert len(cache) == 1
    assert [result.numpy().tolist() for result in results] == [whole.tolist() for _, whole in calls]
    for length in range(moves.CACHED_PLANS + 3):
        bx.reshard(scattered(rng, (length,), "int8", ROWS)[0], WHOLE)
    assert len(cache) == moves.CACHED_PLANS


def test_bare_array_is_refused_with_the_way_to_wrap_it():
    with pytest.raises(TypeError, match="from_local"):
        bx.reshard(np.ones(3), WHOLE)
