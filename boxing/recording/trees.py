"""Values that nest in tuples, lists, dicts and dataclasses."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable
from typing import Any


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same nesting, with `function` applied to each leaf in order."""
    kind = type(tree)
    if kind is tuple or kind is list:
        return kind([map_leaves(function, item) for item in tree])
    if isinstance(tree, tuple) and hasattr(tree, "_fields"):
        return kind(*[map_leaves(function, item) for item in tree])
    if isinstance(tree, dict):
        mapped = copy.copy(tree)
        mapped.update({key: map_leaves(function, item) for key, item in tree.items()})
        return mapped
    return function(tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found


def children(node: Any) -> dict[Any, Any] | None:
    """By position, key or field. None for a leaf."""
    kind = type(node)
    if kind is tuple or kind is list or (isinstance(node, tuple) and hasattr(node, "_fields") and not _is_ours(kind)):
        return dict(enumerate(node))
    if isinstance(node, dict):
        return dict(node)
    if hasattr(kind, "__dataclass_fields__") and not hasattr(kind, "__array__") and not _is_ours(kind):
        return {field.name: getattr(node, field.name) for field in dataclasses.fields(node)}
    return None


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith("boxing.")


def refill(node: Any, items: dict[Any, Any]) -> None:
    """Give a list, a dict or a dataclass these children."""
    if isinstance(node, list):
        node[:] = items.values()
    elif isinstance(node, dict):
        node.clear()
        node.update(items)
    else:
        for name, item in items.items():
            object.__setattr__(node, name, item)


def rebuilt(tree: Any, function: Callable[[Any], Any]) -> Any:
    """As `map_leaves`, but it enters the user's dataclasses too."""
    if (items := children(tree)) is None:
        return function(tree)
    return nested_like(tree, {key: rebuilt(item, function) for key, item in items.items()})


def nested_like(tree: Any, items: dict[Any, Any]) -> Any:
    if isinstance(tree, tuple):
        return tuple(items.values()) if type(tree) is tuple else type(tree)(*items.values())
    refill(made := copy.copy(tree), items)
    return made
