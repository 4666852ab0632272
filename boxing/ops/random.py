"""Random tensors. Each element is a hash of the seed and its index, so no layout can change it."""

from __future__ import annotations

import hashlib
import math
import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from boxing.errors import DTypeError, GraphError
from boxing.ir import Array, DType, Example, Op, Rule, Shape, Shard, Spec
from boxing.ir.spec import accumulator, as_dtype, as_shape
from boxing.layouts import Box, Layout, box_shape
from boxing.layouts.strided import Strided
from boxing.ops.arguments import as_integer, stored_as
from boxing.ops.shape.views import broadcast_to
from boxing.recording import Tape, Tensor

_BLOCK = 1 << 14
"""Elements drawn at a time, so that the temporaries stay in cache."""
_SIGNIFICANT_BITS = {"bfloat16": 8, "float16": 11, "float32": 24, "float64": 53}


@dataclass(frozen=True)
class Draw(Op):
    """Standard normal or uniform numbers. Each None in `seed` stands for the next argument."""

    distribution: str
    shape: Shape
    dtype: DType
    seed: tuple[int | None, ...]

    def infer(self, *steps: Spec) -> Spec:
        return Spec(self.shape, self.dtype)

    def rule(self, *steps: Spec) -> Rule:
        return Rule([()] * len(steps), [range(len(self.shape))])

    def flops(self, *steps: Spec) -> float:
        return 100.0 * math.prod(self.shape)

    def kernel(self, shard: Shard, *steps: Array, out: Array) -> None:
        values = iter(steps)
        seed = [int(next(values)) if part is None else part for part in self.seed]
        keys = np.frombuffer(hashlib.blake2b(f"{self.distribution}{seed}".encode(), digest_size=32).digest(), "<u8")
        draw = _normal if self.distribution == "normal" else _uniform
        flat, done = out.reshape(-1), 0
        for indices in _flat_indices(shard.results[0], self.shape):
            flat[done : done + indices.size] = draw(indices, keys, self.dtype)
            done += indices.size

    @classmethod
    def examples(cls) -> Iterable[Example]:
        def whole(x: Array, step: Array) -> Array:
            out = np.empty(x.shape)
            box = tuple((0, length) for length in x.shape)
            cls("normal", x.shape, out.dtype, (7, None)).kernel(Shard(0, ((),), (box,)), step, out=out)
            return np.add(x, out, out=out)

        yield Example(
            lambda x, step: x + Random(x.tape).normal(x.shape, seed=7, step=step),
            [(5, 3), ()],
            [("float64", "int8")],
            whole,
        )


def _flat_indices(box: Box, shape: Shape) -> Iterator[Array]:
    """The row-major indices in the whole tensor of a box's elements, in order, a block at a time."""
    whole = Strided.dense(shape)
    first = sum(start * stride for (start, _), stride in zip(box, whole.strides))
    lengths = box_shape(box)
    last_cut = max((dim for dim, length in enumerate(shape) if lengths[dim] != length), default=0)
    rows, width = math.prod(lengths[:last_cut]), math.prod(lengths[last_cut:])
    height = max(_BLOCK // max(width, 1), 1)
    for top in range(0, rows, height):
        row = np.arange(top, min(top + height, rows), dtype=np.uint64)
        starts = np.full(len(row), first, np.uint64)
        for dim in reversed(range(last_cut)):
            row, coordinate = np.divmod(row, lengths[dim])
            starts += coordinate * whole.strides[dim]
        for left in range(0, width, _BLOCK):
            yield (starts[:, None] + np.arange(left, min(left + _BLOCK, width), dtype=np.uint64)).reshape(-1)


def _bits(indices: Array, keys: Array) -> Array:
    """SplitMix64. A second key enters halfway, so that two seeds never give one sequence shifted."""
    bits = indices * np.uint64(0x9E3779B97F4A7C15)
    bits += keys[0]
    bits ^= bits >> 30
    bits *= np.uint64(0xBF58476D1CE4E5B9)
    bits ^= bits >> 27
    bits += keys[1]
    bits *= np.uint64(0x94D049BB133111EB)
    bits ^= bits >> 31
    return bits


def _fraction(bits: Array, count: int, dtype: DType) -> Array:
    """The top `count` bits as a number from 0 to 1."""
    fraction: Array = (bits >> (64 - count)).view(np.int64).astype(dtype)
    fraction *= 2.0**-count
    return fraction


def _uniform(indices: Array, keys: Array, dtype: DType) -> Array:
    # No more bits than the dtype holds, or rounding could give 1.
    return _fraction(_bits(indices, keys), _SIGNIFICANT_BITS[dtype.name], accumulator(dtype))


def _normal(indices: Array, keys: Array, dtype: DType) -> Array:
    """Box and Muller's transform."""
    dtype, bits = accumulator(dtype), _bits(indices, keys)
    count = 53 if dtype == np.float64 else 40
    angle = _fraction(_bits(indices, keys[2:]) if dtype == np.float64 else bits << count, 53, dtype)
    angle *= math.pi
    radius = _fraction(bits, count, dtype)
    radius += 2.0**-count
    np.log(radius, out=radius)
    radius *= -2
    np.sqrt(radius, out=radius)
    radius *= np.cos(angle, out=angle)
    return radius


class Random:
    """Random tensors whose bits depend on the seed, the shape and the dtype, and never on layout or rank count.

    `seed` is an integer or a tuple of them, and equal seeds give equal numbers. For new numbers in each run, give
    a 0-d integer tensor as `step`, which joins the end of the seed, or put one in the tuple.
    """

    def __init__(self, tape: Tape) -> None:
        self._tape = tape

    def normal(
        self,
        shape: Any,
        *,
        seed: Any = None,
        dtype: Any = float,
        loc: Any = 0.0,
        scale: Any = 1.0,
        step: Any = None,
        layout: Layout | None = None,
    ) -> Tensor:
        """Normal numbers with mean `loc` and standard deviation `scale`."""
        return self._scaled(self._draw("normal", shape, seed, dtype, step, layout), loc, scale)

    def uniform(
        self,
        shape: Any,
        *,
        seed: Any = None,
        dtype: Any = float,
        low: Any = 0.0,
        high: Any = 1.0,
        step: Any = None,
        layout: Layout | None = None,
    ) -> Tensor:
        """Uniform numbers from `low` up to `high`."""
        return self._scaled(self._draw("uniform", shape, seed, dtype, step, layout), low, np.subtract(high, low))

    def _draw(self, distribution: str, shape: Any, seed: Any, dtype: Any, step: Any, layout: Layout | None) -> Tensor:
        if seed is None:
            raise GraphError(
                f"g.random.{distribution} needs a seed, so that all ranks draw the same tensor. Pass seed=0 or "
                "another integer, and step=t with a 0-d integer tensor for new numbers in each run."
            )
        dtype = as_dtype(dtype)
        if dtype.name not in _SIGNIFICANT_BITS:
            raise DTypeError(f"g.random.{distribution} can't draw {dtype}. Draw floats and convert them with .astype.")
        parts = [*(seed if isinstance(seed, tuple | list) else [seed]), *([] if step is None else [step])]
        steps = [part for part in parts if isinstance(part, Tensor)]
        for part in steps:
            if part.shape or part.dtype.kind not in "iu":
                raise DTypeError(f"the seed includes {part!r}. A run-time part of a seed must be a 0-d integer tensor.")
        known = tuple(None if isinstance(part, Tensor) else as_integer(part, "the seed") for part in parts)
        (drawn,) = self._tape.record(Draw(distribution, as_shape(shape), dtype, known), steps)
        return drawn if layout is None else drawn.to(layout)

    def _scaled(self, drawn: Tensor, offset: Any, scale: Any) -> Tensor:
        for combine, value, neutral in (operator.mul, scale, 1), (operator.add, offset, 0):
            if isinstance(value, Tensor) or np.ndim(value) or value != neutral:
                operand = stored_as(self._tape, value, drawn.dtype)
                drawn = combine(drawn, broadcast_to(operand, drawn.shape) if operand.ndim else operand)
        return drawn
