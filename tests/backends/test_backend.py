"""How a table's kernels are chosen and bound."""

from functools import partial

import numpy as np
import pytest

from boxing.backends import Backend
from boxing.backends.calls import PythonCall
from boxing.ir import Shard
from boxing.ops.elementwise.ufuncs import Ufunc

NEGATE = Ufunc(np.negative, (None,))
SHARD = Shard(0, (((0, 4),),), (((0, 4),),))


@pytest.fixture
def asked():
    return []


@pytest.fixture
def backend(asked):
    def square_floats(op, shard, args, outs):
        """Unlike the op, so that a result shows which of the two ran."""
        asked.append(args[0].slot == outs[0].slot)
        return [PythonCall(partial(partial, np.square), [*args, *outs])] if outs[0].dtype.kind == "f" else None

    return Backend({Ufunc: square_floats}, Backend({}))


def result(backend, x, out=None):
    out = np.empty_like(x) if out is None else out
    backend.bind(NEGATE, SHARD, [x], [out])()
    return out.tolist()


def test_a_kernel_is_asked_once_for_any_buffers_of_one_form(backend, asked):
    for start in range(3):
        x = np.arange(start, start + 4.0)
        assert result(backend, x) == (x * x).tolist()
    assert asked == [False]


def test_other_strides_and_working_in_place_are_other_forms(backend, asked):
    x = np.arange(4.0)
    assert result(backend, x) == [0, 1, 4, 9]
    assert result(backend, x[::-1]) == [9, 4, 1, 0]
    assert result(backend, x, x) == [0, 1, 4, 9]
    assert asked == [False, False, True]


def test_a_declined_step_runs_the_op_s_own_kernel(backend):
    assert result(backend, np.arange(4)) == [0, -1, -2, -3]


def test_the_fallback_runs_while_errstate_acts_on_errors(backend):
    with np.errstate(over="raise"):
        assert result(backend, np.arange(4.0)) == [0, -1, -2, -3]
