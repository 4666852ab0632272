"""The table from NumPy's functions to their lazy forms, which the op modules fill."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from boxing.errors import DTypeError, UnsupportedError
from boxing.recording.aliases import unshared

Function = TypeVar("Function", bound=Callable[..., Any])

LAZY_FORMS: dict[object, Callable[..., Any]] = {}

_REMEDIES = {
    "Tensor.sort": "Write t = np.sort(t).",
    "Tensor.partition": "Write t = np.partition(t, kth).",
    "Tensor.fill": "Write t = np.full_like(t, x).",
    "np.add.at": "Write t = t.at[index].add(x).",
    **dict.fromkeys(
        ["numpy.copyto", "numpy.fill_diagonal", "numpy.put", "numpy.put_along_axis", "Tensor.put"],
        "Write t = t.at[index].set(x).",
    ),
    **dict.fromkeys(
        ["numpy.argwhere", "numpy.flatnonzero", "numpy.nonzero", "numpy.unique", "Tensor.nonzero"],
        "Its shape depends on the data. Use np.where(mask, x, y), np.bincount, or a result's .numpy().",
    ),
}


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
        raise DTypeError("an operand is a sparse matrix. Declare it with g.csr_input, or pass its .toarray().")


def call_lazy(key: object, name: str, /, *args: Any, **kwargs: Any) -> Any:
    function = LAZY_FORMS.get(key)
    if function is None:
        raise UnsupportedError(no_lazy_form(name))
    for operand in (*args, *kwargs.values()):
        refuse_lookalike(operand)
    try:
        result = function(*args, **kwargs)
    except TypeError:
        try:
            inspect.signature(function).bind(*args, **kwargs)
        except TypeError as mismatch:
            taken = ", ".join(each for each in inspect.signature(function).parameters if each != "ufunc")
            raise UnsupportedError(
                f"the lazy {name} can't take this call: {mismatch}. It takes only: {taken}."
            ) from None
        raise
    # Even a call that changes nothing gives another object, so that += on a copy leaves the original alone.
    return unshared(result) if args and result is args[0] and hasattr(result, "tape") else result
