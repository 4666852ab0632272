"""Tensors made from nothing, of which each rank builds only its own shard."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from boxing.errors import ArgumentError, DTypeError
from boxing.ir import Array, Example, Literal, Op, Rule, Shard, Spec
from boxing.ir.spec import accumulator, as_dtype, as_shape
from boxing.layouts import Layout
from boxing.ops.arguments import as_integer, stored_as
from boxing.ops.random.seeded import Random
from boxing.ops.shape.reshaping import expand_dims
from boxing.ops.shape.views import broadcast_to
from boxing.recording import Tape, Tensor, implements


@dataclass(frozen=True)
class Arange(Op):
    """Evenly spaced values, which NumPy works out from the first two."""

    length: int
    first: Literal
    second: Literal

    @property
    def counts_from_zero(self) -> bool:
        return bool(self.first.array == 0 and self.second.array == 1)

    def infer(self) -> Spec:
        return Spec((self.length,), self.first.array.dtype)

    def rule(self) -> Rule:
        return Rule([], [[0]])

    def kernel(self, shard: Shard, out: Array) -> None:
        ((start, stop),) = shard.results[0]
        dtype = accumulator(out.dtype)
        ends = np.array([self.first.array, self.second.array], dtype)
        out[...] = np.arange(start, stop).astype(dtype, copy=False) * np.diff(ends) + ends[:1]
        out[: max(2 - start, 0)] = ends[start:stop]

    @classmethod
    def examples(cls) -> Iterable[Example]:
        yield Example(
            lambda x: x + arange(x.tape, 9, -5, -3, x.dtype),
            [(5,)],
            reference=lambda x: x + np.arange(9, -5, -3, dtype=x.dtype),
        )


def arange(
    tape: Tape, start: Any, stop: Any = None, step: Any = 1, dtype: Any = None, *, layout: Layout | None = None
) -> Tensor:
    step = 1 if step is None else step
    start, stop = (0, start) if stop is None else (start, stop)
    if not all(isinstance(each, int | float | np.integer | np.floating) for each in (start, stop, step)):
        raise DTypeError(
            f"arange takes real numbers, not {start!r}, {stop!r} and {step!r}. "
            "For a run-time start, write start + g.arange(n)."
        )
    if step == 0 or not all(map(math.isfinite, (start, stop, step))):
        raise ArgumentError(f"arange can't go from {start} to {stop} by {step}. Give finite numbers, and a step not 0.")
    if dtype is None:
        dtype = np.result_type(np.intp, *map(np.asarray, (start, stop, step)))
    start, stop, step = (each.item() if isinstance(each, np.integer) else each for each in (start, stop, step))
    (length,) = as_shape(max(math.ceil((stop - start) / step), 0))
    if as_dtype(dtype).kind == "b":
        raise DTypeError("arange can't count in bools. Use a numeric dtype.")
    first, second = (Literal(np.array(each).astype(as_dtype(dtype))) for each in (start, start + step))
    return placed(tape.record(Arange(length, first, second))[0], layout)


def full(tape: Tape, shape: Any, fill_value: Any, dtype: Any = None, *, layout: Layout | None = None) -> Tensor:
    """A broadcast view of the value, which takes no memory."""
    value = tape.tensor(fill_value) if dtype is None else stored_as(tape, fill_value, as_dtype(dtype))
    return placed(broadcast_to(value, shape), layout)


def zeros(tape: Tape, shape: Any, dtype: Any = float, *, layout: Layout | None = None) -> Tensor:
    return full(tape, shape, 0.0, dtype, layout=layout)


def ones(tape: Tape, shape: Any, dtype: Any = float, *, layout: Layout | None = None) -> Tensor:
    return full(tape, shape, 1.0, dtype, layout=layout)


def eye(
    tape: Tape, N: int, M: int | None = None, k: int = 0, dtype: Any = float, *, layout: Layout | None = None
) -> Tensor:
    rows, columns = as_shape((N, N if M is None else M))
    column, row = diagonal_numbers(tape, rows, columns, k)
    return placed((column == row).astype(as_dtype(dtype)), layout)


def identity(tape: Tape, n: int, dtype: Any = float, *, layout: Layout | None = None) -> Tensor:
    return eye(tape, n, dtype=dtype, layout=layout)


def tri(
    tape: Tape, N: int, M: int | None = None, k: int = 0, dtype: Any = float, *, layout: Layout | None = None
) -> Tensor:
    rows, columns = as_shape((N, N if M is None else M))
    column, row = diagonal_numbers(tape, rows, columns, k)
    return placed((row <= column).astype(as_dtype(dtype)), layout)


def diagonal_numbers(tape: Tape, rows: int, columns: int, k: Any) -> tuple[Tensor, Tensor]:
    """A column and a row that are equal, when broadcast, on diagonal `k`. The row is less below it."""
    k = as_integer(k, "the diagonal")
    return expand_dims(arange(tape, k, rows + k), 1), arange(tape, columns)


def placed(tensor: Tensor, layout: Layout | None) -> Tensor:
    return tensor if layout is None else tensor.to(layout)


class Constructors:
    """The methods of `bx.Graph` that make tensors. With no `layout`, each is made where it is needed."""

    tape: Tape

    @property
    def random(self) -> Random:
        """`g.random.normal`, `uniform` and `integers`."""
        return Random(self.tape)

    def constant(self, value: Any, dtype: Any = None, layout: Layout | None = None) -> Tensor:
        """A copy of an array or a scalar."""
        return self.full(np.shape(value), value, dtype, layout)

    def full(self, shape: Any, fill_value: Any, dtype: Any = None, layout: Layout | None = None) -> Tensor:
        """As `numpy.full`."""
        return full(self.tape, shape, fill_value, dtype, layout=layout)

    def zeros(self, shape: Any, dtype: Any = float, layout: Layout | None = None) -> Tensor:
        """As `numpy.zeros`."""
        return zeros(self.tape, shape, dtype, layout=layout)

    def ones(self, shape: Any, dtype: Any = float, layout: Layout | None = None) -> Tensor:
        """As `numpy.ones`."""
        return ones(self.tape, shape, dtype, layout=layout)

    def arange(
        self, start: Any, stop: Any = None, step: Any = 1, dtype: Any = None, layout: Layout | None = None
    ) -> Tensor:
        """As `numpy.arange`."""
        return arange(self.tape, start, stop, step, dtype, layout=layout)

    def eye(self, N: int, M: int | None = None, k: int = 0, dtype: Any = float, layout: Layout | None = None) -> Tensor:
        """As `numpy.eye`."""
        return eye(self.tape, N, M, k, dtype, layout=layout)


@implements(np.full_like)
def full_like(
    a: Tensor,
    fill_value: Any,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Tensor:
    return full(a.tape, a.shape if shape is None else shape, fill_value, a.dtype if dtype is None else dtype)


@implements(np.zeros_like, np.empty_like)
def zeros_like(
    a: Tensor, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None, *, device: Any = None
) -> Tensor:
    return full_like(a, 0, dtype, shape=shape)


@implements(np.ones_like)
def _ones_like(
    a: Tensor, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None, *, device: Any = None
) -> Tensor:
    return full_like(a, 1, dtype, shape=shape)
