"""Matrix products by compiled tiles, where those beat one thread of BLAS."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np

from boxing.backends.calls import PythonCall, Thunk
from boxing.backends.llvm import jit
from boxing.backends.llvm.tiles import (
    AS_IT_LIES,
    BY_COLUMNS,
    BY_ROWS,
    LINE,
    TILE_BYTES,
    TILE_ROWS,
    Table,
    product_text,
    tile_columns,
    tile_text,
)
from boxing.backends.llvm.vector_ops import FLOAT64, LANES
from boxing.backends.views import View
from boxing.ir import Array, DType, Node, Program, Shape, Shard
from boxing.ir.spec import FLOAT32
from boxing.layouts.strided import Strided
from boxing.ops.attention.ops import AttentionPass
from boxing.ops.linalg.contraction import Contract
from boxing.ops.linalg.gemm import bind_contraction, bind_matmul

TILED_DTYPES = FLOAT32, FLOAT64
WORTH_FLOPS = 1 << 24
"""With less work than this on each rank in one run, compiling the tiles does not pay."""
SMALLEST = 4, 4, LANES
"""The fewest rows, depth and columns to tile. BLAS is better at thinner products."""
BLOCK_DEPTH = 384
BLOCK_BYTES = 1 << 19
"""The size of a block of the left matrix, which must stay in the second-level cache beside two panels."""
CROWDED_STRIDE = 4096
"""Rows that are a multiple of this apart compete for the same few places in a cache."""
FEW_READINGS = 2
"""A block or panel that is read at most this often is not worth copying."""
SOME_READINGS = 8
"""A panel that is read more often than this is copied even where its rows are aligned and not crowded."""
_WORKSPACE_BYTES = (BLOCK_DEPTH + LANES) * TILE_BYTES + BLOCK_BYTES


def worth_tiling(program: Program) -> bool:
    """Whether a plan has enough matrix products to repay compiling the tiles."""
    nodes = [node for node in program if _has_products(node)]
    return sum(node.op.flops(*node.specs) / node.results[0].layout.mesh.size for node in nodes) >= WORTH_FLOPS


def _has_products(node: Node) -> bool:
    return isinstance(node.op, AttentionPass) or (type(node.op) is Contract and node.args[0].dtype in TILED_DTYPES)


def contraction(op: Contract, shard: Shard, args: Sequence[View], outs: Sequence[View]) -> list[PythonCall] | None:
    """It is a Python call, since the workspace is that of the thread which runs it."""
    if outs[0].dtype not in TILED_DTYPES:
        return None
    labels = op.left, op.right, op.result
    return [PythonCall(partial(bind_contraction, labels, bind_stacks=tiled_call), [*args, *outs])]


class _Workspace(threading.local):
    """For the copies of a block and a panel. Like that of BLAS, it belongs to the thread and is in no plan."""

    def __init__(self) -> None:
        self._memory = np.empty(_WORKSPACE_BYTES + LINE, np.uint8)
        self.address = self._memory.ctypes.data + -self._memory.ctypes.data % LINE


_workspace = _Workspace()


def tiled_call(left: Array, right: Array, out: Array) -> Thunk:
    """As `np.matmul`, on stacks of matrices in which the elements lie side by side along one dim."""
    if out.strides[-1] != out.itemsize:
        left, right, out = right.mT, left.mT, out.mT
    if _is_thin(left, out):
        return bind_matmul(left, right, out)
    multiply, _ = _prepare(left, right, out)
    multiply.__dict__["arrays"] = left, right, out
    return multiply


class TiledMatmul:
    """As `np.matmul` into contiguous rows, for a loop over blocks whose shapes repeat at other addresses."""

    def __init__(self) -> None:
        self._prepared: dict[object, tuple[Thunk, Array, Array]] = {}

    def __call__(self, left: Array, right: Array, out: Array) -> None:
        if _is_thin(left, out):
            np.matmul(left, right, out)
            return
        form = left.shape, out.shape, left.strides, right.strides, out.strides
        addresses = left.ctypes.data, right.ctypes.data, out.ctypes.data
        if form not in self._prepared:
            multiply, matrices = _prepare(left, right, out)
            self._prepared[form] = multiply, matrices, matrices - addresses
        multiply, matrices, offsets = self._prepared[form]
        np.add(offsets, addresses, matrices)
        multiply()


def _is_thin(left: Array, out: Array) -> bool:
    return bool(left.shape[-2] < SMALLEST[0] or left.shape[-1] < SMALLEST[1] or out.shape[-1] < SMALLEST[2])


def _prepare(left: Array, right: Array, out: Array) -> tuple[Thunk, Array]:
    """The call, and the table from which it reads the matrices' addresses."""
    dtype, item = out.dtype, out.itemsize
    (rows, depth), columns = left.shape[-2:], out.shape[-1]
    block_depth = _even_step(depth, BLOCK_DEPTH, LANES)
    copied_row = (block_depth * item // LINE | 1) * LINE
    block_rows = _even_step(rows, BLOCK_BYTES // copied_row, TILE_ROWS)
    arrays = left, right, out
    offsets = _offsets(out.shape[:-2], *[(each.shape[:-2], each.strides[:-2]) for each in arrays])
    matrices = offsets + [each.ctypes.data for each in arrays]
    tiles = _tiles(dtype, rows, columns)
    lines = _lines(dtype, right.strides[-2:], block_depth, block_rows // TILE_ROWS)
    lengths = len(matrices), rows, depth, columns, block_rows, block_depth
    strides = left.strides[-2], left.strides[-1], right.strides[-2], right.strides[-1], out.strides[-2], copied_row
    table = np.array(Table(matrices.ctypes.data, *lengths, *strides, tiles.ctypes.data, lines.ctypes.data), np.int64)
    product, address = jit.function_of(product_text(dtype, *_copies(left, right)), 2), table.ctypes.data

    def multiply() -> None:
        product(address, _workspace.address)

    multiply.__dict__["owners"] = matrices, tiles, lines, table
    return multiply, matrices


def _even_step(length: int, most: int, unit: int) -> int:
    """The least multiple of `unit` that covers `length` in as few steps as `most` would."""
    steps = -(-length // (most // unit * unit))
    return -(-length // (steps * unit)) * unit


def _copies(left: Array, right: Array) -> tuple[str, str]:
    """How each matrix is copied. The result's bits don't depend on it."""
    rows, columns, item = left.shape[-2], right.shape[-1], left.itemsize
    left_copy, right_copy = (BY_ROWS if each.strides[-1] == item else BY_COLUMNS for each in (left, right))
    if columns <= FEW_READINGS * tile_columns(left.dtype) or (
        left_copy == BY_ROWS and left.strides[-2] % CROWDED_STRIDE
    ):
        left_copy = AS_IT_LIES
    lies_well = right.strides[-2] % CROWDED_STRIDE and not (right.strides[-2] | right.ctypes.data) % LINE
    readings = SOME_READINGS if lies_well else FEW_READINGS
    if right_copy == BY_ROWS and not columns % LANES and rows <= readings * TILE_ROWS:
        right_copy = AS_IT_LIES
    return left_copy, right_copy


@lru_cache(maxsize=1024)
def _offsets(shape: Shape, *stacks: tuple[Shape, Shape]) -> Array:
    """A row for each product, with its matrix's offset in each stack. A stack is given by its shape and strides."""
    strides = np.array([Strided(*stack).broadcast_to(shape).strides for stack in stacks], np.int64)
    return np.asarray(np.array(list(np.ndindex(shape)), np.int64) @ strides.T)


@lru_cache(maxsize=1024)
def _tiles(dtype: DType, rows: int, columns: int) -> Array:
    """Only the sizes that occur are compiled."""
    whole = tile_columns(dtype)
    tiles = np.zeros((TILE_ROWS, whole // LANES), np.int64)
    for height in {min(rows, TILE_ROWS), (rows - 1) % TILE_ROWS + 1}:
        for width in {min(columns, whole), (columns - 1) % whole + 1}:
            vectors = -(-width // LANES)
            tiles[height - 1, vectors - 1] = jit.address_of(tile_text(dtype, height, vectors))
    return tiles


@lru_cache(maxsize=64)
def _lines(dtype: DType, strides: tuple[int, int], depth: int, tiles: int) -> Array:
    """The cache lines of a panel in order, spread evenly over the steps of all its tiles."""
    down, across = strides
    if across == dtype.itemsize:
        lines = np.add.outer(np.arange(depth) * down, np.arange(0, TILE_BYTES, LINE))
    else:
        lines = np.add.outer(np.arange(tile_columns(dtype)) * across, np.arange(0, depth * down, LINE))
    steps = tiles * depth
    return lines.ravel()[np.arange(steps) * min(lines.size, steps) // steps]
