"""Run under mpirun: fused kernels, halos and native stretches on both transports, several runs in a row."""

import numpy as np
import pytest

import boxing as bx
from boxing import S
from boxing.backends import stretches
from tests.backends.support import assert_same, fuse_everything, heat, kernels_of, noise, softmax


def check(layout, shape, transport):
    g, expected = bx.Graph(), noise(*shape)
    u, x = g.variable("u", shape, "float32", layout, init=expected), g.input("x", shape, "float32", layout)
    g.assign(u, u.at[1:-1, 1:-1].set(heat(u)))
    g.output("heat", heat(x))
    g.output("softmax", softmax(x))
    g.output("energy", (x * x).sum())
    plan = bx.compile(g)
    assert len(kernels_of(plan)) >= 3  # The two stencils, and one pass over x for its softmax and energy.
    with plan.load(transport=transport) as exe:
        for run in range(4):
            value = noise(*shape, seed=run)
            results = exe(x=value)
            expected[1:-1, 1:-1] = heat(expected)
            assert_same(results["heat"].numpy(), heat(value))
            assert_same(results["softmax"].numpy(), softmax(value), 1e-5)
            assert_same(results["energy"].numpy(), np.sum(value * value), 1e-5)
        assert_same(exe.variables["u"].numpy(), expected)


def check_all():
    line, grid = bx.Mesh(x=bx.world_size()), bx.Mesh(x=bx.world_size() // 3, y=3)
    check(line.layout(S(0)), (1201, 403), "auto")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stretches, "HOT_RUNS", 2)
        check(line.layout(S(0)), (1201, 403), "shared")
        fuse_everything(patch.setattr)
        for transport in "shared", "mpi":
            check(line.layout(S(0)), (61, 43), transport)
            check(grid.layout(S(0), S(1)), (61, 43), transport)
