"""Shifted slices: only halos travel, and a kernel may write the tensor that it reads."""

import numpy as np
import pytest

import boxing as bx
from boxing import B, S
from boxing.schedule.fused import FusedUpdate, Stitch
from tests.backends.support import assert_same, checked, heat, kernels_of, noise, planned, program_of

LAYOUTS = [
    bx.Mesh(x=1).layout(B),
    bx.Mesh(x=3).layout(S(0)),
    bx.Mesh(x=3).layout(S(1)),
    bx.Mesh(x=2, y=3).layout(S(0), S(1)),
    bx.Mesh(x=2, y=2).layout(S(0), B),
    bx.Mesh(x=4).layout(S(0, [1, 22, 0, 14])),
]
UPDATES = [
    (np.s_[1:-1, 1:-1], heat),
    (np.s_[5:], lambda u: u[:-5] * 2 + u[5:]),
    (np.s_[:-4, 2:], lambda u: np.tanh(u[4:, :-2]) - u[1:-3, 1:-1] * u[0, 2:]),
    (np.s_[2:], lambda u: (d := u[:-2] - u[2:]) - d.max(1, keepdims=True)),
    (np.s_[1:], lambda u: u[-2::-1] * 2 + u[:-1]),
    (np.s_[4::2, ::-1], lambda u: u[:-4:2] - u[3::2] * u[4::2, ::-1]),
    (np.s_[30::-3, 1::2], lambda u: u[36:5:-3, 1::2] + u[33:2:-3, :-1:2]),
    (np.s_[:18], lambda u: u[:18] * u[19:] + u[:18]),
    (np.s_[1:], lambda u: u[1:] / 3),
]


def has(plan, kind):
    return any(isinstance(node.op, kind) for node in program_of(plan))


def updated(u, where, function):
    new = u.copy()
    new[where] = function(u)
    return new


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_halos_give_numpys_bits(executor, layout):
    def function(u):
        shared = u[3:] - u[:-3]
        return [heat(u), shared * 2, shared[1:] + shared[:-1], (u[2:, 2:] * u[:-2, :-2]).max()]

    checked(function, [noise(37, 29)], [layout])


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
@pytest.mark.parametrize("case", range(len(UPDATES)))
def test_an_update_reads_only_old_values(executor, layout, case):
    (where, function), expected = UPDATES[case], noise(37, 29)
    g = bx.Graph()
    u, x = g.variable("u", (37, 29), "float32", layout, init=expected), g.input("x", (37, 29), "float32", layout)
    g.assign(u, u.at[where].set(function(u)))
    g.output("y", x.at[where].set(function(x)))
    with bx.compile(g).load(transport="simulate") as exe:
        for _ in range(2):
            y, expected = exe(x=expected)["y"], updated(expected, where, function)
            assert_same(y.numpy(), expected)
            assert_same(exe.variables["u"].numpy(), expected)


def test_a_large_stencil_copies_no_shard_and_sends_the_same_bytes():
    arrays, layouts = [np.broadcast_to(np.float32(0), (4096, 4096))], [bx.Mesh(x=2, y=2).layout(S(0), S(1))]
    plan = planned(lambda u: [heat(u)], arrays, layouts)
    plain = planned(lambda u: [heat(u)], arrays, layouts, disable="fuse_kernels")
    assert len(kernels_of(plan)) == 1 and not has(plan, Stitch)
    assert plan.peak_bytes < 2.1 * 2048 * 2048 * 4
    # Each of 4 ranks takes a row and a column, without the edge of the whole.
    assert plan.bytes_received == plain.bytes_received == 4 * 2 * 2047 * 4
    assert len(plan.collectives) == len(plain.collectives)


def test_a_stencil_on_a_variable_needs_no_second_copy_of_it():
    g = bx.Graph()
    u = g.variable("u", (4096, 4096), "float32", bx.Mesh(x=2).layout(S(0)), init=0.0)
    g.assign(u, u.at[1:-1, 1:-1].set(heat(u)))
    plan = bx.compile(g)
    assert has(plan, FusedUpdate)
    assert plan.peak_bytes < 1.05 * 2048 * 4096 * 4
