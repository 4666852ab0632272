"""Which tensors would share memory in NumPy, so that a write such as += is never lost without a word."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from boxing.errors import short_line, user_line, warn

if TYPE_CHECKING:
    from boxing.recording.tensor import Tensor

Result = TypeVar("Result")

VIEW_FUNCTIONS = frozenset(
    [
        *(np.transpose, np.matrix_transpose, np.swapaxes, np.moveaxis, np.flip, np.flipud, np.fliplr),
        *(np.linalg.matrix_transpose, np.vsplit, np.hsplit),
        *(np.reshape, np.ravel, np.squeeze, np.expand_dims, np.split, np.array_split, np.unstack),
    ]
)


def is_basic(index: Any) -> bool:
    items = index if isinstance(index, tuple) else [index]
    return all(item is None or item is Ellipsis or isinstance(item, int | np.integer | slice) for item in items)


def as_views(base: Tensor, result: Result) -> Result:
    views: Any = result if isinstance(result, list | tuple) else [result]
    for view in views:
        # A split into one part gives the tensor itself.
        if view.ndim and view is not base:
            view._base = base
            base._views.append(view)
    return result


def unshared(tensor: Tensor) -> Tensor:
    twin = copy.copy(tensor)
    twin._base, twin._views = None, []
    return twin


def note_write(target: Tensor) -> None:
    """Mark the target, its views and its bases. A base's other views seldom overlap it, so they are left alone."""
    line, inner = user_line(), [target]
    while inner:
        view = inner.pop()
        view._augmented_at = line
        inner += view._views
    outer = target._base
    while outer is not None:
        outer._augmented_at, outer = line, outer._base


def warn_of_lost_write(tensor: Tensor) -> None:
    warn(
        f"this tensor still has its value from before the operator such as += at {short_line(tensor._augmented_at)}, "
        "which only rebound a name. NumPy would have changed it. Use that line's result or t = t.at[index].set(x), "
        "or write a = a + b there if you mean the old value."
    )
    tensor._augmented_at = ""
