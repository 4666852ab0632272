"""Kernels fail as NumPy would, and survive changes to its private functions."""

import warnings

import numpy as np
import pytest

from boxing.backends.llvm import select_ops
from tests.backends.support import assert_same, checked, kernels_of, noise, planned

pytestmark = pytest.mark.usefixtures("executor")


@pytest.mark.parametrize(
    ("function", "bad", "kind"),
    [
        (lambda x: np.exp(x * 2) + 1, 1e3, "overflow"),
        (lambda x: np.maximum(x * x, 0) + 1, 1e30, "overflow"),
        (lambda x: 1 / (x * 2), 0, "divide"),
        (lambda x: np.sqrt(x * 2).sum(1), -1, "invalid"),
        (lambda x: x @ x.T, 1e30, "overflow"),
    ],
)
def test_errstate_raises_as_in_numpy_and_only_then(function, bad, kind):
    x = np.ones((21, 37), "float32")
    exe = planned(lambda x: [function(x)], [x]).load(transport="simulate")
    with np.errstate(all="raise"):
        assert_same(exe(x0=x)["y0"].numpy(), function(x), 1e-6)
    x[3, 5] = bad
    with np.errstate(all="ignore"):
        assert_same(exe(x0=x)["y0"].numpy(), function(x), 1e-6)
    with warnings.catch_warnings(action="ignore"):
        exe(x0=x)
    with np.errstate(all="raise"), pytest.raises(FloatingPointError, match=kind):
        exe(x0=x)


def test_errstate_calls_its_handler():
    x, heard = np.zeros((21, 37)), set()
    plan = planned(lambda x: [1 / (x * 2)], [x])
    with np.errstate(divide="call", call=lambda kind, _: heard.add(kind)):
        plan.simulate(x0=x)
    assert kernels_of(plan) and heard == {"divide by zero"}


def test_the_error_of_another_library_s_loop_is_raised_as_itself():
    special = pytest.importorskip("scipy.special")
    x = np.full((21, 37), 9.0)
    plan = planned(lambda x: [special.ndtri(x * 2) + 1], [x])
    with special.errstate(all="raise"), pytest.raises(special.SpecialFunctionError, match="domain"):
        plan.simulate(x0=x)


def test_kernels_still_run_if_numpy_changes_its_private_loop_interface(monkeypatch):
    monkeypatch.setattr(select_ops, "inner_loop", select_ops.inner_loop.__wrapped__)
    monkeypatch.setattr(select_ops, "_CALL_INFO", b"another version")
    monkeypatch.setattr("boxing.backends.llvm.kernels.translate", select_ops.translate.__wrapped__)
    assert select_ops.inner_loop(np.tanh, (np.dtype("float32"),) * 2) is None
    assert select_ops.inner_loop(object(), ()) is None
    assert kernels_of(checked(lambda x: [np.tanh(x * 2) + 1], [noise(21, 37)]))
