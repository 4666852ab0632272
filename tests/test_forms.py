"""What is found of one node serves the others of its form, and no more."""

import gc
import pickle
import weakref

import numpy as np

import boxing as bx
from boxing.ir import Node, Spec, Value
from boxing.ir.program import by_form
from boxing.ops.elementwise.pointwise import Cast
from boxing.passes.sharding import infer_layouts

MESH = bx.Mesh(x=3)
ROWS, WHOLE = MESH.layout(bx.S(0)), MESH.layout()


def cast(shape=(7,), source="int8", target="int32", layout=ROWS):
    arg, result = (Value(Spec(shape, np.dtype(each)), "x", layout) for each in (source, target))
    return Node(Cast(np.dtype(target)), (arg,), (result,), "")


def test_a_fact_is_found_once_for_each_op_spec_layout_and_argument():
    asked = []

    @by_form
    def scaled_bytes(node, factor):
        asked.append(node)
        return factor * (node.args[0].shard_bytes + node.results[0].shard_bytes)

    nodes = [cast(), cast(), cast(shape=(10,)), cast(source="int16"), cast(target="int64"), cast(layout=WHOLE)]
    assert [scaled_bytes(node, 1) for node in nodes] == [3 * 5, 3 * 5, 4 * 5, 3 * 6, 3 * 9, 7 * 5]
    assert asked == [nodes[0], *nodes[2:]]
    assert scaled_bytes(nodes[1], 2) == 2 * 3 * 5


def test_a_form_ends_with_its_nodes_and_is_not_pickled():
    node = cast(shape=(1239,))
    form, copy = weakref.ref(node.form), pickle.loads(pickle.dumps(node))
    assert copy.form is node.form and copy.results[0].shard_bytes == 413 * 4
    del node, copy
    gc.collect()
    assert form() is None


def test_the_layout_search_takes_no_more_steps_for_a_longer_loop(monkeypatch):
    def sweeps(u, count):
        for _ in range(count):
            u[1:-1] = 0.5 * (u[2:] + u[:-2])
        return u

    def steps(count):
        taken.clear()
        g, start = bx.Graph(), np.random.default_rng(0).normal(size=(50, 4))
        g.output("u", sweeps(g.input("u", start.shape, start.dtype, ROWS), count))
        assert (bx.compile(g).simulate(u=start)["u"].numpy() == sweeps(start.copy(), count)).all()
        return len(taken)

    taken, choose = [], infer_layouts._Rules.choose
    monkeypatch.setenv("BOXING_CACHE", "off")
    monkeypatch.setattr(infer_layouts._Rules, "choose", lambda *args: taken.append(args) or choose(*args))
    assert 0 < steps(60) <= 1.2 * steps(20)
