"""Ctrl-C while lazy arrays are computed leaves each right or failed, and later work right."""

import sys
from contextlib import suppress

import pytest

import boxing as bx
from boxing.errors import RunError
from tests.frontend.support import assert_same, data


def sweeps(u):
    frames = []
    for t in range(40):
        u[1:-1] = 0.5 * (u[2:] + u[:-2])
        frames += [u.copy()] * (t % 20 == 3)
    return [u, *frames]


@pytest.mark.parametrize("function", ["_run_stretches", "cut", "variant", "_call", "settle"])
def test_an_interrupt_gives_no_wrong_value(function):
    def interrupt(frame, event, argument):
        if frame.f_code.co_name == function:
            raise KeyboardInterrupt

    made, expected, tracer = sweeps(bx.asarray(data())), sweeps(data()), sys.gettrace()
    with pytest.raises(KeyboardInterrupt):
        sys.settrace(interrupt)
        bx.compute(made)
    sys.settrace(tracer)
    for pair in zip(made, expected):
        with suppress(RunError):
            assert_same(*pair)
    assert_same(sweeps(bx.asarray(data())), expected)
