"""The table from NumPy's functions to their lazy forms, which the op modules fill."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from boxing.errors import UnsupportedError

Function = TypeVar("Function", bound=Callable[..., Any])

LAZY_FORMS: dict[object, Callable[..., Any]] = {}


def implements(*keys: object) -> Callable[[Function], Function]:
    """Make the decorated function the lazy form of these NumPy functions."""

    def register(function: Function) -> Function:
        LAZY_FORMS.update(dict.fromkeys(keys, function))
        return function

    return register


def call_lazy(key: object, name: str, /, *args: Any, **kwargs: Any) -> Any:
    function = LAZY_FORMS.get(key)
    if function is None:
        raise UnsupportedError(
            f"{name} has no lazy form. Write it with the supported ops, run it on shards with "
            "bx.local_map, or apply it to a result's .numpy()."
        )
    try:
        return function(*args, **kwargs)
    except TypeError:
        try:
            inspect.signature(function).bind(*args, **kwargs)
        except TypeError as mismatch:
            taken = ", ".join(inspect.signature(function).parameters)
            raise UnsupportedError(f"the lazy {name} {mismatch}. It takes only: {taken}.") from None
        raise
