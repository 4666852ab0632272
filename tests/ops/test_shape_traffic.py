"""Shape and indexing ops move only what must move. Each expected count comes from a formula."""

import numpy as np
import pytest

import boxing as bx
from boxing import B, S
from examples import heat
from tests.launch import ROOT, mpirun
from tests.passes.support import Case, traffic

LINE, GRID = bx.Mesh(x=4), bx.Mesh(x=2, y=2)
ROWS = LINE.layout(S(0))


def received(function, shape, layout, result_layout=None):
    case = Case()
    x, whole = case.input(shape, layout)
    case.output(function(x), function(whole), result_layout)
    return case.compile().bytes_received


def owners(length):
    return np.repeat(np.arange(4), [len(part) for part in np.array_split(np.arange(length), 4)])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[3:],
        lambda x: x[10:-1:3],
        lambda x: x[::-1],
        lambda x: np.roll(x, 2, axis=0),
        lambda x: np.roll(x, -13, axis=0),
        lambda x: np.concatenate([x, x[:5]]),
        lambda x: np.concatenate([x[20:], x]),
        lambda x: np.pad(x, ((5, 1), (0, 0)), constant_values=-1),
        lambda x: np.pad(x, ((2, 2), (0, 0)), "wrap"),
        lambda x: np.pad(x, ((3, 0), (0, 0)), "reflect"),
        lambda x: np.pad(x, ((2, 2), (0, 0)), "edge"),
    ],
)
def test_rearranging_rows_moves_no_more_than_the_rows_that_change_owner(function):
    came_from = function(owners(41)[:, None])[:, 0]
    moved = np.count_nonzero((came_from != owners(len(came_from))) & (came_from >= 0))
    assert received(function, (41, 6), ROWS, ROWS) <= moved * 6 * 8


@pytest.mark.parametrize(
    ("function", "shape", "layout"),
    [
        (lambda x: x[1:-2:3, ::-1], (41, 6), ROWS),
        (lambda x: np.flip(x).T, (41, 6), ROWS),
        (lambda x: x.ravel(), (41, 6), ROWS),
        (lambda x: x.reshape(3, 4, 2, 5), (3, 8, 5), LINE.layout(S(1))),
        (lambda x: x.reshape(2, 4), (8,), GRID.layout(S(0), S(0))),
        (lambda x: x.reshape(2, 3, 2)[..., None], (12,), GRID.layout(S(0), B)),
        (lambda x: x.reshape(10), (2, 5), GRID.layout(S(1), S(0))),
        (lambda x: x.reshape(4, 6), (6, 4), GRID.layout(S(0), B)),
        (lambda x: x.reshape(7, 1), (1, 7), LINE.layout(S(1))),
        (lambda x: x[np.arange(41) % 3 > 0], (41, 6), ROWS),
        (lambda x: x.reshape(2, 500, 3), (1000, 3), GRID.layout(S(0), S(0))),
        (lambda x: x.repeat(3, axis=0), (7, 2), ROWS),
        (lambda x: x.repeat([3, 0, 1, 1, 0, 0, 5], axis=0), (7, 2), ROWS),
        (lambda x: np.stack([x, x], axis=1), (7, 2), ROWS),
        (lambda x: np.triu(x, 1), (7, 7), GRID.layout(S(0), S(1))),
        (lambda x: x.diagonal(), (7, 7), ROWS),
        (lambda x: np.diag(x), (7,), ROWS),
        (lambda x: x[np.arange(7), np.arange(7) % 3], (7, 3), ROWS),
    ],
)
def test_ops_that_leave_each_rank_a_box_are_free(function, shape, layout):
    assert received(function, shape, layout) == 0


def test_a_reshape_with_no_common_cut_trades_only_row_ends():
    assert received(lambda x: x.reshape(43, 41), (41, 43), ROWS) <= 3 * 41 * 8


def test_take_from_a_split_table_reduces_the_picks_and_leaves_the_table():
    case = Case()
    (table, whole), (ids, picks) = case.input((1000, 16), ROWS), case.input((8,), LINE.layout(), "int64")
    case.output(table[ids * 300], whole[picks * 300], LINE.layout())
    assert traffic(case.compile()) == [("all_reduce", 2 * 3 * 8 * 16 * 8)]


@pytest.mark.parametrize(
    "index", [np.arange(401) * 37 % 401, np.arange(401)[::-1], np.arange(900) % 7 * 60, np.arange(0, 401, 3)]
)
def test_constant_indices_move_each_row_once_to_each_other_rank_that_wants_it(index):
    deliveries = {(row, rank) for row, rank in zip(index, owners(len(index))) if rank != owners(401)[row]}
    assert received(lambda x: x[index], (401, 256), ROWS, ROWS) == len(deliveries) * 256 * 8


def test_gradient_of_a_constant_permutation_moves_the_rows_that_change_owner():
    index, case = np.arange(401) * 37 % 401, Case()
    (x, _), (weights, whole) = case.input((401, 256), ROWS), case.input((401, 256), ROWS)
    case.output(bx.grad((x[index] * weights).sum(), [x])[0], whole[index.argsort()], ROWS)
    assert case.compile().bytes_received == np.count_nonzero(owners(401) != owners(401)[index]) * 256 * 8


def test_take_by_split_ids_gathers_the_ids_and_scatters_the_picks():
    case = Case()
    (table, whole), (ids, picks) = case.input((1000, 16), ROWS), case.input((8,), ROWS, "int64")
    case.output(table[ids * 300], whole[picks * 300], ROWS)
    assert case.compile().bytes_received == 3 * 8 * 8 + 3 * 8 * 16 * 8


@pytest.mark.parametrize(
    ("rows", "picks", "layout", "expected"),
    [(7, 400, LINE.layout(), 2 * 3 * 7 * 16 * 8), (1000, 8, ROWS, 3 * 8 * 8 + 3 * 8 * 16 * 8)],
)
def test_an_embedding_gradient_moves_the_smaller_of_the_table_and_the_picks(rows, picks, layout, expected):
    case = Case()
    (table, _), (ids, whole_ids) = case.input((rows, 16), layout), case.input((picks,), ROWS, "int64")
    weights, whole_weights = case.input((picks, 16), ROWS)
    gradient = np.zeros((rows, 16))
    np.add.at(gradient, whole_ids, whole_weights)
    case.output(bx.grad((table[ids] * weights).sum(), [table])[0], gradient, layout)
    assert case.compile().bytes_received == expected


def test_a_cache_is_updated_in_place_and_only_the_updates_travel():
    g = bx.Graph()
    cache = g.variable("cache", (8, 4000, 4), "float64", LINE.layout(S(1)), init=0)
    new, places = g.input("new", (8, 2, 4), "float64", ROWS), g.input("places", (2,), "int64", LINE.layout())
    g.assign(cache, cache.at[:, places].set(new))
    plan = bx.compile(g)
    assert plan.bytes_received == 3 * new.nbytes
    assert plan.peak_bytes < 1.1 * cache.nbytes / 4

    expected, values = np.zeros(cache.shape), np.arange(64.0).reshape(new.shape)
    with plan.load(transport="simulate") as step:
        for where in [0, 999], [1000, -1]:
            step(new=values, places=np.array(where))
            expected[:, where] = values
        np.testing.assert_array_equal(step.variables["cache"].numpy(), expected)


def test_constructors_build_only_the_local_shard():
    g = bx.Graph()
    step, shape = g.input("step", (), "int64", LINE.layout()), (400, 400)
    noise = g.random.normal(shape, seed=0, step=step)
    g.output("y", noise + g.ones(shape) + g.eye(400) + g.arange(400 * 400).reshape(shape), ROWS)
    plan = bx.compile(g)
    assert plan.bytes_received == 0
    assert plan.peak_bytes < noise.nbytes


@pytest.mark.parametrize("mesh", [GRID, bx.Mesh(x=2, y=3)])
@pytest.mark.parametrize("size", [60, 601, 6000])
def test_heat_bytes_grow_with_the_edge_and_not_the_area(mesh, size):
    # Each cut through the interior is crossed by one row or column in each direction.
    cuts = sum(mesh.shape) - 2
    assert heat.compile_step(size, mesh).bytes_received == 2 * cuts * (size - 2) * 8


def test_heat_example_matches_numpy_under_mpi():
    assert "matches NumPy" in mpirun(6, ROOT / "examples/heat.py", "--size", 31, "--steps", 10).stdout
