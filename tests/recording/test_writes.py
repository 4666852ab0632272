import numpy as np
import pytest

import boxing as bx
from tests.recording.write_cases import CASES, arguments

MESH = bx.Mesh(x=3)


def inputs(g, dim=0):
    return [g.input(name, a.shape, a.dtype, MESH.layout(bx.S(dim))) for name, a in zip("aq", arguments())]


def simulate(g):
    given = dict(zip("aq", arguments()))
    out = bx.compile(g).simulate(**given)
    assert all((value == fresh).all() for value, fresh in zip(given.values(), arguments()))
    return {name: value.numpy() for name, value in out.items()}


@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
def test_writes_in_a_graph_mean_what_they_do_in_numpy(case, dim):
    g = bx.Graph()
    for number, result in enumerate(case(*inputs(g, dim))):
        g.output(f"r{number}", result)
    out = simulate(g)
    for number, expected in enumerate(case(*arguments())):
        assert out[f"r{number}"].dtype == expected.dtype
        assert out[f"r{number}"].tobytes() == expected.tobytes(), number


def test_gradients_flow_through_writes_by_the_version_that_a_name_last_wrote():
    g = bx.Graph()
    a, q = inputs(g)
    h, row = a, q[0]
    h *= 2
    h[1:] = h[1:] * q
    q[1:] += 1
    by_a, by_h, by_row = bx.grad((h * h).sum() + (3 * row).sum(), [a, h, row])
    g.output("a", by_a), g.output("h", by_h), g.output("row", by_row)
    out, (x, y) = simulate(g), arguments()
    scale = 2 * np.vstack([np.ones(6), y])
    np.testing.assert_allclose(out["a"], 2 * x * scale**2)
    np.testing.assert_allclose(out["h"], 2 * x * scale)
    np.testing.assert_array_equal(out["row"], np.full(6, 3.0))


def test_outputs_and_boxings_take_the_value_at_their_line():
    g = bx.Graph()
    a, _ = inputs(g)
    g.output("before", a)
    moved, stopped = a.to(a.layout), bx.stop_gradient(a)
    a[...] = 0
    g.output("moved", moved), g.output("stopped", stopped)
    assert all((value == arguments()[0]).all() for value in simulate(g).values())


def test_augmenting_a_read_only_view_only_rebinds_and_other_writes_to_it_are_refused():
    g = bx.Graph()
    a, q = inputs(g)
    for view in q.diagonal(), np.broadcast_to(q[0], (2, 6)):
        with pytest.raises(ValueError, match="read-only"):
            view[0] = 1
        view += 1
    g.output("q", q), g.output("view", view), g.output("a", a)
    out, (_, expected) = simulate(g), arguments()
    assert (out["q"] == expected).all()
    assert (out["view"] == expected[0] + 1).all()


def test_a_variable_takes_no_writes_but_its_copy_does():
    g = bx.Graph()
    v = g.variable("v", (4,), float, MESH.layout(bx.S(0)), init=1.0)
    for target in v, v[1:]:
        with pytest.raises(bx.BoxingError, match=r"test_writes.py:\d+: variable \"v\".*g.assign"):
            target[0] = 2
    copy, part = v.copy(), v[1:]
    copy[0] = 2
    part += 1
    with pytest.warns(bx.BoxingWarning, match="only rebound a name"):
        g.output("y", copy + v)
    assert bx.compile(g).simulate()["y"].numpy().tolist() == [3, 2, 2, 2]
