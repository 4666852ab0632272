"""Caches that don't keep a dropped graph's ops, and so its constants, alive."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast
from weakref import ref

Function = TypeVar("Function", bound=Callable[..., Any])

RESULTS_PER_KEY = 1 << 14
_MISSING = object()


def weak_cache(function: Function) -> Function:
    """Remember results for as long as the first argument lives. A result must not refer to that argument."""
    # A WeakKeyDictionary would cost a Python call in each look-up.
    tables: dict[ref[Any], dict[tuple[Any, ...], Any]] = {}

    def forget(dead: ref[Any]) -> None:
        tables.pop(dead, None)

    @wraps(function)
    def cached(key: Any, *args: Any) -> Any:
        table = tables.get(ref(key))
        if table is None or len(table) >= RESULTS_PER_KEY:
            table = tables[ref(key, forget)] = {}
        result = table.get(args, _MISSING)
        if result is _MISSING:
            result = table[args] = function(key, *args)
        return result

    return cast(Function, cached)
