"""Functions that make arrays. Of a large one, each rank makes only its own part."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from boxing.errors import ArgumentError, BoxingError
from boxing.frontend.lazy import placing
from boxing.frontend.lazy.computing import whole_value
from boxing.frontend.lazy.encoding import OPERAND, ROLES, SETTING
from boxing.frontend.lazy.handles import Handle, is_numeric, local, making_tape, unwrapped
from boxing.frontend.lazy.recorder import append, encode
from boxing.frontend.traces.sessions import current
from boxing.frontend.traces.versions import SMALL
from boxing.ir.spec import BFLOAT16
from boxing.numpy.wrapping import as_ours
from boxing.ops import coordinates, creation, ranges
from boxing.recording import Tape
from boxing.recording.operand import Operand
from boxing.recording.tensor import detached
from boxing.recording.trees import leaves, map_leaves
from boxing.runtime.arrays.datasets import is_dataset

__all__ = [
    *("arange", "array", "asanyarray", "asarray", "ascontiguousarray", "asfortranarray", "c_", "empty", "eye"),
    *("from_dlpack", "fromfunction", "full", "geomspace", "identity", "indices", "linspace", "logspace", "mgrid"),
    *("ogrid", "ones", "r_", "tri", "zeros"),
]

ROLES[creation.full] = (SETTING, SETTING, OPERAND)


def _check_device(device: Any) -> None:
    if device not in (None, "cpu"):
        raise ArgumentError(f'there is no device {device!r}. Use "cpu".')


def _plain(leaf: Any) -> Any:
    """A length or a bound may be a pending scalar."""
    if isinstance(leaf, slice):
        return slice(*map(_plain, (leaf.start, leaf.stop, leaf.step)))
    return whole_value(leaf)[()] if isinstance(leaf, Handle) and not leaf.ndim else leaf


def _made(eager: Callable[..., Any], lazy: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """By `lazy` if the result is large, and otherwise by NumPy."""
    if (tape := making_tape()) is not None:
        try:
            return detached(lazy(tape, *tape.adopted(args), **kwargs))
        except BoxingError:
            if any(isinstance(leaf, Operand) for leaf in leaves((args, kwargs))):
                raise
            return as_ours(eager(*args, **kwargs))
    args, kwargs = map_leaves(_plain, (args, kwargs))
    session, given = current(), leaves(unwrapped((args, kwargs)))
    if any(isinstance(leaf, Handle) for leaf in given) or not _is_surely_small(eager, args, kwargs):
        try:
            encoded = encode(lazy, (Tape, *args), kwargs, session)
        except (BoxingError, TypeError, ValueError):
            pass
        else:
            if any(kind.size > SMALL for kind in (*encoded[0].results, *encoded[0].inputs)):
                return append(encoded, args, kwargs, session)
    return as_ours(eager(*args, **kwargs))


def _is_surely_small(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> bool:
    """It saves inference in the commonest calls."""
    if not args or function not in (np.zeros, np.ones, np.full, np.arange):
        return False
    if function is np.arange:
        return "step" not in kwargs and all(type(arg) is int and 2 * abs(arg) <= SMALL for arg in args)
    size = 1
    for length in args[0] if type(args[0]) is tuple else args[:1]:
        size *= length if type(length) is int else SMALL + 1
    return size <= SMALL


def _constructor(eager: Callable[..., Any], lazy: Callable[..., Any], order_at: int | None = None) -> Any:
    @functools.wraps(eager)
    def make(*args: Any, order: str = "C", device: Any = None, like: Any = None, **kwargs: Any) -> Any:
        _check_device(device)
        if order_at is not None and len(args) == order_at + 1:
            *args, order = args  # type: ignore[assignment]
        if kwargs.get("dtype", float) is None:
            del kwargs["dtype"]
        made = _made(eager, lazy, tuple(args), kwargs)
        return made if order in ("C", None) else made.copy(order)

    return make


zeros = empty = _constructor(np.zeros, creation.zeros, 2)
ones = _constructor(np.ones, creation.ones, 2)
full = _constructor(np.full, creation.full, 3)
eye = _constructor(np.eye, creation.eye, 4)
identity = _constructor(np.identity, creation.identity)
tri = _constructor(np.tri, creation.tri)
arange = _constructor(np.arange, creation.arange)
linspace = _constructor(np.linspace, ranges.linspace)
logspace = _constructor(np.logspace, ranges.logspace)
geomspace = _constructor(np.geomspace, ranges.geomspace)
indices = _constructor(np.indices, coordinates.indices)


def fromfunction(
    function: Callable[..., Any], shape: Any, *, dtype: Any = float, like: Any = None, **kwargs: Any
) -> Any:
    """As `numpy.fromfunction`."""
    lines = indices(shape, dtype, sparse=True)
    return function(*[np.broadcast_to(line, shape).copy() for line in lines], **kwargs)


class _Grid:
    def __init__(self, eager: Any, lazy: Callable[..., Any]) -> None:
        self._eager, self._lazy = eager.__getitem__, lazy

    def __getitem__(self, key: Any) -> Any:
        return _made(self._eager, self._lazy, (key,), {})


mgrid, ogrid = _Grid(np.mgrid, coordinates.mgrid), _Grid(np.ogrid, coordinates.ogrid)


class _Joiner:
    def __init__(self, eager: Any, join: Callable[..., Any]) -> None:
        self._eager, self._join = eager, join

    def __getitem__(self, key: Any) -> Any:
        items = unwrapped(key if type(key) is tuple else (key,))
        if any(isinstance(item, str) for item in items) or not any(isinstance(x, Operand) for x in leaves(items)):
            return as_ours(self._eager[items])
        arrays = [mgrid[item] if isinstance(item, slice) else item for item in items]
        dtype = np.result_type(*[item if np.isscalar(item) else asarray(item).dtype for item in arrays])
        return self._join([array(item, dtype, copy=None, ndmin=1) for item in arrays])


r_, c_ = _Joiner(np.r_, np.concatenate), _Joiner(np.c_, np.column_stack)


def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
    like: Any = None,
) -> Any:
    """As `numpy.array`. Other dtypes than numbers give NumPy's arrays."""
    if dtype is not None and np.dtype(dtype).kind not in "biufc" and np.dtype(dtype) != BFLOAT16:
        return np.array(object, dtype, copy=copy, order=order, subok=subok, ndmin=ndmin)
    if isinstance(object, Operand):
        made = _converted(object, dtype, copy, order or "K")
    elif isinstance(object, list | tuple) and (stacked := placing.stacked(object)) is not None:
        made = _converted(stacked, dtype, None, order or "K")
    elif is_dataset(object) or isinstance(object, np.memmap):
        made = _converted(placing.asarray(object), dtype, None, order or "K")
    else:
        value = np.array(unwrapped(object), dtype, copy=copy, order=order, subok=subok, ndmin=ndmin)
        if not is_numeric(value):
            return value
        if making_tape() is None and value.size <= SMALL:
            return local(value, current())
        if copy is False:
            raise ArgumentError("a lazy array can't share a large NumPy array's memory. Leave out copy=False.")
        return placing.asarray(value)
    return made if made.ndim >= ndmin else made[(None,) * (ndmin - made.ndim)]


def _converted(given: Any, dtype: Any, copy: bool | None, order: str) -> Any:
    if isinstance(given, Handle) and isinstance(given.held, np.generic) and making_tape() is None:
        return local(np.array(given.held, dtype), given.session)
    is_ordered = order in "KA" or (isinstance(given, Handle) and given.flags[order])  # type: ignore[attr-defined]
    if not copy and is_ordered and (dtype is None or given.dtype == dtype):
        return given
    if copy is False:
        raise ArgumentError("this dtype or order needs a copy. Leave out copy=False.")
    return given.astype(given.dtype if dtype is None else dtype, order)


def asarray(
    a: Any, dtype: Any = None, order: Any = None, *, device: Any = None, copy: bool | None = None, like: Any = None
) -> Any:
    """As `numpy.asarray`. A lazy array is returned as it is, and a large NumPy array is copied."""
    _check_device(device)
    return array(a, dtype, copy=copy, order=order)


asanyarray = asarray


def ascontiguousarray(a: Any, dtype: Any = None, *, like: Any = None) -> Any:
    """As `numpy.ascontiguousarray`."""
    return array(a, dtype, copy=None, order="C", ndmin=1)


def asfortranarray(a: Any, dtype: Any = None, *, like: Any = None) -> Any:
    """As `numpy.asfortranarray`."""
    return array(a, dtype, copy=None, order="F", ndmin=1)


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Any:
    """As `numpy.from_dlpack`."""
    return asarray(x if isinstance(x, Operand) else np.from_dlpack(x), device=device, copy=copy)
