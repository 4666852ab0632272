"""LLVM functions whose lengths and strides are known only when they run, so that one serves every shape."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from boxing.backends.llvm.builder import Function, Run
from boxing.backends.llvm.vector_ops import LANES, Vector
from boxing.ir import DType


class Word:
    """A 64-bit integer or address. Arithmetic on it writes the instruction."""

    def __init__(self, code: Function, instruction: str) -> None:
        self._code, self._name = code, code.value(instruction)

    def __str__(self) -> str:
        return self._name

    def __add__(self, other: Word | int) -> Word:
        return Word(self._code, f"add i64 {self}, {other}")

    def __sub__(self, other: Word | int) -> Word:
        return Word(self._code, f"sub i64 {self}, {other}")

    def __mul__(self, other: Word | int) -> Word:
        return Word(self._code, f"mul i64 {self}, {other}")

    def __floordiv__(self, other: int) -> Word:
        return Word(self._code, f"udiv i64 {self}, {other}")

    def __lt__(self, other: Word | int) -> str:
        return self._code.value(f"icmp slt i64 {self}, {other}")

    def at_most(self, other: Word | int) -> Word:
        return Word(self._code, f"select i1 {self < other}, i64 {self}, i64 {other}")

    def __and__(self, other: Word | int) -> Word:
        return Word(self._code, f"and i64 {self}, {other}")

    def pointer(self) -> str:
        return self._code.value(f"inttoptr i64 {self} to ptr")

    def read(self) -> Word:
        """The word at this address."""
        return Word(self._code, f"load i64, ptr {self.pointer()}")

    def write(self, value: Word | int) -> None:
        """Stores a word at this address."""
        self._code.set(self.pointer(), f"i64 {value}")


class Piece(NamedTuple):
    start: Word
    length: Word


class Routine(Function):
    """A function of `count` words, on vectors of one dtype."""

    def __init__(self, count: int, dtype: DType) -> None:
        super().__init__(", ".join(f"i64 %p{index}" for index in range(count)))
        self.dtype = dtype
        self.parameters = [self.word(f"%p{index}") for index in range(count)]

    def word(self, value: int | str) -> Word:
        return Word(self, f"bitcast i64 {value} to i64")

    def table(self, count: int) -> list[Word]:
        """The first words at the first parameter's address."""
        return [(self.parameters[0] + 8 * index).read() for index in range(count)]

    def buffer(self, size: int) -> Word:
        """The address of this many bytes on the stack."""
        return Word(self, f"ptrtoint ptr {self.variable(f'[{size} x i8], align 64')} to i64")

    def either(self, condition: str, yes: Word | int, no: Word | int) -> Word:
        return Word(self, f"select i1 {condition}, i64 {yes}, i64 {no}")

    @contextmanager
    def pieces(self, length: Word, step: Word | int = 1) -> Iterator[Piece]:
        """A loop that cuts `length`, which is not 0, into steps."""
        with self.loop(str(length), str(step)) as index:
            start = self.word(index)
            yield Piece(start, (length - start).at_most(step))

    def call(self, routine: Word, *arguments: Word | int) -> None:
        self.lines.append(f"call void {routine.pointer()}({', '.join(f'i64 {each}' for each in arguments)})")

    def read(self, address: Word, mask: Vector | None = None) -> Vector:
        run = Run(address.pointer(), self.dtype.itemsize, self.dtype)
        return self.load(run, LANES) if mask is None else self.load_masked(run, mask)

    def read_one(self, address: Word) -> Vector:
        """The element in every lane."""
        return self.load(Run(address.pointer(), 0, self.dtype), LANES)

    def write(self, address: Word, value: Vector, mask: Vector | None = None) -> None:
        if mask is None:
            self.store(Run(address.pointer(), self.dtype.itemsize, self.dtype), value, LANES)
        else:
            self.store_masked(address.pointer(), value, mask)
