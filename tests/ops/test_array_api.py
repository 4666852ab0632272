"""The functions of the 2024.12 array API standard that take arrays and have fixed shapes, with their keywords."""

import numpy as np
import pytest

import boxing as bx
from tests.ops import checker

X = np.random.default_rng(0).uniform(0.1, 0.9, (5, 3))

UNARY = """abs acos acosh asin asinh atan atanh ceil conj cos cosh exp expm1 floor imag isfinite isinf isnan log log1p
log2 log10 logical_not negative positive real reciprocal round sign signbit sin sinh square sqrt tan tanh trunc"""
BINARY = """add atan2 copysign divide equal floor_divide greater greater_equal hypot less less_equal logaddexp
logical_and logical_or logical_xor maximum minimum multiply nextafter not_equal pow remainder subtract"""
BITWISE = "bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor"
REDUCING = "all any argmax argmin count_nonzero max mean min prod std sum var"


def ints(x):
    return np.astype(x * 3, np.int8, copy=False, device="cpu")


GROUPS = {
    "unary": lambda x: [getattr(np, name)(x) for name in UNARY.split()],
    "binary": lambda x: [getattr(np, name)(*pair) for name in BINARY.split() for pair in [(x, x[0]), (0.5, x)]],
    "bitwise": lambda x: [np.bitwise_invert(ints(x)), *(getattr(np, name)(ints(x), 2) for name in BITWISE.split())],
    "creation": lambda x: [
        np.zeros_like(x, dtype=np.int8, device="cpu"),
        np.ones_like(x, dtype=bool, device=None),
        np.full_like(x, fill_value=2, device="cpu"),
        np.empty_like(x, dtype=np.int8, device="cpu") * 0,
        np.asarray(x, dtype=np.float32, device="cpu", copy=True, like=x),
        np.linspace(x[0, 0], 1, num=4, endpoint=False, device="cpu"),
        *np.meshgrid(x[0], x[:, 0], indexing="ij"),
        np.tril(x, k=1),
        np.triu(x, k=-1),
    ],
    "statistics": lambda x: [
        *(getattr(np, name)(x, axis=0, keepdims=True) for name in REDUCING.split()),
        np.sum(ints(x), axis=(0, 1), dtype=np.float32),
        np.prod(x, dtype=np.float32),
        np.std(x, correction=1),
        np.var(x, axis=0, correction=1.5),
        np.cumulative_sum(ints(x), axis=0, include_initial=True),
        np.cumulative_sum(x[0, 0]),
        np.cumulative_prod(x, axis=-1, dtype=np.float32, include_initial=True),
        np.diff(x, axis=0, n=2, prepend=x[:1], append=x[:2]),
        np.clip(x, min=x[0], max=0.7),
    ],
    "manipulation": lambda x: [
        *np.broadcast_arrays(x, x[0]),
        np.broadcast_to(x, shape=(2, 5, 3)),
        np.concat([x, x], axis=None),
        np.squeeze(np.expand_dims(x, axis=1), axis=1),
        np.flip(x, axis=(0, 1)),
        np.moveaxis(x, 0, -1),
        np.permute_dims(x, axes=(1, 0)),
        np.repeat(x, 2, axis=0),
        np.reshape(x, shape=(3, -1), copy=True),
        np.roll(x, shift=(1, 2), axis=(0, 1)),
        np.stack((x, x), axis=-1),
        np.tile(x, (2, 1, 2)),
        *np.unstack(x, axis=1),
    ],
    "searching": lambda x: [
        np.sort(x, axis=0, stable=True),
        np.argsort(ints(x), axis=0, stable=True),
        np.searchsorted(np.sort(x[:, 0]), x, side="right"),
        np.searchsorted(x[:, 0], x, sorter=np.argsort(x[:, 0])),
        np.where(x > 0.5, x, 0),
        np.take(x, ints(x[0]), axis=0),
        np.take_along_axis(x, ints(x), axis=0),
    ],
    "linalg": lambda x: [
        *(space.matmul(x, space.matrix_transpose(x)) for space in (np, np.linalg)),
        *(space.tensordot(x, x, axes=([0], [0])) for space in (np, np.linalg)),
        *(space.vecdot(x, x, axis=-2) for space in (np, np.linalg)),
        np.linalg.cross(x, x[0], axis=-1),
        np.linalg.diagonal(x, offset=1),
        np.linalg.matrix_norm(x, keepdims=True, ord=1),
        np.linalg.matrix_power(x[:3], 3),
        np.linalg.outer(x[0], x[:, 0]),
        np.linalg.trace(x, offset=-1, dtype=np.float32),
        np.linalg.vector_norm(x, axis=(0, 1), keepdims=True, ord=3),
    ],
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("group", GROUPS)
def test_standard_function_gives_numpys_answer(group):
    results = checker.simulate(GROUPS[group], [X], [bx.Mesh(x=6).layout(bx.S(0))])
    for number, pair in enumerate(zip(results, checker.expected_results(GROUPS[group], [X]), strict=True)):
        checker.assert_same(*pair, f"result {number}")


def test_dtype_questions_are_answered_when_recording():
    x = bx.Graph().input("x", 3, "float32", bx.Mesh(x=2).layout())
    assert np.can_cast(x, np.float64)
    assert not np.can_cast(x, np.int64)
    assert np.result_type(x, 1j) == np.complex64
    assert np.common_type(x) is np.float32
