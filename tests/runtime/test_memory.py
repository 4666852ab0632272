import mmap

import numpy as np
import pytest

import boxing as bx
from boxing.ir import Spec
from boxing.runtime.execution.memory import CACHE_LINE, zeros_together

SHAPES = [(1001, 700), (), (0, 3), (5,), (1, 300_001), (3,)]


def test_arrays_made_together_are_aligned_zeros_that_outlive_their_neighbours():
    arrays = zeros_together([Spec(shape, np.dtype(float)) for shape in SHAPES])
    assert [array.shape for array in arrays] == SHAPES
    for number, array in enumerate(arrays):
        assert not array.any() and (not array.size or array.ctypes.data % CACHE_LINE == 0)
        array[...] = number + 1
    kept = {number: arrays[number][...] for number in (1, 3, 5)}
    del arrays, array
    assert all((array == number + 1).all() for number, array in kept.items())


@pytest.mark.skipif(not hasattr(mmap, "MADV_HUGEPAGE"), reason="the arrays share a mapping only on Linux")
def test_a_dropped_array_gives_its_pages_back():
    dropped, kept = zeros_together([Spec((1 << 20,), np.dtype(float))] * 2)
    dropped[...] = kept[...] = 1
    whole = np.frombuffer(kept.base.base.obj, float)
    del dropped
    assert whole.sum() == kept.sum() == 1 << 20


def test_a_shared_variable_keeps_its_value_when_its_first_owner_closes():
    def plan(*names):
        g = bx.Graph()
        for name in names:
            g.output(name, g.variable(name, (1001, 700), float, bx.Mesh(x=3).layout(bx.S(0)), init=ord(name)).sum())
        return bx.compile(g)

    first = plan("a", "b", "c").load(transport="simulate")
    with plan("b").load(transport="simulate", share=first) as second:
        first.close()
        del first
        assert second()["b"].numpy() == 1001 * 700 * ord("b")
