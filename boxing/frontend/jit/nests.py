"""A jitted function's arguments and results, which nest in tuples, lists, dicts and dataclasses."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from boxing.errors import ArgumentError
from boxing.frontend.lazy.computing import whole_value
from boxing.frontend.lazy.handles import Handle
from boxing.layouts import Layout
from boxing.recording.trees import children, nested_like, rebuilt

_PLAIN = (bool, int, float, complex, str, type(None))


def with_layouts(tree: Any, out: Any, function: Callable[[Any, Layout | None], Any]) -> Any:
    """As `rebuilt`, with each leaf's layout. `out` is one layout or None for the whole tree, or is nested like it."""
    if out is None or isinstance(out, Layout):
        return rebuilt(tree, lambda leaf: function(leaf, out))
    items, layouts = children(tree), children(out)
    if items is None or layouts is None or items.keys() != layouts.keys():
        raise ArgumentError(
            f"out= is {out!r}, which is not nested like the function's results. Give one layout for all, or a "
            "layout or None for each."
        )
    return nested_like(tree, {key: with_layouts(item, layouts[key], function) for key, item in items.items()})


def containers(tree: Any) -> Iterator[Any]:
    """Those that can be changed in place, in order."""
    if (items := children(tree)) is not None:
        if not isinstance(tree, tuple):
            yield tree
        for item in items.values():
            yield from containers(item)


def named_leaves(tree: Any, name: str) -> Iterator[tuple[str, Any]]:
    if (items := children(tree)) is None:
        yield name, tree
        return
    for key, item in items.items():
        yield from named_leaves(item, f"{name}[{key!r}]" if isinstance(tree, tuple | list | dict) else f"{name}.{key}")


def by_value(value: Any) -> Any:
    """A key that tells 1 from True and 0.0 from -0.0, and that finds nan."""
    kind = type(value)
    if (items := children(value)) is not None:
        return kind, *[(key, by_value(item)) for key, item in items.items()]
    if kind is float or kind is complex:
        return kind, repr(value)
    if isinstance(value, np.ndarray | np.generic):
        return kind, value.dtype, value.shape, value.tobytes()
    if kind is slice:
        return kind, by_value((value.start, value.stop, value.step))
    if kind is set or kind is frozenset:
        return kind, frozenset(map(by_value, value))
    try:
        hash(value)
    except TypeError:
        raise ArgumentError(
            f"an argument of type {kind.__name__} selects the jitted function's plan, but it can't be hashed. Pass a "
            "tuple, a dict or a dataclass, or let the function close over it."
        ) from None
    if isinstance(value, Handle):
        return by_value(whole_value(value))
    # An object that hashes by identity may have been given other settings.
    fields = (
        getattr(value, "__dict__", {}) if hash(value) == object.__hash__(value) and not isinstance(value, type) else {}
    )
    return kind, value, *[(name, by_value(each)) for name, each in fields.items() if type(each) in _PLAIN]
