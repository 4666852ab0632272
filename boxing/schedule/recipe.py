"""What a fused kernel computes, and where its temporaries lie."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from boxing.ir import Array, Op, Shape, Shard, Spec
from boxing.ops.linalg.gemm import bind_contraction
from boxing.ops.reductions.reduce import Axes, Reduce

ELEMENT, ROW, COLUMN, TOTAL = "element", "row", "column", "total"
LONG_ROW = 64
"""From this length, what is done once for each row costs little beside its elements."""
_CACHE_LINE = 64


@dataclass(frozen=True)
class SumOfProducts(Op):
    """`(a * b).sum(axes, keepdims=True)`: a dot product, or a matrix times a vector."""

    axes: Axes

    @property
    def name(self) -> str:
        return "matmul"

    def bind(self, shard: Shard, args: Sequence[Array], outs: Sequence[Array]) -> Callable[[], object]:
        labels = "".join(map(chr, range(outs[0].ndim)))
        return bind_contraction([labels[-array.ndim :] for array in (*args, *outs)], args[0], args[1], outs[0])


class Instruction(NamedTuple):
    """An elementwise op, a `SumOfProducts`, or a `Reduce` that keeps its dims."""

    op: Op
    args: tuple[int, ...]
    """Values are numbered from 0: first the operands, and then the steps."""
    spec: Spec
    level: str
    """Whether it has a value for each ELEMENT, ROW or COLUMN, or one TOTAL. No step reads the last two.

    A COLUMN step reduces any dims but the last.
    """

    @property
    def reduction(self) -> Reduce:
        """How the partial results of a step that reduces are combined."""
        if isinstance(self.op, SumOfProducts):
            return Reduce(np.add, self.op.axes, True, self.spec.dtype)
        assert isinstance(self.op, Reduce)
        return self.op


class Scratch(NamedTuple):
    offsets: dict[int, int]
    """Where each step that is not a result lies, in bytes, and one block's share of each COLUMN."""
    size: int


@dataclass(frozen=True)
class Recipe:
    shape: Shape
    """Every operand and step broadcasts to this."""
    row_dims: int
    """How many trailing dims make a row: 0 unless there are ROW steps. They are never split."""
    operands: tuple[Spec, ...]
    steps: tuple[Instruction, ...]
    results: tuple[int, ...]
    block: int
    """The most elements that are worked on at once. It is at least a row."""

    @property
    def row_length(self) -> int:
        return math.prod(self.shape[len(self.shape) - self.row_dims :])

    @cached_property
    def numbered(self) -> dict[int, Instruction]:
        return dict(enumerate(self.steps, len(self.operands)))

    @cached_property
    def specs(self) -> tuple[Spec, ...]:
        return self.operands + tuple([step.spec for step in self.steps])

    @cached_property
    def last_reader(self) -> dict[int, int]:
        return {arg: number for number, step in self.numbered.items() for arg in step.args}

    def may_overwrite(self, number: int, value: int) -> bool:
        """Whether a step's result may take the memory of an earlier value of its own size."""
        step, last = self.numbered[number], self.last_reader.get(value, -1)
        if last != number:
            return last < number
        allowed = step.op.overwritable(len(step.args))
        return all(position in allowed for position, arg in enumerate(step.args) if arg == value)

    @cached_property
    def scratch(self) -> Scratch:
        """Values share memory only with others of their level and width, so that their elements coincide."""
        offsets: dict[int, int] = {}
        occupants: dict[tuple[str, int], dict[int, int]] = defaultdict(dict)
        size = 0
        for number, step in self.numbered.items():
            if number in self.results and step.level != COLUMN:
                continue
            width = step.spec.dtype.itemsize
            slots = occupants[step.level, width]
            offset = next((at for at, value in slots.items() if self.may_overwrite(number, value)), size)
            if offset == size:
                count = self.block if step.level in (ELEMENT, COLUMN) else self.block // self.row_length
                size += -(-count * width // _CACHE_LINE) * _CACHE_LINE
            offsets[number], slots[offset] = offset, number
        return Scratch(offsets, size)
