"""The elementwise functions that are not ufuncs: astype, where, clip, round and the like."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

import numpy as np

from boxing.errors import DTypeError, ShapeError, UnsupportedError
from boxing.ir import Array, DType, Example, Linear, Literal, Op, Rule, Shard, Spec
from boxing.ir.rule import ANY_PENDING
from boxing.ir.spec import BFLOAT16, as_dtype
from boxing.ops.arguments import stored_as
from boxing.ops.elementwise.operands import (
    RangeError,
    Scalars,
    as_operand,
    blocks,
    broadcast_rule,
    broadcast_shape,
    is_scalar,
    is_weak,
    merged,
    show_operands,
    stand_in,
)
from boxing.recording import Tensor, apply, implements, tape_of


@dataclass(frozen=True)
class Cast(Op):
    dtype: DType

    elementwise: ClassVar[bool] = True
    only_converts: ClassVar[bool] = True

    def infer(self, x: Spec) -> Spec:
        return Spec(x.shape, self.dtype)

    def rule(self, x: Spec) -> Rule:
        return Rule([range(x.ndim)], [range(x.ndim)], moves_only=True)

    def kernel(self, shard: Shard, x: Array, out: Array) -> None:
        np.copyto(out, x, "unsafe")

    def bind(self, shard: Shard, args: Sequence[Array], outs: Sequence[Array]) -> Callable[[], object]:
        return partial(outs[0].__setitem__, ..., args[0])

    def gradient(self, grad: Tensor, result: Tensor, x: Tensor) -> Sequence[Any]:
        return [grad]

    @classmethod
    def examples(cls) -> Iterable[Example]:
        yield Example(lambda x: (x.astype(bool), x.astype("complex128")), [(5, 3)], ["float64", "int8", "complex64"])
        yield Example(lambda x: (x.astype("float32"), x.astype(BFLOAT16)), [(5, 3)], ["float16", "int8"])
        yield Example(lambda x: (x.astype("int64"), x.astype("uint8")), [(5, 3)], ["int8", "bool"])


@implements(np.astype)
def astype(
    x: Tensor, dtype: Any, order: str = "K", casting: Any = "unsafe", *, copy: bool = True, device: Any = None
) -> Tensor:
    dtype = as_dtype(dtype)
    if not np.can_cast(x.dtype, dtype, casting):
        raise DTypeError(f'{x.dtype} can\'t become {dtype} with casting="{casting}". Leave casting out.')
    if x.dtype.kind == "c" and dtype.kind not in "bc":
        x = x.real
    return x if x.dtype == dtype else apply(Cast(dtype), x)


@dataclass(frozen=True)
class Where(Op):
    scalars: Scalars
    """For the two choices. The condition is always the first argument."""

    elementwise: ClassVar[bool] = True

    def describe(self) -> str:
        return self.name + show_operands(self.scalars)

    def infer(self, *args: Spec) -> Spec:
        return Spec(broadcast_shape("where", [arg.shape for arg in args]), merged(self.scalars, args[1:])[0].dtype)

    def rule(self, *args: Spec) -> Rule:
        # Every rank writes the scalar, so a reduction may pass only if reducing copies of it gives it back.
        kinds = ("max", "min") if any(scalar and scalar.array != 0 for scalar in self.scalars) else ANY_PENDING
        return broadcast_rule(args, [Linear(tuple(range(1, len(args))), kinds)] if len(args) > 1 else [])

    def kernel(self, shard: Shard, condition: Array, *choices: Array, out: Array) -> None:
        for part, operands in blocks(out, [condition, *merged(self.scalars, choices)]):
            part[...] = np.where(*operands)

    def gradient(self, grad: Tensor, result: Tensor, condition: Tensor, *choices: Tensor) -> Sequence[Any]:
        both = (partial(where, condition, grad, 0), partial(where, condition, 0, grad))
        return [None, *(gradient for gradient, scalar in zip(both, self.scalars) if scalar is None)]

    @classmethod
    def examples(cls) -> Iterable[Example]:
        dtypes = [("bool", "float64", "float64"), ("int8", "int8", "float32")]
        yield Example(np.where, [(5, 3), (5, 3), (3,)], dtypes)
        yield Example(
            lambda c, x: (np.where(c, x, 0), np.where(c, 7, x), np.where(c, 1.5, 2)),
            [(5, 1), (5, 3)],
            [("bool", "float64"), ("bool", "int8")],
        )


@implements(np.where)
def where(condition: Any, x: Any = None, y: Any = None) -> Tensor:
    if x is None or y is None:
        raise UnsupportedError(
            "np.where(condition) gives a result whose shape depends on the data. Write np.where(condition, x, y)."
        )
    condition, x, y = map(as_operand, (condition, x, y))
    dtype = _result_dtype(np.where, True, x, y)
    scalars = tuple(Literal(np.asarray(c).astype(dtype)) if is_scalar(c) else None for c in (x, y))
    choices = [choice.astype(dtype) for choice in (x, y) if not is_scalar(choice)]
    return apply(Where(scalars), bool(condition) if is_weak(condition) else condition.astype(bool), *choices)


@implements(np.select)
def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Any:
    if len(condlist) != len(choicelist):
        raise ShapeError(f"select got {len(condlist)} conditions and {len(choicelist)} choices. Give as many of each.")
    tape = tape_of([*condlist, *choicelist])
    chosen = stored_as(tape, default, result_type(*map(as_operand, [*choicelist, default])))
    for condition, choice in zip(condlist[::-1], choicelist[::-1]):
        chosen = where(condition, choice, chosen)
    return chosen


def _result_dtype(function: Callable[..., Any], *operands: Any, **options: Any) -> DType:
    try:
        probes = [stand_in(as_operand(operand)) for operand in operands]
        return as_dtype(function(*probes, **options).dtype)
    except OverflowError as refusal:
        raise RangeError(f"np.{function.__name__}: {refusal}. Convert the tensor to a wider dtype.") from None
    except TypeError as refusal:
        raise DTypeError(f"np.{function.__name__} can't take these arguments: {refusal}") from None


@dataclass(frozen=True)
class Pointwise(Op):
    """One of NumPy's elementwise functions that has no `out`, run block by block."""

    function: Callable[..., Any]
    scalars: Scalars
    options: tuple[tuple[str, Any], ...]
    spelling: str = field(repr=False)
    """Of the options. It tells -0.0 from 0.0, which are equal."""
    dtype: DType
    weak: tuple[bool, ...]
    """For each operand, whether it was a Python number, which NumPy promotes by other rules than an array."""

    elementwise: ClassVar[bool] = True

    @property
    def name(self) -> str:
        return self.function.__name__

    def describe(self) -> str:
        options = ", ".join(f"{name}={value}" for name, value in self.options)
        return self.name + show_operands(self.scalars) + (options and f"[{options}]")

    def infer(self, *args: Spec) -> Spec:
        return Spec(broadcast_shape(self.name, [arg.shape for arg in args]), self.dtype)

    def rule(self, *args: Spec) -> Rule:
        return broadcast_rule(args)

    def kernel(self, shard: Shard, *arrays: Array, out: Array) -> None:
        for part, operands in blocks(out, merged(self.scalars, arrays)):
            given = [operand.item() if weak else operand for operand, weak in zip(operands, self.weak)]
            part[...] = self.function(*given, **dict(self.options))

    def gradient(self, grad: Any, result: Any, *args: Any) -> Sequence[Any]:
        if self.function is _joined:
            return [part for part, scalar in zip([grad.real, -grad.imag], self.scalars) if scalar is None]
        if self.function is np.nan_to_num:
            return [grad * np.isfinite(args[0])]
        if args[0].dtype.kind == "c" and self.function in (np.real, np.imag):
            return [grad if self.function is np.real else grad * -1j]
        if args[0].dtype.kind == "c" and self.function is np.angle:
            return [(np.degrees(grad) if dict(self.options)["deg"] else grad) * -1j / args[0]]
        return [None]

    @classmethod
    def examples(cls) -> Iterable[Example]:
        dtypes = ("float64", "int8", "complex64")
        yield Example(lambda x: (np.round(x), x.round(-1), x.real, x.imag, np.angle(x)), [(5, 3)], dtypes)
        yield Example(lambda x: (np.nan_to_num(x, nan=2.0), np.isposinf(x), np.isneginf(x)), [(5, 3)])
        yield Example(lambda x, y: (np.isclose(x, y, atol=1), np.allclose(x, y), np.isclose(x, 1)), [(5, 3), (3,)])
        yield Example(lambda x, y: (np.array_equal(x, y), np.array_equal(x, x, equal_nan=True)), [(5, 3), (5, 3)])
        yield Example(lambda x, y: (np.clip(x, y, 2), x.clip(-1, 1), x.clip(max=200), x.clip(y)), [(5, 3), (3,)])
        yield Example(np.sinc, [(5, 3)], ["float64"])


def _pointwise(function: Callable[..., Any], *inputs: Any, **options: Any) -> Tensor:
    if any(isinstance(option, Tensor) or np.ndim(option) for option in options.values()):
        raise UnsupportedError(f"the lazy np.{function.__name__} takes only numbers for {', '.join(options)}.")
    operands = [as_operand(operand) for operand in inputs]
    dtype = _result_dtype(function, *operands, **options)
    operands = [float(x) if type(x) is int and not -(2**63) <= x < 2**64 else x for x in operands]
    scalars = tuple(Literal(x) if is_scalar(x) else None for x in operands)
    op = Pointwise(function, scalars, tuple(options.items()), repr(options), dtype, tuple(map(is_weak, operands)))
    return apply(op, *(operand for operand in operands if not is_scalar(operand)))


@implements(np.round, np.around)
def round_(a: Tensor, decimals: int = 0) -> Tensor:
    return _pointwise(np.round, a, decimals=decimals)


@implements(np.real)
def real(val: Tensor) -> Tensor:
    return _pointwise(np.real, val) if val.dtype.kind == "c" else val


@implements(np.imag)
def imag(val: Tensor) -> Tensor:
    return _pointwise(np.imag, val)


def _joined(real: Array, imag: Array) -> Array:
    """Unlike `real + 1j * imag`, it keeps infinities and signed zeros."""
    made = np.empty(np.broadcast_shapes(real.shape, imag.shape), np.result_type(real, np.complex64))
    made.real, made.imag = real, imag
    return made


@implements(complex)
def _complex(real: Tensor, imag: Tensor) -> Tensor:
    return _pointwise(_joined, real, imag)


@implements(np.angle)
def angle(z: Tensor, deg: bool = False) -> Tensor:
    return _pointwise(np.angle, z, deg=deg)


@implements(np.nan_to_num)
def nan_to_num(x: Tensor, copy: bool = True, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Tensor:
    return _pointwise(np.nan_to_num, x, nan=nan, posinf=posinf, neginf=neginf)


@implements(np.isposinf)
def isposinf(x: Tensor) -> Tensor:
    return _pointwise(np.isposinf, x)


@implements(np.isneginf)
def isneginf(x: Tensor) -> Tensor:
    return _pointwise(np.isneginf, x)


@implements(np.iscomplexobj)
def iscomplexobj(x: Tensor) -> bool:
    return x.dtype.kind == "c"


@implements(np.isrealobj)
def isrealobj(x: Tensor) -> bool:
    return x.dtype.kind != "c"


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    return _pointwise(np.isclose, a, b, rtol=rtol, atol=atol, equal_nan=equal_nan)


@implements(np.allclose)
def allclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    return isclose(a, b, rtol, atol, equal_nan).all()


@implements(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    if np.shape(a1) != np.shape(a2):
        return False
    equal = np.equal(a1, a2)
    return (equal | (np.isnan(a1) & np.isnan(a2)) if equal_nan else equal).all()


@implements(np.sinc)
def sinc(x: Any) -> Any:
    angles = np.pi * np.where(x == 0, 1, x)
    return np.where(x == 0, 1, np.sin(angles) / angles)


@implements(np.clip)
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    a = a if isinstance(a, Tensor) else np.asarray(a)
    if a.dtype.kind in "iu":
        # As in NumPy, a Python integer beyond the dtype's range is no bound.
        low = None if type(low) is int and low <= np.iinfo(a.dtype).min else low
        high = None if type(high) is int and high >= np.iinfo(a.dtype).max else high
    has_scalar_bounds = all(bound is not None and np.ndim(bound) == 0 for bound in (low, high))
    if has_scalar_bounds and result_type(a, low, high).char in "fd":
        # Between scalar bounds NumPy keeps a zero's own sign. For these dtypes, a tie goes to the second operand.
        return np.minimum(high, np.maximum(low, a))
    a = a if low is None else np.maximum(a, low)
    return a if high is None else np.minimum(a, high)


@implements(np.result_type)
def result_type(*arrays_and_dtypes: Any) -> DType:
    return np.result_type(*(each.dtype if isinstance(each, Tensor) else each for each in arrays_and_dtypes))
