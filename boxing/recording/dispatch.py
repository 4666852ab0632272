"""The table from NumPy's functions to their lazy forms, which the op modules fill."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from boxing.errors import DTypeError, UnsupportedError

Function = TypeVar("Function", bound=Callable[..., Any])

LAZY_FORMS: dict[object, Callable[..., Any]] = {}

OPERATORS: dict[Callable[..., Any], np.ufunc] = {
    **{operator.add: np.add, operator.sub: np.subtract, operator.mul: np.multiply, operator.truediv: np.true_divide},
    **{operator.floordiv: np.floor_divide, operator.mod: np.remainder, divmod: np.divmod, operator.pow: np.power},
    **{operator.and_: np.bitwise_and, operator.or_: np.bitwise_or, operator.xor: np.bitwise_xor},
    **{operator.lshift: np.left_shift, operator.rshift: np.right_shift, operator.matmul: np.matmul},
    **{operator.lt: np.less, operator.le: np.less_equal, operator.gt: np.greater, operator.ge: np.greater_equal},
    **{operator.eq: np.equal, operator.ne: np.not_equal},
    **{operator.neg: np.negative, operator.pos: np.positive, operator.abs: np.absolute, operator.invert: np.invert},
}

ELEMENTWISE = frozenset(
    [*OPERATORS, *(each for each in vars(np).values() if isinstance(each, np.ufunc) and not each.signature)]
) - {operator.matmul, divmod, np.divmod, np.modf, np.frexp}

_DEPENDS_ON_DATA = "Its shape depends on the data. Use np.where(mask, x, y), np.bincount, or lazy arrays."
_REMEDIES = {
    f"numpy.{name}": _DEPENDS_ON_DATA
    for name in ("argwhere", "flatnonzero", "nonzero", "unique", "unique_values", "unique_counts", "extract")
}


def converted(array: Any, dtype: Any, order: str = "K", casting: Any = "unsafe") -> Any:
    """`array.astype`, which takes more arguments than the function does."""
    if isinstance(array, (np.ndarray, np.generic)):
        return array.astype(dtype, order, casting)  # type: ignore[call-overload]
    return LAZY_FORMS[np.astype](array, dtype, order, casting)


def implements(*keys: object) -> Callable[[Function], Function]:
    """Make the decorated function the lazy form of these NumPy functions."""

    def register(function: Function) -> Function:
        LAZY_FORMS.update(dict.fromkeys(keys, function))
        return function

    return register


def no_lazy_form(name: str) -> str:
    remedy = "Write it with the supported ops, run it on shards with bx.local_map, or apply it to a result's .numpy()."
    return f"{name} has no lazy form. {_REMEDIES.get(name, remedy)}"


def refuse_lookalike(value: Any) -> None:
    """These mean more than their elements, so as a constant they would give another answer than in NumPy."""
    if isinstance(value, np.ndarray) and hasattr(value, "mask"):
        raise DTypeError("an operand is a masked array, whose mask would be lost. Pass its .filled(value).")
    if isinstance(value, np.matrix):
        raise DTypeError("an operand is a np.matrix, for which * is a matrix product. Pass np.asarray of it.")
    if type(value).__module__.startswith("scipy.sparse"):
        raise DTypeError(
            "an operand is a sparse matrix. Use bx.asarray, g.constant or g.csr_input, or pass its .toarray()."
        )


def call_lazy(key: object, name: str, /, *args: Any, **kwargs: Any) -> Any:
    function = LAZY_FORMS.get(key)
    if function is None:
        raise UnsupportedError(no_lazy_form(name))
    for operand in (*args, *kwargs.values()):
        refuse_lookalike(operand)
    try:
        return function(*args, **kwargs)
    except TypeError:
        try:
            inspect.signature(function).bind(*args, **kwargs)
        except TypeError as mismatch:
            taken = ", ".join(each for each in inspect.signature(function).parameters if each != "ufunc")
            raise UnsupportedError(
                f"the lazy {name} can't take this call: {mismatch}. It takes only: {taken}."
            ) from None
        raise
