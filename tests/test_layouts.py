import pickle

import numpy as np
import pytest

import boxing as bx
from boxing import B, P, S


def spans(layout, length):
    return [(s.start, s.stop) for rank in layout.mesh.ranks for s in layout.slices((length,), rank)]


@pytest.mark.parametrize("length", [0, 2, 7, 12])
@pytest.mark.parametrize("ranks", [1, 3, 6])
def test_split_is_array_split(length, ranks):
    layout, data = bx.Mesh(x=ranks).layout(S(-1)), np.arange(length)
    for rank, part in enumerate(np.array_split(data, ranks)):
        assert data[layout.slices((length,), rank)].tolist() == part.tolist()


def test_two_axes_on_one_dim_nest_in_mesh_order_or_as_the_spec_says():
    mesh = bx.Mesh(dp=2, tp=2)
    assert spans(mesh.layout(S(0), S(0)), 6) == [(0, 2), (2, 3), (3, 5), (5, 6)]
    assert spans(mesh.spec(("tp", "dp")), 6) == [(0, 2), (3, 5), (2, 3), (5, 6)]
    assert spans(mesh.layout(S(0, sizes=[5, 1]), S(0)), 6) == [(0, 3), (3, 5), (5, 6), (6, 6)]
    assert spans(mesh.layout(S(0), S(0, sizes=[0, 3])), 6) == [(0, 0), (0, 3), (3, 3), (3, 6)]


def test_mesh_takes_its_ranks_in_the_order_given():
    layout = bx.Mesh(x=2, ranks=[3, 1]).layout(S(0, sizes=[1, 4]))
    assert [layout.slices((5,), rank) for rank in (3, 1, 0)] == [(slice(0, 1),), (slice(1, 5),), None]


def test_spellings_of_one_layout_are_equal_and_survive_pickling():
    mesh = bx.Mesh(dp=2, tp=3)
    layout = mesh.layout(tp=S(1))
    assert {layout} == {mesh.layout(B, S(1)), mesh.spec(None, "tp"), pickle.loads(pickle.dumps(layout))}


MESH = bx.Mesh(dp=2, tp=2)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: P("dp"), r"mesh.spec\('dp'\)"),
        (lambda: P("dp", None), r"mesh.spec\('dp', None\)"),
        (lambda: MESH.layout(P("max"), P()), "don't commute"),
        (lambda: MESH.layout(pp=S(0)), "no axis 'pp'"),
        (lambda: MESH.layout(S(0)), "2 axes"),
        (lambda: MESH.layout(dp=0), "not a placement"),
        (lambda: MESH.layout(dp=S(0, sizes=[1, 2, 3])), "Give 2 sizes"),
        (lambda: MESH.spec("dp", "dp"), "twice"),
        (lambda: bx.Mesh(x=0), "1 or more"),
        (lambda: bx.Mesh(x=2, ranks=[1, 1]), "2 different ranks"),
        (lambda: bx.Mesh(x=10**6, y=10**6), "limit"),
        (lambda: bx.Graph().input("w", (128, 256), "f4", MESH.layout(tp=S(2))), r"(?s)splits dim 2.*S\(0\) or S\(1\)"),
        (lambda: bx.Graph().input("w", (8,), "f4", MESH.layout(tp=S(0, sizes=[1, 2]))), "add up to 8"),
        (lambda: bx.Graph().input("w", (8,), "i4", MESH.layout(tp=P("avg"))), "can't hold an average"),
        (lambda: bx.Graph().input("w", (8,), "f4", S(0)), "not a layout"),
        (lambda: bx.Graph().input("w", (10**10, 10**10), "f4", MESH.layout()), "limit"),
    ],
)
def test_bad_layout_is_refused_at_the_users_line(make, message):
    with pytest.raises(bx.BoxingError, match=message) as caught:
        make()
    assert isinstance(caught.value, ValueError)
    assert str(caught.value).startswith("test_layouts.py:")
