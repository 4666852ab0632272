"""How each step of a recipe is done in a compiled loop: by instructions, or by NumPy's own inner loop."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from boxing.backends.llvm import formulas
from boxing.backends.llvm.vector_ops import Code, Vector, converts, fits_a_lane, has_instructions
from boxing.ir import Array, DType
from boxing.ir.caching import weak_cache
from boxing.ir.spec import BFLOAT16, is_half
from boxing.ops.elementwise.operands import merged
from boxing.ops.elementwise.pointwise import Cast, Pointwise, Where
from boxing.ops.elementwise.ufuncs import Ufunc
from boxing.ops.reductions.reduce import Reduce
from boxing.schedule.local import Rescale
from boxing.schedule.recipe import Instruction, Recipe, SumOfProducts

Operand = int | Array
"""A value's number, or a scalar."""
_CALL_INFO = b"numpy_1.24_ufunc_call_info"


class Inline(NamedTuple):
    operands: list[Operand]
    dtypes: tuple[DType, ...]
    """What the operands are first converted to."""
    emit: Callable[..., Vector]
    """`emit(code, *vectors)`."""


class Fold(NamedTuple):
    operands: list[Operand]
    """Two are multiplied first."""
    ufunc: np.ufunc


class InnerLoop(NamedTuple):
    """NumPy's C loop for a ufunc. The capsule keeps the addresses alive."""

    addresses: tuple[int, int, int]
    """The function, its context and its data."""
    capsule: object
    may_raise: bool
    """Another library's loop may set a Python exception, as SciPy's do under its own errstate."""
    sets_errors: bool
    """Whether the processor's floating-point flags mean anything after it."""


class Delegated(NamedTuple):
    operands: list[Operand]
    dtypes: tuple[DType, ...]
    loop: InnerLoop
    ufunc: np.ufunc


Translation = Inline | Fold | Delegated


class _CallInfo(ctypes.Structure):
    """As the documentation of `numpy.ufunc._get_strided_loop` gives it. The capsule's name is its version."""

    _fields_ = (
        ("function", ctypes.c_size_t),
        ("context", ctypes.c_size_t),
        ("data", ctypes.c_size_t),
        ("needs_python", ctypes.c_bool),
        ("no_errors", ctypes.c_bool),
    )


@cache
def inner_loop(ufunc: Any, dtypes: tuple[DType, ...]) -> InnerLoop | None:
    """None if the loop needs Python, or if NumPy has changed these private functions or their capsule."""
    signature = ctypes.PYFUNCTYPE(ctypes.POINTER(_CallInfo), ctypes.py_object, ctypes.c_char_p)
    try:
        _, capsule = ufunc._resolve_dtypes_and_context(dtypes)
        ufunc._get_strided_loop(capsule)
        info = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, _CALL_INFO).contents
    except (AttributeError, TypeError, ValueError, RuntimeError):
        return None
    if info.needs_python or not info.function:
        return None
    is_foreign = getattr(np, ufunc.__name__, None) is not ufunc
    return InnerLoop((info.function, info.context, info.data), capsule, is_foreign, not info.no_errors)


@weak_cache
def translate(recipe: Recipe) -> dict[int, Translation] | None:
    """None unless every step can be done."""
    found = {number: _translate(step, recipe) for number, step in recipe.numbered.items()}
    done = {number: each for number, each in found.items() if each is not None}
    return done if len(done) == len(found) else None


def _translate(step: Instruction, recipe: Recipe) -> Translation | None:
    op, result = step.op, step.spec.dtype
    operands: list[Operand] = list(step.args)
    first = recipe.specs[step.args[0]].dtype
    if isinstance(op, Reduce):
        can_fold = converts(first, result) and has_instructions(op.ufunc, result) and not is_half(result)
        return Fold(operands, op.ufunc) if can_fold and result.kind != "c" else None
    if isinstance(op, SumOfProducts):
        return Fold(operands, np.add)
    if isinstance(op, Cast):
        return Inline(operands, (result,), lambda code, x: x) if converts(first, result) else None
    if isinstance(op, Where):
        operands[1:] = merged(op.scalars, step.args[1:])
        return Inline(operands, (first, result, result), Code.select) if fits_a_lane(result) else None
    if isinstance(op, Pointwise) and op.function in (np.real, np.imag) and first.char in "FD":
        return Inline(operands, (first,), partial(Code.part, imaginary=op.function is np.imag))
    if isinstance(op, Pointwise) and first == result and first.char in "fd":
        return _pointwise(op, operands)
    if isinstance(op, Rescale) and result.kind == "f":
        return _ufunc(np.multiply, [*operands, np.array(op.times / op.over, result)], recipe)
    return _ufunc(op.ufunc, merged(op.scalars, step.args), recipe) if isinstance(op, Ufunc) else None


def _pointwise(op: Pointwise, operands: list[Operand]) -> Inline | None:
    options = dict(op.options)
    # Larger powers of ten are rounded, in ways that may differ.
    if op.function is np.round and abs(options["decimals"]) <= 9:
        return Inline(operands, (op.dtype,), partial(formulas.rounded, **options))
    if op.function is np.nan_to_num:
        replacements = np.nan_to_num(np.array([np.nan, np.inf, -np.inf], op.dtype), **options)
        return Inline(operands, (op.dtype,), partial(formulas.without_nans, replacements=replacements))
    return None


def _ufunc(ufunc: Any, operands: list[Operand], recipe: Recipe) -> Translation | None:
    given = tuple(recipe.specs[each].dtype if isinstance(each, int) else each.dtype for each in operands)
    dtypes = ufunc.resolve_dtypes((*given, None))
    taken = dtypes[:-1]
    if given != taken and not all(map(converts, given, taken)):
        return None
    if len(set(taken)) == 1 and has_instructions(ufunc, taken[0]):
        return Inline(operands, taken, partial(_apply, ufunc))
    known = formulas.OF_FLOATS if taken[0].char in "fd" else formulas.OF_SIGNED_INTEGERS if taken[0].kind == "i" else {}
    if ufunc in known:
        return Inline(operands, taken, known[ufunc])
    if ufunc is np.remainder and taken[0].kind in "iu" and not isinstance(operands[1], int) and operands[1] > 0:
        if int(operands[1]).bit_count() == 1:
            return _ufunc(np.bitwise_and, [operands[0], np.array(operands[1] - 1)], recipe)
        return Inline([operands[0], operands[1].astype(taken[1])], taken, formulas.remainder_by)
    # An integer power is the one loop that raises, and another library's loops may need Python.
    if (ufunc is np.power and taken[0].kind == "i") or BFLOAT16 in dtypes:
        return None
    loop = inner_loop(ufunc, dtypes)
    return loop and Delegated(operands, taken, loop, ufunc)


def _apply(ufunc: np.ufunc, code: Code, *vectors: Vector) -> Vector:
    return code.apply(ufunc, *vectors)
