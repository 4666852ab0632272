"""Tensors made from nothing have NumPy's bits, and each rank makes only its shard."""

import numpy as np
import pytest

import boxing as bx
from boxing import S
from boxing.ops import coordinates, creation, ranges

MESH = bx.Mesh(x=6)
MAKERS = vars(creation) | vars(ranges) | vars(coordinates)


def numpy_result(name, args, options):
    return getattr(np, name)[args[0]] if name.endswith("grid") else getattr(np, name)(*args, **options)


@pytest.mark.parametrize(
    ("name", "args", "options"),
    [
        ("zeros", [(5, 2), None], {}),
        ("ones", [5, bool], {}),
        ("full", [(5, 2), [1, 2]], {}),
        ("arange", [0.1, 3, 0.07], {}),
        ("eye", [5, 3, -1, "int8"], {}),
        ("identity", [4], {}),
        ("tri", [4, 5, 1], {}),
        ("linspace", [0.1, 7], {}),
        ("linspace", [-3, 8, 13, False], {"dtype": "float32"}),
        ("linspace", [-3, 8, 7], {"dtype": int}),
        ("linspace", [np.float32(0.1), 0.7, 11], {}),
        ("linspace", [0, 5e-324, 9], {}),
        ("linspace", [1j, [2, 3], 7], {"axis": 1}),
        ("linspace", [2, 3, 1], {}),
        ("linspace", [2, 3, 0], {}),
        ("logspace", [-3, 2.5, 23], {}),
        ("logspace", [0, 9, 10], {"base": 2, "dtype": int}),
        ("geomspace", [-3, -700, 11], {}),
        ("geomspace", [1, 256, 9], {"dtype": int}),
        ("geomspace", [1j, 1000j, 4, False], {}),
        ("geomspace", [2, 5, 1], {}),
        ("indices", [(3, 4)], {"dtype": "float32"}),
        ("mgrid", [np.s_[0:4, -1:1:7j]], {}),
        ("mgrid", [np.s_[:4, 5:0:-2]], {}),
        ("mgrid", [np.s_[0.1:1:0.13, 2:3:1j]], {}),
        ("mgrid", [np.s_[0.1:1:0.13]], {}),
        ("mgrid", [np.s_[-2:1:11j]], {}),
        ("fromfunction", [lambda i, j, n: (i * j + 1) % n / n, (5, 4)], {"n": 3, "dtype": "float32"}),
        ("fromfunction", [lambda i, j: i, (5, 4)], {}),
    ],
)
def test_constructor_gives_numpys_bits_and_sends_nothing(name, args, options):
    g, expected = bx.Graph(), numpy_result(name, args, options)
    for dim in range(expected.ndim):
        g.output(str(dim), MAKERS[name](g.tape, *args, **options, layout=MESH.layout(S(dim))))
    plan = bx.compile(g)
    assert plan.bytes_received == 0
    for result in plan.simulate().values():
        np.testing.assert_array_equal(result.numpy(), expected, strict=True)


def test_open_grids_and_steps_are_numpys():
    g, key = bx.Graph(), np.s_[1:4, 0:1:5j]
    made = [*coordinates.ogrid(g.tape, key), *coordinates.indices(g.tape, (2, 3), sparse=True)]
    for number, tensor in enumerate(made):
        g.output(str(number), tensor, MESH.layout(S(0)))
    results = bx.compile(g).simulate()
    for number, expected in enumerate([*np.ogrid[key], *np.indices((2, 3), sparse=True)]):
        np.testing.assert_array_equal(results[str(number)].numpy(), expected, strict=True)
    assert ranges.linspace(g.tape, 0, 1, 8, retstep=True)[1] == 1 / 7


@pytest.mark.parametrize(
    ("name", "args", "dim"),
    [
        ("linspace", [0, 1, 6_000_000], 0),
        ("geomspace", [1, 9, 6_000_000], 0),
        ("tri", [2400], 0),
        ("mgrid", [np.s_[0:1:2400j, 0:2400]], 1),
        ("fromfunction", [lambda i, j: i * j, (2400, 2400)], 0),
    ],
)
def test_no_rank_holds_the_whole_tensor(name, args, dim):
    g = bx.Graph()
    made = MAKERS[name](g.tape, *args, layout=bx.Mesh(x=24).layout(S(dim)))
    g.output("made", made)
    assert bx.compile(g).peak_bytes < made.nbytes / 4
