"""What NumPy lets a program know or change about how an array lies in memory."""

from __future__ import annotations

import gc
from typing import Any
from weakref import ref

import numpy as np
from numpy.lib.stride_tricks import as_strided

from boxing.errors import ArgumentError, GraphError
from boxing.frontend.lazy.handles import Handle, held_value, root_of, tracer
from boxing.recording.view_functions import views_from
from boxing.recording.views import View


def reshape_in_place(array: Handle, shape: Any) -> None:
    """`array.shape = shape`. A root hands its contents and its views to a new one, and becomes a view of that."""
    if tracer.get() is not None or array.given is not None:
        raise GraphError("this array's shape can't be set. Write a = a.reshape(shape).")
    if (held := held_value(array)) is not None:
        array.held = np.reshape(held, shape, copy=False)
        return
    array.reshape(shape)
    if not (views := views_from(View(array.view_type, array.starts), np.reshape, [None, shape], {})):
        raise ArgumentError("this shape needs a copy of the array. Write a = a.reshape(shape).")
    if array.version is not None:
        root = object.__new__(Handle.public)
        root.version, root.session, root.view_type, root.starts = array.version, array.session, array.view_type, ()
        root.held = root.root = root.given = None
        array.version.owner, array.version = ref(root), None
        for other in [array, *(each for each in gc.get_referrers(array) if getattr(each, "root", None) is array)]:
            other.root = root
    (array.view_type, array.starts), array.shown = views[0], None


def stand_ins(*arrays: Any) -> list[Any]:
    """NumPy arrays that overlap just as these do. They have no memory behind them, and must never be read."""
    made = []
    for array in arrays:
        if not isinstance(array, Handle) or held_value(array) is not None:
            made.append(array.held if isinstance(array, Handle) else array)
        elif all(isinstance(other, Handle) and root_of(other) is root_of(array) for other in arrays):
            kind = root_of(array).view_type
            base = as_strided(
                _NOWHERE[: kind.dtype.itemsize].view(kind.dtype), kind.shape, root_of(array).__strides__()
            )
            made.append(array.view_type.get(base, array.starts))
        else:
            made.append(np.empty(0))
    return made


_NOWHERE = np.empty(32, np.uint8)
