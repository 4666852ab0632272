"""Tiled products against NumPy. Small whole numbers make every order of summing exact."""

import ctypes
import mmap
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import boxing as bx
from boxing import B, S
from boxing.backends import capabilities
from boxing.backends.capabilities import Capabilities
from boxing.backends.llvm import products
from boxing.backends.llvm.products import tiled_call
from tests.backends.support import assert_same, checked, planned, whole_numbers

pytest.importorskip("llvmlite")


@pytest.fixture
def small_blocks(monkeypatch):
    for name, value in {"BLOCK_DEPTH": 32, "BLOCK_BYTES": 4096, "CROWDED_STRIDE": 16}.items():
        monkeypatch.setattr(products, name, value)


@pytest.fixture
def tiled_shapes(monkeypatch):
    """Tiles are right on any processor, though quick only on some."""
    shapes = []
    monkeypatch.setattr(products, "tiled_call", lambda *xs: shapes.append(xs[2].shape) or tiled_call(*xs))
    monkeypatch.setattr(capabilities, "of_this_process", lambda: Capabilities(True, True))
    return shapes


def inside_nans(rng, values):
    """A copy, by rows or by columns, and the larger array that it is a part of."""
    if flips := rng.random() < 0.5:
        values = values.mT
    *stack, rows, columns = values.shape
    whole = np.full((*stack, rows + 2, columns + rng.choice([1, 16])), np.nan, values.dtype)
    start = rng.integers(2)
    part = whole[..., 1:-1, start : start + columns]
    part[...] = values
    return part.mT if flips else part, whole


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_any_shape_and_order_gives_numpys_product_and_writes_nothing_else(small_blocks, dtype):
    rng = np.random.default_rng(0)
    for _ in range(300):
        rows, depth, columns = (rng.choice([4, 16, 17, 32, 48, 65, 128, rng.integers(2, 150)]) for _ in range(3))
        stacks = [((), ()), ((), ()), ((3,), (3,)), ((2, 1), (1, 3))][rng.integers(4)]
        a, b = (
            whole_numbers(*stacks[0], rows, depth, dtype=dtype),
            whole_numbers(*stacks[1], depth, columns, dtype=dtype),
        )
        (left, _), (right, _), (out, whole) = (inside_nans(rng, each) for each in (a, b, a @ b * np.nan))
        tiled_call(left, right, out)()
        np.testing.assert_array_equal(out, a @ b)
        assert np.isnan(whole).sum() == whole.size - out.size


def test_nans_and_infinities_reach_only_their_own_row_and_column():
    a, b, out = whole_numbers(13, 400), whole_numbers(400, 21), np.empty((13, 21), "float32")
    a[12, 399], a[0, 0], b[7, 20], b[8, 3] = np.nan, np.inf, -np.inf, np.nan
    tiled_call(a, b, out)()
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(out, (a[:, :, None] * b).sum(1))


def test_bits_depend_on_neither_memory_order_nor_the_other_rows():
    rng = np.random.default_rng(1)
    a, b = rng.normal(size=(40, 1024)).astype("float32"), rng.normal(size=(1024, 160)).astype("float32")
    expected = np.empty((40, 160), "float32")
    tiled_call(a, b, expected)()
    np.testing.assert_allclose(expected, a.astype(float) @ b, atol=1e-4)
    for start in range(0, 24, 3):
        left, right, out = (inside_nans(rng, each)[0] for each in (a[start:], b, expected[start:] * np.nan))
        tiled_call(left, right, out)()
        assert_same(out, expected[start:])


def at_the_end_of_memory(values):
    """A copy whose last byte comes just before a page that can't be touched."""
    size = -(-values.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + size), mmap.PAGESIZE, 0) == 0
    copy = memory[size - values.nbytes : size].view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy


@pytest.mark.parametrize("rows, depth, columns", [(7, 19, 17), (13, 36, 132), (16, 16, 144), (20, 33, 65)])
def test_nothing_is_read_past_the_end_of_a_matrix(small_blocks, rows, depth, columns):
    a, b = whole_numbers(rows, depth), whole_numbers(depth, columns)
    for left in at_the_end_of_memory(a), at_the_end_of_memory(a.T).T:
        for right in at_the_end_of_memory(b), at_the_end_of_memory(b.T).T:
            out = at_the_end_of_memory(a @ b * np.nan)
            tiled_call(left, right, out)()
            np.testing.assert_array_equal(out, a @ b)


def test_calls_that_one_thread_bound_may_run_in_several():
    cases = [(whole_numbers(96, 500), whole_numbers(200 + k, 500).T, np.empty((96, 200 + k), "f")) for k in range(4)]

    def is_always_right(call, case):
        expected = case[0] @ case[1]
        return all(call() or np.array_equal(case[2], expected) for _ in range(50))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_always_right, [tiled_call(*case) for case in cases], cases))


def attention_and_more(x, w):
    heads = (x @ w.T).reshape(len(x), 4, -1)
    return [
        np.einsum("qhd,khd->hqk", heads[:40], heads[:30]),
        (x @ w).T,
        np.einsum("bi,bo->oi", x, x[:, :50]),
        x @ w[0],
    ]


@pytest.mark.parametrize("layout", [B, S(0, [0, 3, 397]), S(1)], ids=str)
def test_a_plan_with_much_arithmetic_uses_tiles_on_every_kind_of_shard(tiled_shapes, layout):
    mesh = bx.Mesh(x=3)
    checked(
        attention_and_more, [whole_numbers(400, 256), whole_numbers(256, 256)], [mesh.layout(layout), mesh.layout()]
    )
    assert len(tiled_shapes) >= 4


@pytest.mark.parametrize(
    "length, dtype, options",
    [
        (64, "float32", {}),
        (512, "int32", {}),
        (512, "float32", {"reproducible": True}),
        (512, "float32", {"disable": "fuse_kernels"}),
    ],
)
def test_small_integer_and_reproducible_products_are_left_to_numpy(tiled_shapes, length, dtype, options):
    planned(lambda x: [x @ x], [np.ones((length, length), dtype)], **options).load(transport="simulate")
    assert tiled_shapes == []


def test_a_blas_with_several_threads_keeps_the_products():
    with threadpool_limits(2):
        assert capabilities.of_this_process() == Capabilities(loops=True, tiles=False)


@pytest.mark.parametrize("llvmlite", ["None", "importlib.import_module('llvmlite'); llvmlite.__version__ = '0.44.0'"])
def test_a_missing_or_old_llvmlite_is_not_used(llvmlite):
    script = f"""
import importlib, sys, numpy as np, boxing as bx
llvmlite = sys.modules["llvmlite"] = {llvmlite}
g = bx.Graph()
x = g.input("x", (512, 512), "float32", bx.Mesh(x=1).layout())
g.output("y", (x @ x) * 2 + 1)
assert (bx.compile(g).simulate(x=np.ones((512, 512), "float32"))["y"].numpy() == 1025).all()
sys.exit("llvmlite.binding" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)
