import numpy as np
import pytest

import boxing as bx
from boxing import S

MESH = bx.Mesh(x=3)
ROWS = MESH.layout(S(0))


def test_variable_keeps_its_old_value_within_a_run_and_takes_the_new_one_after():
    graph = bx.Graph()
    v = graph.variable("v", (5,), "int32", ROWS, init=np.arange(5))
    graph.output("new", graph.assign(v, v * 2))
    graph.output("old", v)
    run = bx.compile(graph).load(transport="simulate")
    for step in range(3):
        results = run()
        assert results["old"].numpy().tolist() == (np.arange(5) * 2**step).tolist()
        assert results["new"].numpy().tolist() == (np.arange(5) * 2 ** (step + 1)).tolist()


def test_lazy_init_may_read_constants_and_other_variables():
    graph = bx.Graph()
    a = graph.variable("a", (5,), "float32", ROWS, init=graph.arange(5) * 2)
    b = graph.variable("b", (5,), "float32", MESH.layout(), init=3)
    c = graph.variable("c", (5,), "float32", MESH.layout(), init=a + b)
    graph.output("c", c)
    assert bx.compile(graph).simulate()["c"].numpy().tolist() == [3, 5, 7, 9, 11]


def test_recorded_array_is_a_copy():
    graph, array = bx.Graph(), np.ones(100_000)
    graph.output("y", graph.input("x", array.shape, "float64", ROWS) + array)
    array[:] = 5
    assert (bx.compile(graph).simulate(x=np.ones(100_000))["y"].numpy() == 2).all()


def subtract_in_place(graph, v):
    v -= 1


def init_from_an_input(graph, v):
    graph.output("y", graph.variable("w", (5,), "float32", ROWS, init=graph.input("x", (5,), "float32", ROWS)))
    bx.compile(graph)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda graph, v: [graph.assign(v, v + 1), graph.assign(v, v)], "assigned twice"),
        (subtract_in_place, r"g.assign\(v, v - x\)"),
        (lambda graph, v: graph.assign(v + 1, v), "only a variable"),
        (lambda graph, v: graph.assign(v, v[1:]), r"is \(4,\), but the variable is \(5,\)"),
        (lambda graph, v: graph.assign(v, v * 1j), "astype"),
        (lambda graph, v: graph.input("v", (1,), "float32", ROWS), 'already has an input or variable named "v"'),
        (lambda graph, v: graph.input("s", (1,), "U3", ROWS), "not supported"),
        (lambda graph, v: bx.Graph().output("y", v), "two different graphs"),
        (lambda graph, v: bx.compile(graph), "no outputs"),
        (init_from_an_input, 'depends on "x"'),
    ],
)
def test_misuse_is_refused_at_the_users_line(misuse, message):
    graph = bx.Graph()
    with pytest.raises(bx.BoxingError, match=message) as caught:
        misuse(graph, graph.variable("v", (5,), "float32", ROWS))
    assert str(caught.value).startswith("test_graph.py:")
