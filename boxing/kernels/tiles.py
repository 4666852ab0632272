"""A block of a float32 matrix product in LLVM's text, for a processor with 32 vector registers of 16 lanes.

It copies the left block into scratch, and then for each panel of columns copies that panel of the
right block too, and fills the result tile by tile. Meanwhile it asks for the next panel's memory.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from boxing.ir.spec import FLOAT32
from boxing.kernels.assembly import Function, Run
from boxing.kernels.instructions import LANES, Vector, vector_type

TILE_ROWS, TILE_COLUMNS = 6, 4 * LANES
"""A tile's sums take 24 registers."""
_UNROLLED = 4
_ITEM, _LINE = 4, 64
_VECTOR = vector_type(FLOAT32)


class Block(NamedTuple):
    """`out[rows, columns] = left[rows, depth] @ right[depth, columns]`. One of each pair of strides is 4 bytes."""

    rows: int
    depth: int
    columns: int
    left: tuple[int, int]
    right: tuple[int, int]
    out_stride: int
    adds: bool


def _whole_vectors(count: int) -> int:
    return -(-count // LANES) * LANES


def _panel_bytes(depth: int) -> int:
    return _whole_vectors(depth) * TILE_COLUMNS * _ITEM


def scratch_bytes(rows: int, depth: int) -> int:
    return _panel_bytes(depth) + (rows + TILE_ROWS) * (_whole_vectors(depth) + LANES) * _ITEM


def block_text(block: Block) -> str:
    """Of a function whose table holds the addresses of left, right, out and scratch."""
    return _Writer(block).text()


class _Writer:
    def __init__(self, block: Block) -> None:
        self.block, self.code = block, Function()
        self.left, self.right, self.out, self.panel = map(self.code.address, range(4))
        self.copy = self.code.advanced(self.panel, 1, _panel_bytes(block.depth))
        # In the copy: from one row to the next, from one step of depth to the next, and from tile to tile.
        padded = (_whole_vectors(block.depth) + LANES) * _ITEM
        self.by_rows = block.left[1] == _ITEM
        self.down, self.along = (padded, _ITEM) if self.by_rows else (_ITEM, TILE_ROWS * _ITEM)
        self.per_row = padded

    def text(self) -> str:
        block, code = self.block, self.code
        self._copy_left()
        for column, width in self._pieces(block.columns, TILE_COLUMNS):
            right = code.advanced(self.right, column, block.right[1])
            self._copy_panel(right, width)
            following = code.advanced(right, TILE_COLUMNS, block.right[1])
            for row, height in self._pieces(block.rows, TILE_ROWS):
                self._tile(row, height, self._at(self.out, (row, block.out_stride), (column, _ITEM)), width, following)
        return code.text()

    def _pieces(self, length: int, step: int) -> Iterator[tuple[str | int, int]]:
        """The caller's body is written once in a loop over the whole pieces, and once for what is left."""
        rest = length % step
        if length >= step:
            with self.code.loop(length - rest, step) as start:
                yield start, step
        if rest:
            yield length - rest, rest

    def _at(self, pointer: str, *moves: tuple[str | int, int]) -> str:
        for index, stride in moves:
            pointer = self.code.advanced(pointer, index, stride)
        return pointer

    def _load(self, pointer: str, count: int = LANES) -> Vector:
        return self.code.load(Run(pointer, _ITEM, FLOAT32), count)

    def _store(self, pointer: str, value: Vector, count: int = LANES) -> None:
        self.code.store(Run(pointer, _ITEM, FLOAT32), value, count)

    def _copy_left(self) -> None:
        block, code = self.block, self.code
        for outer, _ in self._pieces(block.rows if self.by_rows else block.depth, 1):
            for inner, count in self._pieces(*((block.depth, LANES) if self.by_rows else (block.rows, TILE_ROWS))):
                row, step = (outer, inner) if self.by_rows else (inner, outer)
                source = self._at(self.left, (row, block.left[0]), (step, block.left[1]))
                target = self._at(self.copy, (row, self.per_row), (step, self.along))
                kind = f"<{count} x float>"
                code.lines.append(
                    f"store {kind} {code.value(f'load {kind}, ptr {source}, align 4')}, ptr {target}, align 4"
                )

    def _copy_panel(self, right: str, width: int) -> None:
        (down, across), depth, stride = self.block.right, self.block.depth, TILE_COLUMNS * _ITEM
        if across == _ITEM:
            for step, _ in self._pieces(depth, 1):
                for lane in range(0, width, LANES):
                    value = self._load(self._at(right, (step, down), (lane, _ITEM)), min(LANES, width - lane))
                    self._store(self._at(self.panel, (step, stride), (lane, _ITEM)), value)
            return
        for column, count in self._pieces(width, LANES):
            for step, length in self._pieces(depth, LANES):
                source = self._at(right, (step, _ITEM), (column, across))
                square = [self._load(self._at(source, (at, across)), length) for at in range(count)]
                target = self._at(self.panel, (step, stride), (column, _ITEM))
                for at, value in enumerate(self._transposed(square + square[:1] * (LANES - count))):
                    self._store(self._at(target, (at, stride)), value)

    def _transposed(self, square: list[Vector]) -> list[Vector]:
        """Interleaving the first half of the rows with the second, four times over, transposes 16 of them."""
        half = LANES // 2
        orders = [", ".join(f"i32 {at + lane // 2 + lane % 2 * LANES}" for lane in range(LANES)) for at in (0, half)]
        for _ in range(half.bit_length()):
            square = [
                self.code.vector(f"shufflevector {a}, {b}, <{LANES} x i32> <{order}>", FLOAT32)
                for a, b in zip(square[:half], square[half:])
                for order in orders
            ]
        return square

    def _tile(self, row: str | int, height: int, out: str, width: int, following: str) -> None:
        block, code = self.block, self.code
        columns = range(0, width, LANES)
        sums = {(at, column): code.variable(_VECTOR) for at in range(height) for column in columns}
        for variable in sums.values():
            code.set(variable, code.number(0, FLOAT32))
        for start, count in self._pieces(block.depth, _UNROLLED):
            left = self._at(self.copy, (row, self.per_row), (start, self.along))
            right = self._at(self.panel, (start, TILE_COLUMNS * _ITEM))
            self._prefetch(row, start, out, following)
            for step in range(count):
                factors = {c: self._load(self._at(right, (step * TILE_COLUMNS + c, _ITEM))) for c in columns}
                for at in range(height):
                    scale = code.load(Run(self._at(left, (at, self.down), (step, self.along)), 0, FLOAT32), LANES)
                    for column, factor in factors.items():
                        terms = scale, factor, code.get(sums[at, column], FLOAT32)
                        total = code.intrinsic(_VECTOR, f"fma.v{LANES}f32", *map(str, terms))
                        code.set(sums[at, column], Vector(total, FLOAT32))
        for (at, column), variable in sums.items():
            pointer, count = self._at(out, (at, block.out_stride), (column, _ITEM)), min(LANES, width - column)
            value = code.get(variable, FLOAT32)
            if block.adds:
                value = code.vector(f"fadd {value}, {self._load(pointer, count).name}", FLOAT32)
            self._store(pointer, value, count)

    def _prefetch(self, row: str | int, start: str | int, out: str, following: str) -> None:
        """A line of this tile's result, and this turn's share of the lines of the next panel."""
        block, code = self.block, self.code
        turns, tiles = -(-block.depth // _UNROLLED), -(-block.rows // TILE_ROWS)
        turn = code.value(f"udiv i64 {start}, {_UNROLLED}")
        self._prefetch_line(out, turn, TILE_ROWS, TILE_COLUMNS, block.out_stride)
        down, across = block.right
        runs, length, stride = (
            (block.depth, TILE_COLUMNS, down) if across == _ITEM else (TILE_COLUMNS, block.depth, across)
        )
        share = min(-(-runs * _whole_vectors(length) // LANES // (turns * tiles)), _UNROLLED)
        passed = code.value(f"mul i64 {code.value(f'udiv i64 {row}, {TILE_ROWS}')}, {turns}")
        first = code.value(f"mul i64 {code.value(f'add i64 {passed}, {turn}')}, {share}")
        for each in range(share):
            self._prefetch_line(following, code.value(f"add i64 {first}, {each}"), runs, length, stride)

    def _prefetch_line(self, pointer: str, index: str, runs: int, length: int, stride: int) -> None:
        """Line number `index`, or the last, of `runs` runs of `length` elements."""
        code, lines = self.code, _whole_vectors(length) // LANES
        index = code.intrinsic("i64", "umin.i64", f"i64 {index}", f"i64 {runs * lines - 1}")
        run, line = (code.value(f"{how} i64 {index}, {lines}") for how in ("udiv", "urem"))
        code.prefetch(self._at(pointer, (run, stride), (line, _LINE)))
