"""The table from NumPy's functions to their lazy forms, which the op modules fill."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from boxing.errors import UnsupportedError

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


def call_lazy(key: object, name: str, /, *args: Any, **kwargs: Any) -> Any:
    function = LAZY_FORMS.get(key)
    if function is None:
        raise UnsupportedError(no_lazy_form(name))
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
    return copy.copy(result) if args and result is args[0] else result
