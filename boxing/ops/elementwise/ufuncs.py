"""Every elementwise ufunc, as one op."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, ClassVar

import numpy as np

from boxing.errors import ArgumentError, DTypeError, UnsupportedError
from boxing.ir import Array, DType, Example, Linear, Literal, Op, Rule, Shard, Spec, Strategy
from boxing.ir.spec import BFLOAT16, as_dtype, is_inexact
from boxing.ir.traits import Term
from boxing.layouts import Layout
from boxing.ops.composite import Composite
from boxing.ops.elementwise.derivatives import DERIVATIVES
from boxing.ops.elementwise.operands import (
    RangeError,
    Scalars,
    as_operand,
    broadcast_rule,
    broadcast_shape,
    is_scalar,
    is_weak,
    merged,
    show_operands,
)
from boxing.recording import Tensor, apply, apply_all, implements

_COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
_SHIFTS = (np.add, np.subtract)
_SCALINGS = (np.negative, np.positive, np.conjugate)
_TRANSCENDENTAL = (np.exp, np.exp2, np.expm1, np.log, np.log2, np.log10, np.log1p, np.sin, np.cos, np.tan, np.tanh)
TRANSCENDENTAL_FLOPS = 64.0
"""For an element: a matrix product does about this many in the time of a vectorised exp."""


@dataclass(frozen=True)
class Ufunc(Op):
    ufunc: np.ufunc
    scalars: Scalars

    elementwise: ClassVar[bool] = True

    @property
    def name(self) -> str:
        return self.ufunc.__name__

    def describe(self) -> str:
        return self.name + show_operands(self.scalars)

    def infer(self, *args: Spec) -> Sequence[Spec]:
        shape = broadcast_shape(self.name, [arg.shape for arg in args])
        loop = _loop(self.ufunc, None, *[operand.dtype for operand in merged(self.scalars, args)])
        return [Spec(shape, dtype) for dtype in loop[self.ufunc.nin :]]

    def rule(self, *args: Spec) -> Rule:
        return broadcast_rule(args, self._linear(args), self.ufunc.nout)

    def flops(self, *args: Spec) -> float:
        return TRANSCENDENTAL_FLOPS * args[0].size if self.ufunc in _TRANSCENDENTAL else 0.0

    def _linear(self, args: Sequence[Spec]) -> list[Linear]:
        ufunc, scalar = self.ufunc, next((scalar.array for scalar in self.scalars if scalar), None)
        each = [(index,) for index in range(len(args))]
        if ufunc in _SCALINGS:
            return [Linear((0,))]
        if ufunc in _SHIFTS and scalar is None:
            return [Linear((0, 1))]
        if ufunc is np.multiply and (scalar is None or np.isfinite(scalar)):
            return [Linear(group) for group in each]
        if ufunc is np.divide and self.scalars[1] and is_inexact(args[0].dtype):
            divisor = self.scalars[1].array
            return [Linear((0,))] if np.isfinite(divisor) and divisor != 0 else []
        if ufunc in (np.maximum, np.minimum):
            return [Linear(group, (self.name[:3],)) for group in ([(0, 1), *each] if scalar is None else each)]
        return []

    def only_conjugates(self) -> bool:
        return self.ufunc is np.conjugate

    def only_scales(self) -> bool:
        if self.ufunc not in (np.multiply, np.divide):
            return self.ufunc is np.negative
        factor = self.scalars[-1] if self.ufunc is np.divide else next(filter(None, self.scalars), None)
        return factor is not None and bool(np.isfinite(factor.array) and factor.array != 0)

    def added_terms(self) -> tuple[Term, Term] | None:
        if self.ufunc not in _SHIFTS:
            return None
        return Term(False, self.scalars[0]), Term(self.ufunc is np.subtract, self.scalars[1])

    def kernel(self, shard: Shard, *arrays: Array, out: Any) -> None:
        self.ufunc(*merged(self.scalars, arrays), out=out)

    def bind(self, shard: Shard, args: Sequence[Array], outs: Sequence[Array]) -> Callable[[], object]:
        return partial(self.ufunc, *merged(self.scalars, args), out=tuple(outs))

    def gradient(self, grad: Any, result: Any, *args: Tensor) -> Sequence[Any]:
        if self.ufunc not in DERIVATIVES:
            return super().gradient()
        operands = merged(self.scalars, args)
        return [
            derivative and partial(derivative, grad, result, *operands)
            for derivative, scalar in zip(DERIVATIVES[self.ufunc], self.scalars)
            if scalar is None
        ]

    @classmethod
    def examples(cls) -> Iterable[Example]:
        every = ("float64", "int8", "bool", "float16", "complex64", ("float32", "int32"), ("uint8", "int8"))
        for ufunc in (np.add, np.multiply, np.maximum, np.minimum, np.less):
            yield Example(ufunc, [(5, 3), (5, 3)], every)
        yield Example(np.subtract, [(5, 1), (3,)])
        yield Example(np.multiply, [(2, 5, 3), ()])
        yield Example(np.divide, [(5, 3), (1, 3)])
        yield Example(lambda x: (x + 5, 5 - x, x * 3, x / 4, 4 / x, -x, x**2, x**3), [(5, 3)])
        yield Example(lambda x: (x * np.inf, x / 0.0, np.maximum(x, 1), np.minimum(1, x), x < 300), [(5, 3)])
        yield Example(lambda x: (x * x, x + x, x * 0.5, x + np.float32(2), x * [1, 2, 3]), [(5, 3)], ["float32"])
        yield Example(lambda x, y: (x + y, x * y, np.tanh(x)), [(5, 3), (3,)], [BFLOAT16])
        yield Example(lambda x, y: (x & y, x ^ y, ~x, x << 1), [(5, 3), (3,)], ["int8", "bool"])


@dataclass(frozen=True)
class UfuncPair(Ufunc):
    """A ufunc with two results, neither of which may overwrite the argument."""

    elementwise: ClassVar[bool] = False

    @classmethod
    def examples(cls) -> Iterable[Example]:
        yield Example(np.modf, [(5, 3)])
        yield Example(np.frexp, [(5, 3)])
        yield Example(np.divmod, [(5, 3), (3,)])


@dataclass(frozen=True)
class Shift(Ufunc, Composite):
    """Adding or subtracting a scalar. A pending sum can pass where the scalar joins one addend with no rounding."""

    def _linear(self, args: Sequence[Spec]) -> list[Linear]:
        exact = not is_inexact(args[0].dtype) or next(filter(None, self.scalars)).array == 0
        return [Linear((0,))] if exact else []

    def decomposes(self, layouts: Strategy, *args: Spec) -> bool:
        return bool(layouts.results[0].partial and next(filter(None, self.scalars)).array != 0)

    def decompose(self, layouts: Strategy, x: Tensor) -> Tensor:
        (layout,), scalar = layouts.results, next(filter(None, self.scalars))
        addends = x.tape.tensor(scalar.array).to(Layout(layout.mesh, (), layout.partial))
        return apply(Ufunc(self.ufunc, (None, None)), *(addends if each else x for each in self.scalars))

    @classmethod
    def examples(cls) -> Iterable[Example]:
        yield Example(lambda x: (x + 5, 5 - x, x - 100, sum([x, x])), [(5, 3)], ["float64", "int8", "float16", "bool"])
        yield Example(lambda x: (x + np.inf, np.nan - x, x + 2j), [(5, 3)], ["float32"])


@lru_cache(maxsize=4096, typed=True)
def _loop(ufunc: np.ufunc, dtype: DType | None, *kinds: Any) -> tuple[DType, ...]:
    """The dtypes that NumPy computes in, for operands and then results. A Python type is a weak scalar."""
    signature: dict[str, Any] = {} if dtype is None else {"signature": (None,) * ufunc.nin + (dtype,) * ufunc.nout}
    try:
        loop = ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout), **signature)
    except TypeError as refusal:
        names = " and ".join(getattr(kind, "__name__", str(kind)) for kind in kinds)
        raise DTypeError(f"np.{ufunc.__name__} can't take {names}: {refusal} Convert with .astype.") from None
    return tuple(map(as_dtype, loop))


def _literal(ufunc: np.ufunc, scalar: Any, dtype: DType) -> Literal:
    try:
        return Literal(scalar, dtype)
    except OverflowError:
        if ufunc in _COMPARISONS:
            # It lies beyond every value of the dtype, as infinity does.
            return Literal(np.inf if scalar > 0 else -np.inf)
        raise RangeError(f"{scalar} is out of range for {dtype}. Convert the tensor to a wider dtype.") from None


@lru_cache(maxsize=1024)
def _shared(op: Op) -> Op:
    """One object for equal ops, which digests, caches and pickles then handle once."""
    return op


@implements(np.ufunc)
def call_ufunc(ufunc: np.ufunc, *inputs: Any, dtype: Any = None, where: Any = True) -> Any:
    if where is not True:
        raise UnsupportedError(f"np.{ufunc.__name__} with where= leaves elements unset. Use np.where on its result.")
    if ufunc is np.divmod:
        return np.floor_divide(*inputs, dtype=dtype), np.remainder(*inputs, dtype=dtype)
    operands = [as_operand(operand) for operand in inputs]
    kinds: list[Any] = [type(operand) if is_weak(operand) else operand.dtype for operand in operands]
    loop = _loop(ufunc, None if dtype is None else as_dtype(dtype), *kinds)
    scalars = tuple([_literal(ufunc, x, kind) if is_scalar(x) else None for x, kind in zip(operands, loop)])
    if dtype is not None:
        operands = [x if is_scalar(x) else x.astype(kind) for x, kind in zip(operands, loop)]
    args = [operand for operand, scalar in zip(operands, scalars) if scalar is None]
    if ufunc is np.power and scalars[1]:
        if loop[1].kind == "i" and scalars[1].array < 0:
            raise ArgumentError("integers can't be raised to a negative integer power. Convert them to floats first.")
        if scalars[1].array == 2 and args[0].dtype == loop[2] and loop[2].kind != "c":
            ufunc, scalars = np.square, (None,)
    family = Shift if ufunc in _SHIFTS and any(scalars) else Ufunc if ufunc.nout == 1 else UfuncPair
    results = apply_all(_shared(family(ufunc, scalars)), *args)
    return results[0] if ufunc.nout == 1 else results


class _PowerProbe(np.ndarray[Any, Any]):
    """An array whose operators give the ufunc that NumPy calls for them, and its first operand."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: Any, *inputs: Any, **options: Any) -> Any:
        return ufunc, inputs[0]


@implements("**")
def power_operator(base: Tensor, exponent: Any) -> Any:
    """For some exponents an array's `**` is not `np.power`, and differs from it. Which ones depends on the version."""
    if base.ndim and isinstance(exponent, int | float | np.integer | np.floating):
        ufunc, operand = np.empty(1, base.dtype).view(_PowerProbe) ** exponent
        if ufunc in (np.square, np.sqrt, np.reciprocal, np.positive):
            return ufunc(base.astype(operand.dtype))
    return np.power(base, exponent)


@implements("ufunc.outer")
def ufunc_outer(ufunc: np.ufunc, a: Any, b: Any, dtype: Any = None) -> Any:
    a, b = (x if isinstance(x, Tensor) else np.asarray(x) for x in (a, b))
    return ufunc(a.reshape(a.shape + (1,) * b.ndim), b, dtype=dtype)
