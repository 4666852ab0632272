"""Reductions by a ufunc. Over a split dim, each rank reduces its shard and the rest is left pending."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from boxing.errors import DTypeError, ShapeError, UnsupportedError
from boxing.ir import Array, DType, Example, Linear, Rule, Shape, Shard, Spec, Strategy
from boxing.ir.rule import SUMS
from boxing.ir.spec import BFLOAT16, accumulator, as_dtype, is_half, is_inexact
from boxing.layouts import PICK, Layout
from boxing.ops.arguments import normalize_axes
from boxing.ops.composite import Composite
from boxing.ops.local import per_shard
from boxing.ops.reductions.running_products import combined_products, ordered_summaries
from boxing.recording import Tensor, apply, implements, tape_of

Axes = tuple[int, ...]

_NAMES: dict[np.ufunc, str] = {
    np.add: "sum",
    np.multiply: "prod",
    np.maximum: "max",
    np.minimum: "min",
    np.logical_or: "any",
    np.logical_and: "all",
}
_PENDING: dict[np.ufunc, str] = _NAMES | {np.logical_or: "max", np.logical_and: "min"}
_SHORT_ROW = 512
"""Up to this length BLAS sums rows faster than NumPy's loop does, and about as accurately."""


def reduced_shape(shape: Shape, axes: Axes, keepdims: bool) -> Shape:
    return tuple(1 if dim in axes else length for dim, length in enumerate(shape) if keepdims or dim not in axes)


def reduced_labels(ndim: int, axes: Axes, keepdims: bool) -> list[int | None]:
    return [None if dim in axes else dim for dim in range(ndim) if keepdims or dim not in axes]


def identity(ufunc: np.ufunc, dtype: DType) -> Any:
    """The value that changes nothing when it joins a reduction."""
    if ufunc.identity is not None:
        return np.array(ufunc.identity).astype(dtype)
    low: Any = False
    high: Any = True
    if is_inexact(dtype):
        high = complex(np.inf, np.inf) if dtype.kind == "c" else np.inf
        low = -high
    elif dtype.kind != "b":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.array(low if ufunc is np.maximum else high, dtype)


@dataclass(frozen=True)
class Reduce(Composite):
    ufunc: np.ufunc
    axes: Axes
    keepdims: bool
    dtype: DType

    @property
    def name(self) -> str:
        return _NAMES.get(self.ufunc, f"{self.ufunc.__name__}.reduce")

    @property
    def needs_order(self) -> bool:
        """Part of a product of floats may overflow where the running product does not."""
        return self.ufunc is np.multiply and is_inexact(self.dtype)

    def blockwise_axes(self) -> Axes | None:
        return None if self.needs_order else self.axes

    def describe(self) -> str:
        return f"{self.name}[axes={self.axes}{', keepdims' if self.keepdims else ''}]"

    def infer(self, x: Spec) -> Spec:
        return Spec(reduced_shape(x.shape, self.axes, self.keepdims), self.dtype)

    def rule(self, x: Spec) -> Rule:
        kept = reduced_labels(x.ndim, self.axes, self.keepdims)
        pending = _PENDING.get(self.ufunc)
        if pending is None:
            return Rule([range(x.ndim)], [kept])
        # Adding up each rank's own picks only reorders the sum.
        sums = (*SUMS, PICK) if self.axes and not is_half(x.dtype) else SUMS
        linear = Linear((0,), sums if pending == "sum" else (pending,))
        return Rule([range(x.ndim)], [kept], dict.fromkeys(self.axes, pending), [linear])

    def kernel(self, shard: Shard, x: Array, out: Array) -> None:
        self.bind(shard, [x], [out])()

    def bind(self, shard: Shard, args: Sequence[Array], outs: Sequence[Array]) -> Callable[[], object]:
        (x,), (out,) = args, outs
        if x.size == 0:
            return partial(out.fill, identity(self.ufunc, self.dtype))
        row = x.size // out.size
        in_rows = self.axes == tuple(range(x.ndim - len(self.axes), x.ndim)) and x.flags.c_contiguous
        by_blas = self.ufunc is np.add and x.dtype == out.dtype and x.dtype.char in "fd" and out.flags.c_contiguous
        if in_rows and by_blas and 1 < row <= _SHORT_ROW and out.size > 1:
            return partial(np.matmul, x.reshape(-1, row), np.ones(row, x.dtype), out.reshape(-1))
        return partial(self.ufunc.reduce, x, self.axes, self.dtype, out, keepdims=self.keepdims)

    def decomposes(self, layouts: Strategy, *args: Spec) -> bool:
        return self.needs_order and any(map(layouts.args[0].split_of, self.axes))

    def decompose(self, layouts: Strategy, x: Tensor) -> Any:
        (given,), (layout,) = layouts
        summaries, cuts = ordered_summaries(x, given, self.axes, self.dtype)
        reduced = Layout(layout.mesh, layout.splits, given.partial)
        return per_shard(combined_products, [summaries], self.infer(x.value.spec), reduced, cuts=cuts).to(layout)

    def gradient(self, grad: Any, result: Any, x: Any) -> Sequence[Any]:
        kept = reduced_shape(x.shape, self.axes, True)
        if not self.keepdims:
            grad, result = grad.reshape(kept), result.reshape(kept)
        if self.ufunc is np.add:
            return [np.broadcast_to(grad.astype(x.dtype), x.shape)]
        if self.ufunc in (np.maximum, np.minimum):
            ties = x == result
            return [ties * (grad / ties.sum(self.axes, accumulator(x.dtype), keepdims=True))]
        if self.ufunc is np.multiply:
            # The product of the others, without dividing by zero.
            zero = x == 0
            factors = np.where(zero, 1, x)
            others_are_nonzero = zero.sum(self.axes, keepdims=True) == zero
            return [grad * factors.prod(self.axes, self.dtype, keepdims=True) / factors * others_are_nonzero]
        if self.ufunc is np.logaddexp:
            return [grad * np.exp(x - result)]
        return super().gradient()

    @classmethod
    def examples(cls) -> Iterable[Example]:
        every = ("float64", "int8", "int64", "uint8", "bool", "complex64", "float16")
        for function in (np.sum, np.prod, np.max, np.min, np.any, np.all, np.mean):
            yield Example(partial(_over_each_axis, function), [(5, 3)], every)
            yield Example(partial(function, axis=(0, -1)), [(1, 3, 2)])
        yield Example(lambda x: (x.sum(0), x.prod(), x.any(0), x.all(), x.max(1)), [(0, 3)])
        yield Example(lambda x: (x.sum(dtype="int8"), x.sum(0, "float32"), x.sum(dtype=bool)), [(5, 3)], ["int8"])
        yield Example(lambda x: (x.max(0), x.min()), [(5, 3)], [BFLOAT16])
        yield Example(
            lambda x, m: (x.sum(0, where=m), x.prod(where=m, initial=2), x.max(1, where=m, initial=-1), x.all(where=m)),
            [(5, 3), (3,)],
            [("float64", "bool"), ("int8", "bool")],
        )
        yield Example(lambda x, m: x.mean(0, where=m), [(5, 3), (5, 1)], [("float64", "bool")])
        yield Example(lambda x: (np.bitwise_xor.reduce(x), np.logical_xor.reduce(x, 1)), [(5, 3)], ["int8"])
        yield Example(lambda x: (np.logaddexp.reduce(x), np.add.reduce(x), np.ptp(x, 0)), [(5, 3)], ["float64"])
        yield Example(lambda x: np.count_nonzero(x, axis=0), [(5, 3)])


def _over_each_axis(function: Callable[..., Any], x: Any) -> tuple[Any, ...]:
    return function(x), function(x, axis=0), function(x, axis=1, keepdims=True)


def axes_of(x: Any, axis: Any) -> Axes:
    return tuple(sorted(normalize_axes(axis, x.ndim)))


def refuse_out(out: Any) -> None:
    if out is not None:
        raise UnsupportedError("a lazy result can't be written into out=. Use the tensor that the call returns.")


def reduction_dtype(ufunc: np.ufunc, dtype: DType, asked: Any) -> DType:
    """The result's dtype, by NumPy's rules."""
    try:
        # Two dims, so that NumPy also refuses a ufunc whose result depends on the order.
        probe = ufunc.reduce(np.ones((1, 1), dtype), None, None if asked is None else as_dtype(asked))
    except (TypeError, ValueError) as refusal:
        raise DTypeError(f"np.{ufunc.__name__} can't reduce this {dtype} tensor: {refusal}") from None
    return as_dtype(probe.dtype)


def _mask_for(x: Tensor, where: Any) -> Tensor:
    mask = x.tape.tensor(where)
    if mask.dtype.kind != "b":
        raise DTypeError(f"where= is {mask.dtype}. Give a mask of bools.")
    if mask.ndim > x.ndim or any(m not in (1, n) for m, n in zip(mask.shape[::-1], x.shape[::-1])):
        raise ShapeError(f"where= is {mask.shape}, which doesn't broadcast to the tensor's {x.shape}. Reshape it.")
    return mask


@implements("ufunc.reduce")
def reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    refuse_out(out)
    x = tape_of([array, where]).tensor(array)
    axes = axes_of(x, None if x.ndim == 0 and axis in (0, -1) else axis)
    final = reduction_dtype(ufunc, x.dtype, dtype)
    if final.kind == "b":
        ufunc = {np.add: np.logical_or, np.multiply: np.logical_and}.get(ufunc, ufunc)  # type: ignore[call-overload]
    empty = any(x.shape[dim] == 0 for dim in axes)
    if ufunc.identity is None and initial is None and (empty or where is not True):
        raise ShapeError(
            f"{_NAMES.get(ufunc, ufunc.__name__)} of no elements has no value, and this one is over "
            f"{'an empty dim' if empty else 'a mask'}. Give initial=."
        )
    if dtype is not None and not np.can_cast(x.dtype, final):
        x = x.astype(final)
    if where is not True:
        x = np.where(_mask_for(x, where), x, identity(ufunc, final))  # type: ignore[assignment]
    working = accumulator(final) if ufunc.identity is not None else final
    result = apply(Reduce(ufunc, axes, bool(keepdims), working), x)
    if initial is not None:
        result = ufunc(result, initial.astype(final) if isinstance(initial, Tensor) else np.array(initial, final))
    return result.astype(final)


def _register_accumulating(function: Callable[..., Any], ufunc: np.ufunc) -> None:
    @implements(function)
    def lazy(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: None = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        return reduce(ufunc, a, axis, dtype, out, keepdims, initial, where)


def _register_selecting(function: Callable[..., Any], ufunc: np.ufunc) -> None:
    @implements(function)
    def lazy(
        a: Any, axis: Any = None, out: None = None, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Any:
        return reduce(ufunc, a, axis, None, out, keepdims, initial, where)


_register_accumulating(np.sum, np.add)
_register_accumulating(np.prod, np.multiply)
_register_selecting(np.max, np.maximum)
_register_selecting(np.amax, np.maximum)
_register_selecting(np.min, np.minimum)
_register_selecting(np.amin, np.minimum)
_register_selecting(np.any, np.logical_or)
_register_selecting(np.all, np.logical_and)


def count_of(x: Tensor, axes: Axes, keepdims: bool, where: Any, dtype: DType) -> Any:
    """How many elements each result is made from: a number, or a tensor of `dtype` if there is a mask."""
    if where is True:
        return math.prod(x.shape[dim] for dim in axes)
    mask: Any = np.broadcast_to(_mask_for(x, where), x.shape)
    return mask.sum(axes, keepdims=keepdims).astype(dtype)


def mean_dtype(x: Tensor, asked: Any) -> DType:
    return as_dtype(asked) if asked is not None else x.dtype if is_inexact(x.dtype) else np.dtype(float)


@implements(np.mean)
def mean(
    a: Any, axis: Any = None, dtype: Any = None, out: None = None, keepdims: bool = False, *, where: Any = True
) -> Any:
    x = tape_of([a, where]).tensor(a)
    axes, final = axes_of(x, axis), mean_dtype(x, dtype)
    total = reduce(np.add, x, axes, accumulator(final), out, keepdims, where=where)
    return (total / count_of(x, axes, keepdims, where, total.dtype)).astype(final)


@implements(np.count_nonzero)
def count_nonzero(a: Tensor, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    return a.astype(bool).sum(axis, np.intp, keepdims=keepdims)


@implements(np.ptp)
def ptp(a: Tensor, axis: Any = None, out: None = None, keepdims: bool = False) -> Tensor:
    result: Tensor = a.max(axis, out, keepdims) - a.min(axis, out, keepdims)
    return result
