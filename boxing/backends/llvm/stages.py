"""Float64 formulas as several short vector loops over one tile, whose values then fit the registers."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from boxing.backends.llvm.scalar import Routine, Word
from boxing.backends.llvm.vector_ops import FLOAT64, LANES, Vector, vector_type
from boxing.ir import Array, DType

TILE = 256
_BITS: DType = np.dtype(np.uint64)


class Doubles:
    """A vector of float64. Arithmetic on it writes the instruction, and the bitwise operators work on its bits."""

    def __init__(self, code: Routine, vector: Vector) -> None:
        self.code, self.vector = code, vector

    def _of(self, other: Doubles | float) -> Vector:
        return other.vector if isinstance(other, Doubles) else self.code.number(other, FLOAT64)

    def apply(self, ufunc: np.ufunc, *others: Doubles | float) -> Doubles:
        return Doubles(self.code, self.code.apply(ufunc, self.vector, *map(self._of, others)))

    def __add__(self, other: Doubles | float) -> Doubles:
        return self.apply(np.add, other)

    def __sub__(self, other: Doubles | float) -> Doubles:
        return self.apply(np.subtract, other)

    def __mul__(self, other: Doubles | float) -> Doubles:
        return self.apply(np.multiply, other)

    def __neg__(self) -> Doubles:
        return self.apply(np.negative)

    def __abs__(self) -> Doubles:
        return self.apply(np.absolute)

    def fma(self, factor: Doubles | float, term: Doubles | float) -> Doubles:
        """`self * factor + term`, rounded once."""
        args = [str(self._of(each)) for each in (self, factor, term)]
        return Doubles(self.code, Vector(self.code.intrinsic(vector_type(FLOAT64), f"fma.v{LANES}f64", *args), FLOAT64))

    def polynomial(self, *coefficients: float) -> Doubles:
        """The constant term comes first."""
        value = self.fma(coefficients[-1], coefficients[-2])
        for coefficient in coefficients[-3::-1]:
            value = value.fma(self, coefficient)
        return value

    def nan_unless(self, test: np.ufunc, left: Doubles, right: Doubles | float) -> Doubles:
        fails = self.code.apply(np.invert, self.code.apply(test, left.vector, self._of(right)))
        return self | Doubles(self.code, self.code.cast("bitcast", self.code.cast("sext", fails, _BITS), FLOAT64))

    def on_bits(self, instruction: str, other: Doubles | int) -> Doubles:
        code = self.code
        right = code.cast("bitcast", other.vector, _BITS) if isinstance(other, Doubles) else code.number(other, _BITS)
        made = code.vector(f"{instruction} {code.cast('bitcast', self.vector, _BITS)}, {right.name}", _BITS)
        return Doubles(code, code.cast("bitcast", made, FLOAT64))

    def __and__(self, other: Doubles | int) -> Doubles:
        return self.on_bits("and", other)

    def __or__(self, other: Doubles | int) -> Doubles:
        return self.on_bits("or", other)

    def __lshift__(self, count: int) -> Doubles:
        return self.on_bits("shl", count)

    def __rshift__(self, count: int) -> Doubles:
        return self.on_bits("lshr", count)


class Kept(NamedTuple):
    """The address of a value for each element of the tile."""

    start: Word


class Stages(ExitStack):
    """Inside it, a loop over the tile is always open. Only what is kept passes from one loop to the next."""

    def __init__(self, code: Routine, length: Word) -> None:
        """The length is a multiple of `LANES`, from that up to `TILE`."""
        super().__init__()
        self._code, self._length = code, length
        self.next()

    def next(self) -> None:
        self.close()
        self.at = self.enter_context(self._code.pieces(self._length, LANES)).start

    def keep(self, value: Doubles) -> Kept:
        kept = Kept(self._code.buffer(8 * TILE))
        self._code.write(kept.start + self.at * 8, value.vector)
        return kept

    def __getitem__(self, kept: Kept) -> Doubles:
        return Doubles(self._code, self._code.read(kept.start + self.at * 8))

    def look_up(self, name: str, table: Array, rows: Kept) -> Sequence[Doubles]:
        """The two columns of a table with 256 rows, by the lowest byte of each element. It beats two gathers."""
        code, first = self._code, (rows.start + self.at * 8).pointer()
        words = ", ".join(f"i64 {word}" for word in table.view(np.int64).ravel().tolist())
        code.declarations[f"@{name} = private constant [{table.size} x i64] [{words}], align 64"] = None

        def row(lane: int) -> str:
            byte = code.value(f"load i8, ptr {code.advanced(first, lane, 8)}")
            address = code.advanced(f"@{name}", code.value(f"zext i8 {byte} to i64"), 16)
            return f"<2 x double> {code.value(f'load <2 x double>, ptr {address}, align 16')}"

        def joined(parts: list[str]) -> str:
            while len(parts) > 1:
                width = 2 * LANES // len(parts)
                pairs = zip(parts[::2], parts[1::2])
                parts = [f"<{width} x double> {code.shuffle(*pair, range(width))}" for pair in pairs]
            return parts[0]

        even, odd = (joined([row(lane) for lane in range(start, LANES, 2)]) for start in (0, 1))
        orders = ([lane - lane % 2 + column + lane % 2 * LANES for lane in range(LANES)] for column in (0, 1))
        return [Doubles(code, Vector(code.shuffle(even, odd, order), FLOAT64)) for order in orders]
