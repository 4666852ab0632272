"""Nothing global holds on to a graph."""

import gc

import numpy as np

import boxing as bx
from boxing.ir import Literal, Op

SIZE = 1237


def alive():
    gc.collect()
    constants = [each for each in gc.get_objects() if isinstance(each, Literal) and SIZE in each.array.shape]
    return len(constants), sum(isinstance(each, Op) and str(SIZE) in repr(each) for each in gc.get_objects())


def test_a_dropped_graph_frees_its_constants():
    g, rows, constant = bx.Graph(), bx.Mesh(x=3).layout(bx.S(0)), np.arange(float(SIZE))
    x = g.input("x", (300, SIZE), float, rows)
    w = g.variable("w", (SIZE,), float, rows.mesh.layout(), init=constant + 1)
    g.output("y", np.tanh(x * constant + w) @ constant)
    g.output("z", x[:, np.arange(SIZE)[::-1]].sum(0))
    plan = bx.compile(g)
    plan.simulate(x=np.ones((300, SIZE)))
    assert str(plan) and min(alive()) > 0
    del g, x, w, plan
    assert alive() == (0, 0)
