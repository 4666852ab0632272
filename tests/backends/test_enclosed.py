"""Our exp, log and power give the bits of NumPy's."""

import os

import numpy as np
import pytest

import boxing as bx
from boxing.backends.llvm import elementary, enclosed
from tests.backends.support import assert_same, checked, kernels_of

pytest.importorskip("llvmlite")
pytestmark = pytest.mark.skipif(not enclosed._library_is_known(), reason="NumPy's own loops are used here")

COUNT = 200_003
AWKWARD = [0, 5e-324, 2e-308, 1e-300, 0.5, 1, 2, 3, 699.9, 708.5, 709.9, 745.2, 2.0**20, 2.0**53, 1e308, np.inf, np.nan]


def samples(seed):
    """Of every size and both signs, close to 1 and to 0, and with few bits."""
    rng = np.random.default_rng(seed)
    yield rng.integers(0, 2**64, COUNT, np.uint64).view(float)
    yield rng.uniform(-750, 750, COUNT)
    yield rng.uniform(-3, 3, COUNT)
    yield rng.normal(size=COUNT) * 2.0 ** rng.integers(-60, 0, COUNT)
    yield 1 + rng.normal(size=COUNT) * 2.0 ** rng.integers(-53, -2, COUNT)
    yield rng.integers(-4096, 4096, COUNT) / 2.0 ** rng.integers(0, 11, COUNT)
    yield rng.choice([*AWKWARD, *np.negative(AWKWARD)], COUNT)


def check(ufunc, *operands):
    address, out = enclosed.enclosed_loop(ufunc, tuple(each.strides[0] for each in operands)), np.empty(COUNT)
    assert address
    enclosed.run(address, ufunc, *operands, out)
    with np.errstate(all="ignore"):
        assert_same(out, ufunc(*operands))


@pytest.mark.parametrize("ufunc", [np.exp, np.log])
def test_one_operand(ufunc):
    for x in samples(0):
        check(ufunc, x)


def test_power_of_two_arrays():
    for x in samples(1):
        for y in samples(2):
            check(np.power, x, y)


@pytest.mark.parametrize("number", [-1.5, 3, -6, 0.5, 1 / 3, 2, -1, 0, 10, 1001, np.nan])
def test_power_with_one_number(number):
    for x in samples(3):
        check(np.power, x, np.broadcast_to(float(number), COUNT))
        check(np.power, np.broadcast_to(float(number), COUNT), x)


def test_a_library_that_disagrees_is_left_alone(monkeypatch):
    monkeypatch.setitem(elementary.FORMULAS, np.expm1, elementary.exp)
    assert enclosed.enclosed_loop.__wrapped__(np.expm1, (8,)) is None


@pytest.mark.parametrize("version", ["glibc 2.27", "glibc 3.0", None])
def test_an_unknown_library_is_left_alone(monkeypatch, version):
    monkeypatch.setattr(os, "confstr", lambda _: version)
    assert not enclosed._library_is_known.__wrapped__()


@pytest.mark.usefixtures("tiny")
def test_in_kernels_on_uneven_shards():
    def function(x, y):
        return [np.log(np.exp(x * 3) + 1) ** y[:, :1], np.exp(y[:, ::-1]) - 2.0**x, np.log(x.max(1)) * 2]

    x, y = np.random.default_rng(5).normal(size=(2, 90, 75))
    checked(function, [x, y], [bx.Mesh(x=3).layout(bx.S(0, [61, 0, 29]))] * 2)
    assert kernels_of(checked(lambda x: [np.exp(x)], [x])) == [["exp"]]
