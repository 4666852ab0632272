"""A hot plan runs its steps natively, and nothing but its speed shows it."""

import gc
import itertools
import warnings
import weakref
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import boxing as bx
from boxing.backends import stretches
from boxing.backends.llvm.counters import signal_call, wait_call
from boxing.backends.llvm.numpy_calls import native_form
from tests.backends.support import assert_same, noise, planned

pytest.importorskip("llvmlite")


def hot(steps, runs=None):
    calls = stretches.joined_when_hot(steps, runs or SimpleNamespace(count=0))
    for _ in range(stretches.HOT_RUNS):
        calls[-1]()
    return calls


def views_of(dtype, rows=6, columns=40):
    whole = np.abs(noise(2 * rows, 2 * columns) * 3).astype(dtype) + np.ones((), dtype)
    dense = whole[:rows, :columns].copy()
    return [dense, whole[1 : rows + 1, 3 : columns + 3], dense[0], dense[:, :1], dense[::-1], whole[0, 0, ...]]


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int16", "complex64", "bool"])
def test_native_ufuncs_give_numpys_bits_on_any_strides(dtype):
    joined = 0
    for ufunc in np.add, np.multiply, np.maximum, np.less, np.divide, np.power, np.tanh, np.exp, np.absolute:
        for args in itertools.product(views_of(dtype), repeat=ufunc.nin):
            with np.errstate(all="ignore"):
                expected = np.asarray(ufunc(*args))
                out = np.zeros(expected.shape, expected.dtype)
                calls = hot([partial(ufunc, *args, out=(out,))] * 3)
                calls[0]()
            joined += len(calls) == 1
            assert out.tobytes() == expected.tobytes(), (ufunc, [arg.strides for arg in args])
    assert joined > 20


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128", "int32"])
def test_native_products_give_numpys_bits(dtype):
    stacks = [((), ()), ((3,), (3,)), ((2, 1), (1, 3)), ((3,), ())]
    for (rows, depth, columns), (ours, theirs) in itertools.product(itertools.product([1, 9, 20], repeat=3), stacks):
        left = (noise(*ours, rows, depth) * 9).astype(dtype)
        for right in noise(*theirs, depth, columns), noise(*theirs, columns, depth + 1)[..., 1:].mT:
            right = (right * 9).astype(dtype)
            out = np.zeros_like(left @ right)
            (call,) = hot([partial(np.matmul, left, right, out)] * 3)
            call()
            assert out.tobytes() == (left @ right).tobytes(), (left.shape, right.shape)


def test_native_copies_write_only_their_target():
    source, target = noise(4, 5, 6), np.zeros((6, 7, 8), "float32")
    expected, flat = target.copy(), np.zeros(source.nbytes, np.uint8)
    expected[1:5, 2:, 1:7] = source[::-1]
    (call,) = hot(
        [
            partial(target[1:5, 2:, 1:7].__setitem__, ..., source),
            partial(np.copyto, target[1:5, 2:, 1:7], source[::-1]),
            partial(flat.data.__setitem__, slice(None), source.reshape(-1).view(np.uint8).data),
        ]
    )
    call()
    assert_same(target, expected)
    assert flat.tobytes() == source.tobytes()


def test_calls_that_numpy_must_prepare_or_that_may_raise_stay_in_python():
    x, whole = noise(9), np.arange(9)
    for call in [
        partial(np.add, x[1:], x[1:], x[:-1]),
        partial(np.add, x, whole, np.empty(9)),
        partial(np.add, x, 1.0, x),
        partial(np.add, x, x, x, where=x > 0),
        partial(np.power, whole, whole, whole),
        partial(np.copyto, x, whole),
        partial(np.vecdot, x, x, np.empty((), "float32")),
    ]:
        assert native_form(call) is None


def test_a_long_wait_goes_back_to_python_and_the_stretch_then_goes_on():
    mine, theirs, runs, seen = np.zeros(1, np.int64), np.zeros(1, np.int64), SimpleNamespace(count=4), []
    forms = [
        partial(signal_call, mine.data, 10, 1),
        partial(wait_call, theirs.data, 10, 1, 100, lambda: seen.append(int(mine[0]))),
        partial(signal_call, mine.data, 10, 2),
    ]
    (call,) = hot([stretches.with_native_form(lambda: None, form) for form in forms], runs)
    call()
    assert (seen, mine[0]) == ([41], 42)
    runs.count, theirs[0] = 5, 51
    call()
    assert (seen, mine[0]) == ([41], 52)


def layers(x, w):
    hidden = np.tanh(x @ w)
    inverse = 1 / x
    return [(hidden @ w + inverse) * 2]


@pytest.fixture
def hot_layers():
    arrays = {"x0": noise(8, 16), "x1": noise(16, 16)}
    with planned(layers, list(arrays.values())).load() as exe:
        for _ in range(stretches.HOT_RUNS):
            exe(**arrays)
        yield exe, arrays


def test_a_hot_plan_is_one_call_that_still_warns_and_profiles_by_step(hot_layers):
    exe, arrays = hot_layers
    assert len(exe._calls) == 1
    assert {"matmul", "tanh", "divide"} <= {step.name for step in exe.profile(runs=2).steps}
    arrays["x0"][3, 3] = 0
    with pytest.warns(RuntimeWarning, match="divide by zero encountered in divide") as heard:
        result = exe(**arrays)["y0"].numpy()
    with np.errstate(divide="ignore"), warnings.catch_warnings(action="error"):
        assert_same(result, layers(*arrays.values())[0])
        assert_same(exe(**arrays)["y0"].numpy(), result)
    assert len(heard) == 1


@pytest.mark.parametrize(("mode", "error"), [("raise", FloatingPointError), ("warn", RuntimeWarning)])
def test_an_error_in_a_stretch_names_the_line_of_its_step(hot_layers, mode, error):
    exe, arrays = hot_layers
    arrays["x0"][3, 3] = 0
    with np.errstate(divide=mode), warnings.catch_warnings(action="error"), pytest.raises(error) as caught:
        exe(**arrays)
    line = layers.__code__.co_firstlineno + 2
    assert caught.value.__notes__ == [f"Raised on rank {bx.rank()}, in divide (test_stretches.py:{line})."]


@pytest.mark.parametrize("make", [hot, lambda steps: stretches.joined_when_hot(steps, None)])
def test_the_calls_hold_their_arrays_but_form_no_cycle(make):
    x = noise(9)
    gc.disable()
    try:
        calls, alive = make([partial(np.add, x, x, x)] * 3), weakref.ref(x)
        del x
        assert alive() is not None
        del calls
        assert alive() is None
    finally:
        gc.enable()
