"""A strided view as plain data: where an array's elements lie in a buffer that may not exist yet."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple


class Strided(NamedTuple):
    """`offset` and `strides` count elements. The methods do what NumPy's do to a view."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @staticmethod
    def dense(shape: tuple[int, ...], offset: int = 0) -> Strided:
        strides, step = [], 1
        for length in reversed(shape):
            strides.append(step)
            step *= length
        return Strided(shape, tuple(reversed(strides)), offset)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_contiguous(self) -> bool:
        step = 1
        for length, stride in zip(reversed(self.shape), reversed(self.strides)):
            if length != 1 and stride != step:
                return 0 in self.shape
            step *= length
        return True

    @property
    def extent(self) -> tuple[int, int]:
        """The first element touched and one past the last, for a view that is not empty."""
        low = high = self.offset
        for length, stride in zip(self.shape, self.strides):
            if stride < 0:
                low += (length - 1) * stride
            else:
                high += (length - 1) * stride
        return low, high + 1

    def transpose(self, order: Sequence[int]) -> Strided:
        return Strided(tuple(self.shape[d] for d in order), tuple(self.strides[d] for d in order), self.offset)

    def slice(self, index: Sequence[slice]) -> Strided:
        """One slice for each dim."""
        shape, strides, offset = [], [], self.offset
        for part, length, stride in zip(index, self.shape, self.strides):
            kept = range(length)[part]
            shape.append(len(kept))
            strides.append(stride * kept.step)
            offset += stride * kept.start if kept else 0
        return Strided(tuple(shape), tuple(strides), offset)

    def reshape(self, shape: tuple[int, ...]) -> Strided:
        """For a contiguous view, or where only dims of length 1 come and go."""
        if self.is_contiguous:
            return Strided.dense(shape, self.offset)
        if [n for n in shape if n != 1] != [n for n in self.shape if n != 1]:
            raise ValueError(f"{self} can't be seen as {shape} without a copy")
        long_strides = iter([stride for length, stride in zip(self.shape, self.strides) if length != 1])
        return Strided(shape, tuple(0 if length == 1 else next(long_strides) for length in shape), self.offset)

    def broadcast_to(self, shape: tuple[int, ...]) -> Strided:
        kept = tuple(0 if length == 1 else stride for length, stride in zip(self.shape, self.strides))
        return Strided(shape, (0,) * (len(shape) - len(kept)) + kept, self.offset)
