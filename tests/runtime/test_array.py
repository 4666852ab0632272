"""Making and reading Arrays. Those that take a transport don't use it, but thereby also run under mpirun."""

import operator
import warnings

import numpy as np
import pytest

import boxing as bx
from boxing import B, P, S
from tests.runtime.support import addends, assert_holds, boxed, mesh_of

X = np.arange(35.0).reshape(7, 5)
GRID, PAIR = mesh_of(x=2, y=3), bx.Mesh(x=2, ranks=[3, 1])
LAYOUTS = [
    GRID.layout(),
    GRID.layout(S(1), S(0)),
    GRID.spec(("y", "x")),
    PAIR.layout(S(-2, sizes=[0, 7])),
    PAIR.layout(),
]


def test_from_root_gives_each_rank_its_part(transport):
    for layout in LAYOUTS:
        root = bx.world_size() - 1
        array = bx.from_root(X.T.copy().T if bx.rank() == root else None, layout, root)
        assert_holds(array, X)
        assert array.layout is layout and (array.local is None) == (bx.rank() not in layout.mesh.ranks)


def test_from_root_keeps_the_value_under_every_reduction(transport):
    for reduction in "sum", "avg", "max", "min", "prod":
        np.testing.assert_array_equal(bx.from_root(X, GRID.layout(S(0), P(reduction))).numpy(), X)


def test_from_root_raises_on_every_rank_if_the_root_has_nothing(transport):
    with pytest.raises(TypeError, match="is None"):
        bx.from_root(None if bx.rank() == 0 else X, GRID.layout())


def test_gather_gives_the_value_to_the_root_alone(transport):
    for layout in LAYOUTS:
        for root in range(0, bx.world_size(), 3):
            whole = bx.from_root(X, layout).gather(root)
            np.testing.assert_array_equal(whole, X if bx.rank() == root else None)


def test_ranks_outside_the_mesh_need_no_shard_to_learn_the_value(transport):
    rows = dict(zip(PAIR.ranks, np.array_split(X.astype("i2"), 2)))
    mine = {rank: shard for rank, shard in rows.items() if bx.world_size() == 1 or rank == bx.rank()}
    assert_holds(bx.from_shards(mine, PAIR.layout(S(0)), X.shape), X.astype("i2"))


def test_a_value_that_every_rank_has_is_read_without_the_others(transport):
    loss = boxed(addends(range(6), mesh_of(x=6).layout(P()), float), mesh_of(x=6).layout(P()), GRID.layout(), transport)
    if bx.rank() == 0:
        assert loss.item() == float(loss) == int(loss) == loss.numpy() == np.asarray(loss) == 15
        assert loss and f"{loss:.1f}" == "15.0"


def test_only_a_gather_reads_a_value_that_is_split_or_pending(transport):
    for array in bx.from_root(np.ones(1), GRID.layout(x=S(0))), bx.from_root(np.ones(1), GRID.layout(x=P())):
        assert repr(array).startswith("Array(float64[1], ")
        for read in float, bool, bx.Array.item:
            with pytest.raises(bx.BoxingError, match=r"Call \.numpy\(\) on all ranks"):
                read(array)
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            with pytest.raises(bx.BoxingWarning, match="every rank gathers 8 B"):
                np.asarray(array)


def test_comparisons_and_print_use_the_values_and_hashing_uses_identity(transport):
    zero, table = bx.from_root(np.array(0), GRID.layout()), bx.from_root(X, GRID.layout())
    for compare in operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge:
        for other in 0, 1.5, np.int8(-1), X:
            np.testing.assert_array_equal(compare(zero, other), compare(np.array(0), other), strict=True)
            np.testing.assert_array_equal(compare(other, table), compare(other, X), strict=True)
        np.testing.assert_array_equal(compare(table, zero), compare(X, 0), strict=True)
    assert (str(zero), f"{zero}", str(table)) == ("0", "0", str(X))
    assert len({zero, zero, bx.from_root(np.array(0), GRID.layout())}) == 2


def test_a_split_array_records_a_comparison_and_prints_its_layout(transport):
    array = bx.from_root(X, GRID.layout(x=S(0)))
    np.testing.assert_array_equal((array == 0).numpy(), X == 0, strict=True)
    assert str(array) == repr(array)


def test_numpy_gives_a_copy(transport):
    array = bx.from_root(X, GRID.layout())
    array.numpy()[...] = 0
    assert_holds(array, X)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: bx.from_shards({3: X}, PAIR.layout(B), X.shape),
            r"shards for ranks \[3\], but the mesh has ranks 1, 3",
        ),
        (lambda: bx.from_shards({3: X, 1: X}, PAIR.layout(S(0)), X.shape), r"rank 3 is \(7, 5\), but .* is \(4, 5\)"),
        (lambda: bx.from_shards({3: X, 1: X.astype(int)}, PAIR.layout(P()), X.shape), "one dtype"),
        (lambda: bx.from_shards([X, X], PAIR.layout(B), X.shape), "Give a dict"),
        (lambda: bx.from_shards({3: X, 1: X}, B, X.shape), "not a layout"),
        (lambda: bx.from_local(X, PAIR.layout(P())), "needs 4 ranks, but there is 1"),
        (lambda: bx.from_root(np.array(["a"]), PAIR.layout(B)), "not supported"),
        (lambda: bx.from_root(X, PAIR.layout(B)).item(), "one element"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(bx.BoxingError, match=message):
        make()
