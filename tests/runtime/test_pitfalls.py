"""Small inputs on which other systems have given wrong answers."""

import tempfile
from pathlib import Path
from unittest import mock

import ml_dtypes
import numpy as np

import boxing as bx
from boxing import B, P, S
from boxing.passes.lowering import limits
from boxing.runtime.execution import binding
from tests.runtime.support import addends, assert_holds, boxed, identity_graph, mesh_of

TWO, THREE, FOUR, SIX, SQUARE = mesh_of(x=2), mesh_of(x=3), mesh_of(x=4), mesh_of(x=6), mesh_of(x=2, y=2)
DTYPES = [*"?bBhHiIlLefdgFDG", ml_dtypes.bfloat16]


def test_a_pending_scalar_reads_as_its_sum(transport):
    x = addends([1, 2, 3, 4], FOUR.layout(P()))
    assert x.numpy() == 10
    assert_holds(boxed(x, x.layout, FOUR.layout(B), transport), np.array(10))


def test_broadcast_to_partial_and_back_is_exact(transport):
    for value in np.array(1.0), np.array(7):
        pending = boxed(value, SIX.layout(B), SIX.layout(P()), transport)
        assert_holds(boxed(pending, pending.layout, SIX.layout(B), transport), value)


def test_uneven_and_empty_shards_survive_a_round_trip(transport):
    for rows in 5, 2, 0:
        x = np.arange(rows * 3.0).reshape(rows, 3)
        split = boxed(x, FOUR.layout(B), FOUR.layout(S(0)), transport)
        assert_holds(split, x)
        assert_holds(boxed(split, split.layout, FOUR.layout(B), transport), x)


def test_nested_splits_gather_intact(transport):
    assert_holds(boxed(np.arange(6), SQUARE.layout(S(0), S(0)), SQUARE.layout(), transport), np.arange(6))


def test_transposed_layouts_are_not_confused(transport):
    x = np.arange(16).reshape(4, 4)
    for layout in SQUARE.layout(S(0), S(1)), SQUARE.layout(S(1), S(0)):
        assert_holds(boxed(x, layout, SQUARE.layout(), transport), x)


def test_two_pending_reductions_are_both_done(transport):
    x = addends([np.ones(4)] * 4, SQUARE.layout(P(), P()))
    assert_holds(boxed(x, x.layout, SQUARE.layout(S(0), B), transport), np.full(4, 4.0))
    parts = np.arange(16).reshape(4, 4)
    x = bx.from_shards(dict(enumerate(parts)), SQUARE.layout(S(0), P()), (8,))
    assert_holds(boxed(x, x.layout, SQUARE.layout(S(0), S(0)), transport), parts.reshape(2, 2, 4).sum(1).ravel())


def test_fused_reductions_keep_their_dtypes_and_kinds(transport):
    given = {
        "a": addends([2**53, 1], TWO.layout(P()), "int64"),
        "b": addends([0.5, 0.25], TWO.layout(P()), "float32"),
        "c": addends([1, 3], TWO.layout(P("max")), "float32"),
    }
    g = bx.Graph()
    for name, x in given.items():
        g.output(name, g.input(name, (), x.dtype, x.layout), TWO.layout(B))
    out = bx.compile(g).load(transport=transport)(**given)
    for name, value in ("a", np.int64(2**53 + 1)), ("b", np.float32(0.75)), ("c", np.float32(3)):
        assert_holds(out[name], np.array(value))


def test_any_memory_order_or_byte_order_gives_the_same(transport):
    x = np.arange(30.0).reshape(5, 6)
    frozen = x.copy()
    frozen.flags.writeable = False
    exe = bx.compile(identity_graph(x.shape, ">f8", THREE.layout(S(0)), THREE.layout(S(1)))).load(transport=transport)
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder) / "x.npy", np.asfortranarray(x).astype(">f8"))
        mapped = np.load(path, mmap_mode="r")
        for given in np.asfortranarray(x), x.repeat(2, 1)[:, ::2], x[::-1].copy()[::-1], frozen, mapped, x.tolist():
            assert_holds(exe(x=given)["y"], x)
            exe(x=np.zeros_like(x))


def test_every_dtype_reduces_as_numpy_does(transport):
    rng = np.random.default_rng(0)
    for reduction, ufunc in binding.UFUNCS.items():
        g, given, expected = bx.Graph(), {}, {}
        for dtype in map(np.dtype, DTYPES):
            # Integers span their whole range, where MPI libraries have saturated or compared with the wrong sign.
            bounds = (
                (np.iinfo(dtype).min, np.iinfo(dtype).max, (3, 70), dtype) if dtype.kind in "iu" else (-2, 3, (3, 70))
            )
            parts = rng.integers(*bounds).astype(dtype)
            for name, target in (f"{dtype.char} whole", B), (f"{dtype.char} split", S(0)):
                given[name] = addends(parts, THREE.layout(P(reduction)))
                expected[name] = ufunc(ufunc(parts[0], parts[1]), parts[2])
                g.output(name, g.input(name, (70,), dtype, given[name].layout), THREE.layout(target))
        with bx.compile(g).load(transport=transport) as exe:
            for name, result in exe(**given).items():
                for rank, shard in result.shards.items():
                    part = expected[name][result.layout.slices((70,), rank)]
                    np.testing.assert_array_equal(shard, part, f"{reduction} of {name}", strict=True)


def test_nan_wins_a_maximum_on_every_rank(transport):
    x = addends(np.where(np.eye(3), np.nan, 1), THREE.layout(P("max")))
    assert_holds(boxed(x, x.layout, THREE.layout(B), transport), np.full(3, np.nan))


def test_half_precision_is_added_in_single(transport):
    x = addends([[60000]] * 4, FOUR.layout(P("avg")), "float16")
    assert x.numpy() == 60000
    for reduce_avg in True, False:
        assert_holds(boxed(x, x.layout, FOUR.layout(B), transport, reduce_avg=reduce_avg), np.float16([60000]))
    x = addends([[256], [1], [1]], THREE.layout(P()), ml_dtypes.bfloat16)
    assert boxed(x, x.layout, THREE.layout(B), transport).numpy() == 258


def test_long_messages_go_in_parts(transport):
    x = np.arange(21 * 9, dtype="int32").reshape(21, 9)
    pending = addends([x, 2 * x, -2 * x], THREE.layout(P()))
    with mock.patch.object(limits, "MAX_MESSAGE_BYTES", 40):
        for target in THREE.layout(B), THREE.layout(S(1)), bx.Mesh(x=1, ranks=[1]).layout(B):
            assert_holds(boxed(x, THREE.layout(S(0)), target, transport), x)
            assert_holds(boxed(pending, pending.layout, target, transport), x)
        assert_holds(bx.from_root(x, THREE.layout(S(1))), x)


def test_reductions_in_blocks_reach_every_element(transport):
    parts = np.random.default_rng(1).integers(-8, 8, (4, 9, 50))
    with mock.patch.object(binding, "BLOCK_BYTES", 64):
        for dtype in "float16", "float64":
            x = addends(parts, FOUR.layout(P("avg")), dtype)
            for target in B, S(0), S(1):
                assert_holds(boxed(x, x.layout, FOUR.layout(target), transport), parts.mean(0).astype(dtype))


def test_reproducible_sums_are_added_in_rank_order_whatever_the_buckets(transport):
    rng = np.random.default_rng(2)
    for mesh in THREE, SIX:
        parts = {f"x{n}": rng.standard_normal((mesh.size, n), "float32") for n in (1, 7, 300, 20_001)}
        g = bx.Graph()
        for name, part in parts.items():
            x = g.input(name, part.shape[1:], "float32", mesh.layout(P()))
            g.output(name, x, mesh.layout(S(0) if name == "x300" else B))
        for bucket_bytes in 64, 2**20:
            with bx.compile(g, reproducible=True, bucket_bytes=bucket_bytes).load(transport=transport) as exe:
                out = exe(**{name: addends(part, mesh.layout(P())) for name, part in parts.items()})
            for name, part in parts.items():
                assert_holds(out[name], part.cumsum(0)[-1])
