"""A stack of matrix products in LLVM's text, for a processor with 32 vector registers of 64 bytes.

The result is made in tiles that fit the registers. A tile takes a few rows of a block of the left matrix, and a
narrow panel of the right. Both are first copied into order where that pays, and the next panel is asked for meanwhile.
"""

from __future__ import annotations

from functools import cache
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from boxing.backends.llvm.scalar import Routine, Word
from boxing.backends.llvm.vector_ops import LANES, Vector, vector_type
from boxing.ir import DType

LINE = 64
TILE_ROWS, TILE_BYTES = 6, 4 * LINE
"""A tile is a part of the result that is summed in 24 registers. A panel is its columns of the right matrix."""
WORD = 8
AS_IT_LIES, BY_ROWS, BY_COLUMNS = "as it lies", "by rows", "by columns"
"""A matrix is not copied, or is copied along the dim in which its elements lie side by side."""

_Number = TypeVar("_Number", int, Word)


class Table(NamedTuple, Generic[_Number]):
    """All that a product needs to know. Strides are in bytes."""

    matrices: _Number
    """The address of the addresses of left, right and result, for each product in turn."""
    products: _Number
    rows: _Number
    depth: _Number
    columns: _Number
    block_rows: _Number
    block_depth: _Number
    left_down: _Number
    left_across: _Number
    right_down: _Number
    right_across: _Number
    out_down: _Number
    copied_row: _Number
    """What a row of the left block takes in the workspace, which it shares with a panel."""
    tiles: _Number
    """The address of the routines' addresses, by height and then by width in vectors."""
    lines: _Number
    """The address of offsets into the next panel: one for each step of depth of each tile of a block."""


def tile_columns(dtype: DType) -> int:
    return TILE_BYTES // dtype.itemsize


@cache
def tile_text(dtype: DType, height: int, vectors: int) -> str:
    code = Routine(12, dtype)
    left, left_down, left_across, panel, panel_down, out, out_down, depth, width, done, ahead, lines = code.parameters
    kind, size = vector_type(dtype), LANES * dtype.itemsize
    sums = {(row, at): code.variable(kind) for row in range(height) for at in range(vectors)}
    for (row, at), variable in sums.items():
        code.set(variable, code.number(0, dtype))
        for offset in range(at * size, (at + 1) * size, LINE):
            code.prefetch((out + out_down * row + offset).pointer())
    starts = [left + left_down * row for row in range(height)]
    with code.pieces(depth) as (step, _):
        code.prefetch((ahead + (lines + step * WORD).read()).pointer())
        factors = [code.read(panel + step * panel_down + at * size) for at in range(vectors)]
        for row, start in enumerate(starts):
            scale = code.read_one(start + step * left_across)
            for at, factor in enumerate(factors):
                terms = map(str, (scale, factor, code.get(sums[row, at], dtype)))
                total = code.intrinsic(kind, f"fma.v{LANES}f{8 * dtype.itemsize}", *terms)
                code.set(sums[row, at], Vector(total, dtype))
    masks = [None] * (vectors - 1) + [code.below(width - (vectors - 1) * LANES)]
    places = [(out + out_down * row + at * size, masks[at], variable) for (row, at), variable in sums.items()]
    with code.when(code.word(0) < done):
        for address, mask, variable in places:
            code.set(variable, code.apply(np.add, code.get(variable, dtype), code.read(address, mask)))
    for address, mask, variable in places:
        code.write(address, code.get(variable, dtype), mask)
    return code.text()


@cache
def product_text(dtype: DType, left_copy: str, right_copy: str) -> str:
    """Of a function of the addresses of a `Table` and of a workspace."""
    return _Product(dtype, left_copy, right_copy).text()


class _Product:
    def __init__(self, dtype: DType, left_copy: str, right_copy: str) -> None:
        self.code, self.left_copy, self.right_copy = Routine(2, dtype), left_copy, right_copy
        self.item, self.columns = dtype.itemsize, tile_columns(dtype)
        table, self.panel = self.code.parameters
        self.table = Table(*((table + index * WORD).read() for index in range(len(Table._fields))))
        self.block = self.panel + (self.table.block_depth + LANES) * TILE_BYTES

    def text(self) -> str:
        code, table = self.code, self.table
        with code.pieces(table.products) as (index, _), code.pieces(table.rows, table.block_rows) as (row, rows):
            left, right, out = ((table.matrices + (index * 3 + at) * WORD).read() for at in range(3))
            with code.pieces(table.depth, table.block_depth) as (done, depth):
                block = self._block(left + row * table.left_down + done * table.left_across, rows, depth)
                band = right + done * table.right_down
                with code.pieces(table.columns, self.columns) as (column, width):
                    panel = self._panel(band + column * table.right_across, depth, width)
                    below = code.either(done + depth < table.depth, band + depth * table.right_down, right)
                    beside = band + (column + width) * table.right_across
                    ahead = code.either(column + width < table.columns, beside, below)
                    corner = out + row * table.out_down + column * self.item
                    with code.pieces(rows, TILE_ROWS) as (top, height):
                        tile = table.tiles + ((height - 1) * (self.columns // LANES) + (width - 1) // LANES) * WORD
                        lines = table.lines + top // TILE_ROWS * depth * WORD
                        start, pitch, *strides = block
                        target = corner + top * table.out_down, table.out_down
                        code.call(
                            tile.read(),
                            start + top * pitch,
                            *strides,
                            *panel,
                            *target,
                            depth,
                            width,
                            done,
                            ahead,
                            lines,
                        )
        return code.text()

    def _block(self, left: Word, rows: Word, depth: Word) -> tuple[Word, Word, Word | int, Word | int]:
        """Copies the left block if needed. Gives its address, its bytes for each row, and a tile's own strides."""
        code, table, item = self.code, self.table, self.item
        if self.left_copy == AS_IT_LIES:
            return left, table.left_down, table.left_down, table.left_across
        if self.left_copy == BY_ROWS:
            with code.pieces(rows) as (row, _), code.pieces(depth, LANES) as (step, count):
                value = code.read(left + row * table.left_down + step * item, code.below(count))
                code.write(self.block + row * table.copied_row + step * item, value)
            return self.block, table.copied_row, table.copied_row, item
        with code.pieces(depth) as (step, _), code.pieces(rows, TILE_ROWS) as (row, count):
            mask = code.below(count)
            value = code.read(left + step * table.left_across + row * item, mask)
            code.write(self.block + row * table.copied_row + step * (TILE_ROWS * item), value, mask)
        return self.block, table.copied_row, item, TILE_ROWS * item

    def _panel(self, right: Word, depth: Word, width: Word) -> tuple[Word, Word | int]:
        """Copies the right panel if needed, and gives its address and stride. Tiles read it in whole vectors."""
        code, table, item = self.code, self.table, self.item
        if self.right_copy == AS_IT_LIES:
            return right, table.right_down
        if self.right_copy == BY_ROWS:
            masks = {at * item: code.below(width - at) for at in range(0, self.columns, LANES)}
            with code.pieces(depth) as (step, _):
                for offset, mask in masks.items():
                    value = code.read(right + step * table.right_down + offset, mask)
                    code.write(self.panel + step * TILE_BYTES + offset, value)
            return self.panel, TILE_BYTES
        with code.pieces(width, LANES) as (column, count):
            starts = [right + ((count - 1).at_most(at) + column) * table.right_across for at in range(LANES)]
            with code.pieces(depth, LANES) as (step, length):
                mask = code.below(length)
                for at, value in enumerate(self._transposed([code.read(each + step * item, mask) for each in starts])):
                    code.write(self.panel + (step + at) * TILE_BYTES + column * item, value)
        return self.panel, TILE_BYTES

    def _transposed(self, square: list[Vector]) -> list[Vector]:
        """Interleaving the first half of the rows with the second, four times over, transposes 16 of them."""
        half = LANES // 2
        orders = [", ".join(f"i32 {at + lane // 2 + lane % 2 * LANES}" for lane in range(LANES)) for at in (0, half)]
        for _ in range(half.bit_length()):
            square = [
                self.code.vector(f"shufflevector {a}, {b}, <{LANES} x i32> <{order}>", a.dtype)
                for a, b in zip(square[:half], square[half:])
                for order in orders
            ]
        return square
