"""cumsum and its kin. Along a split dim, ranks exchange one carry for each row."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from boxing.errors import UnsupportedError
from boxing.ir import Array, DType, Example, Linear, Rule, Shard, Spec, Strategy
from boxing.ir.spec import accumulator, is_inexact
from boxing.layouts import Pieces
from boxing.ops.arguments import normalize_axis
from boxing.ops.composite import Composite
from boxing.ops.local import per_shard
from boxing.ops.reductions.reduce import identity, reduction_dtype, refuse_out
from boxing.ops.reductions.running_products import gather_summaries, product_of
from boxing.recording import Tensor, apply, implements

_NAMES: dict[np.ufunc, str] = {np.add: "cumsum", np.multiply: "cumprod", np.maximum: "cummax", np.minimum: "cummin"}


@dataclass(frozen=True)
class Scan(Composite):
    ufunc: np.ufunc = field(repr=False)
    axis: int
    dtype: DType = field(repr=False)
    reverse: bool = False

    @property
    def name(self) -> str:
        return _NAMES[self.ufunc]

    def infer(self, x: Spec) -> Spec:
        return Spec(x.shape, self.dtype)

    def rule(self, x: Spec) -> Rule:
        linear = [Linear((0,))] if self.ufunc is np.add else []
        return Rule([range(x.ndim)], [range(x.ndim)], linear=linear, across=[self.axis])

    def kernel(self, shard: Shard, x: Array, out: Array) -> None:
        if self.reverse:
            x, out = np.flip(x, self.axis), np.flip(out, self.axis)
        self.ufunc.accumulate(x, self.axis, self.dtype, out)

    def decompose(self, layouts: Strategy, x: Tensor) -> Any:
        (layout,), spec = layouts.args, Spec(x.shape, self.dtype)
        pieces = layout.pieces_along(self.axis, x.shape[self.axis])
        if self.ufunc is np.multiply and is_inexact(self.dtype):
            summaries = gather_summaries(x, layout, (self.axis,), self.dtype, self.reverse)
            return per_shard(_carried_product, [x, summaries], spec, layouts.results, scan=self, pieces=pieces)
        one_each = spec.with_length(self.axis, len(pieces))
        totals = per_shard(_shard_totals, [x], one_each, layout.recut(self.axis), scan=self)
        carries = totals.to(layout.whole_along(self.axis))
        return per_shard(_carried_scan, [x, carries], spec, layouts.results, scan=self, pieces=pieces)

    def gradient(self, grad: Any, result: Any, x: Any) -> Sequence[Any]:
        ahead = Scan(np.add, self.axis, self.dtype, self.reverse)
        back = replace(ahead, reverse=not self.reverse)
        if self.ufunc is np.add:
            return [apply(back, grad)]
        if self.ufunc is not np.multiply:
            return super().gradient()
        # Past a row's first zero nothing has a gradient, and that zero is left out of its own.
        zeros = apply(ahead, x == 0)
        first = (x == 0) & (zeros == 1)
        before = apply(back, grad * result) / np.where(x == 0, 1, x)
        return [np.where(first, apply(back, grad * apply(self, np.where(first, 1, x))), before)]

    @classmethod
    def examples(cls) -> Iterable[Example]:
        every = ("float64", "int8", "int64", "bool", "complex64", "float16")
        yield Example(lambda x: (x.cumsum(0), x.cumsum(1), x.cumsum()), [(5, 3)], every)
        yield Example(lambda x: (np.cumprod(x, 0), x[::-1].cumsum(0, x.dtype)), [(5, 3)])
        yield Example(lambda x: (np.maximum.accumulate(x), np.minimum.accumulate(x, 1)), [(5, 1)], ["int8", "bool"])
        yield Example(lambda x: (x.cumsum(0), x.cumsum(1)), [(0, 3)])


def _shard_totals(shard: Shard, x: Array, out: Array, scan: Scan) -> None:
    scan.ufunc.reduce(x, scan.axis, out.dtype, out, keepdims=True, initial=identity(scan.ufunc, out.dtype))


def _earlier(shard: Shard, scan: Scan, pieces: Pieces) -> list[int]:
    """The pieces that the scan passes before this shard."""
    start, stop = shard.args[0][scan.axis]
    return [at for at, (a, b) in enumerate(pieces) if (a >= stop if scan.reverse else b <= start)]


def _carried_scan(shard: Shard, x: Array, totals: Array, out: Array, scan: Scan, pieces: Pieces) -> None:
    scan.kernel(shard, x, out)
    if earlier := _earlier(shard, scan, pieces):
        carry = scan.ufunc.reduce(totals.take(earlier, scan.axis), scan.axis, out.dtype, keepdims=True)
        scan.ufunc(carry, out, out=out)


def _carried_product(shard: Shard, x: Array, totals: Array, out: Array, scan: Scan, pieces: Pieces) -> None:
    """The carry joins the first factor, as the shard's own running product might overflow without it."""
    out[...] = x
    if out.size and (earlier := _earlier(shard, scan, pieces)):
        first = np.moveaxis(out, scan.axis, 0)[-1 if scan.reverse else 0, ...]
        in_order = sorted(earlier, key=pieces.__getitem__, reverse=scan.reverse)
        first *= product_of(np.moveaxis(totals, scan.axis, 0)[in_order], np.ones_like(first))
    scan.kernel(shard, out, out)


@implements("ufunc.accumulate")
def accumulate(ufunc: np.ufunc, array: Tensor, axis: Any = 0, dtype: Any = None, out: None = None) -> Tensor:
    refuse_out(out)
    if ufunc not in _NAMES:
        raise UnsupportedError(
            f"np.{ufunc.__name__}.accumulate has no lazy form. Only add, multiply, maximum and minimum have one."
        )
    if axis is None or array.ndim == 0:
        array, axis = array.ravel(), axis or 0
    final = reduction_dtype(ufunc, array.dtype, dtype)
    if not np.can_cast(array.dtype, final):
        array = array.astype(final)
    return apply(Scan(ufunc, normalize_axis(axis, array.ndim), accumulator(final)), array).astype(final)


@implements(np.cumsum)
def cumsum(a: Tensor, axis: Any = None, dtype: Any = None, out: None = None) -> Tensor:
    return accumulate(np.add, a, axis, dtype, out)


@implements(np.cumprod)
def cumprod(a: Tensor, axis: Any = None, dtype: Any = None, out: None = None) -> Tensor:
    return accumulate(np.multiply, a, axis, dtype, out)
