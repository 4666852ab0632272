"""Chooses what a call on lazy arrays does: run in NumPy, be recorded, or compute its operands first."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from boxing.errors import BoxingError, GraphError, UnsupportedError
from boxing.frontend.lazy import direct
from boxing.frontend.lazy.computing import compute, is_small, whole_value
from boxing.frontend.lazy.fallback import fall_back, wrapped
from boxing.frontend.lazy.handles import Handle, held_value, local, require_same_ranks, tracer, unwrapped
from boxing.frontend.lazy.recorder import append, encode
from boxing.frontend.traces.sessions import Session
from boxing.frontend.traces.versions import SMALL
from boxing.recording import Tensor
from boxing.recording.dispatch import ELEMENTWISE, OPERATORS, refuse_lookalike
from boxing.recording.overloading import TENSOR_ONLY
from boxing.recording.trees import leaves, map_leaves
from boxing.sparse.values import is_sparse

AT_ONCE: dict[Any, Callable[..., Any]] = {}
"""For functions whose results' shapes depend on data, what computes them on arrays that aren't local."""
ON_SELECTIONS: list[Callable[..., Any]] = []
"""What gives the result of a call on deferred mask reads, or None to have them carried out."""

_NUMBERS = frozenset([bool, int, float, complex, np.float64, np.float32, np.int64])
_GROWING = frozenset([np.tile, np.repeat, np.pad, np.vander, np.diag, np.diagflat, np.resize, np.cov, np.corrcoef]) | {
    np.zeros_like,
    np.ones_like,
    np.empty_like,
    np.full_like,
}
"""Their results may be far larger than their operands together."""
_SEVERAL = (np.atleast_1d, np.atleast_2d, np.atleast_3d)


def call(self: Handle, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`self` is among the arguments."""
    if tracer.get() is None:
        if self.held is not None:
            if not kwargs and function in ELEMENTWISE and (values := _alike(self, args)) is not None:
                try:
                    return local(function(*values), self.session)
                except (TypeError, ValueError):
                    pass
            if (made := direct.call(function, args, kwargs, self.session)) is not None:
                return made
        elif (version := (self if self.root is None else self.root).version) is not None and function not in _SEVERAL:
            if version.opened is not None and (made := direct.call(function, args, kwargs, self.session)) is not None:
                return made
            try:
                encoded = encode(function, args, kwargs, self.session)
            except (BoxingError, TypeError, ValueError):
                pass
            else:
                return append(encoded, args, kwargs, self.session)
    return _any_call(function, args, kwargs)


def _alike(first: Handle, args: tuple[Any, ...]) -> list[Any] | None:
    """The operands' values, if all are numbers, or local arrays that are no larger together than the first."""
    values, shape = [], first.held.shape
    for arg in args:
        if isinstance(arg, Handle):
            arg, session = arg.held, arg.session if arg.held is not None else None
            if session is not first.session or (arg.shape != shape and arg.ndim and shape) or arg.size > SMALL:
                return None
        elif type(arg) not in _NUMBERS:
            return None
        values.append(arg)
    return values


def _any_call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    operands = leaves((args, kwargs))
    tape = tracer.get() or next((leaf.tape for leaf in operands if isinstance(leaf, Tensor)), None)
    if tape is not None:
        args, kwargs = map_leaves(lambda leaf: tape.adopt(leaf) if isinstance(leaf, Handle) else leaf, (args, kwargs))
        return function(*args, **kwargs)
    if (result := ON_SELECTIONS[0](function, args, kwargs)) is not None:
        return result
    if function in _SEVERAL and len(args) > 1:
        return tuple([function(arg) for arg in args])
    if function in OPERATORS and any(getattr(arg, "__array_ufunc__", True) is None or is_sparse(arg) for arg in args):
        return NotImplemented
    arrays = [leaf for leaf in operands if isinstance(leaf, Handle)]
    remote = [array for array in arrays if held_value(array) is None]
    session = (remote or arrays)[0].session
    for array in arrays:
        require_same_ranks(session, array.session)
    if remote or function in TENSOR_ONLY:
        return _recorded(function, args, kwargs, remote, session)
    for leaf in operands:
        refuse_lookalike(leaf)
    if _may_be_large(function, [leaf for leaf in operands if isinstance(leaf, Handle | np.ndarray)]):
        try:
            encoded = encode(function, args, kwargs, session)
        except (BoxingError, TypeError, ValueError):
            pass
        else:
            if any(kind.size > SMALL for kind in encoded[0].results) or not all(map(is_small, arrays)):
                return append(encoded, args, kwargs, session)
    return in_numpy(function, args, kwargs, session)


def _may_be_large(function: Any, arrays: Sequence[Any]) -> bool:
    sizes = [array.size for array in arrays]
    if function in ELEMENTWISE or function is np.where:
        try:
            return math.prod(sizes) > SMALL and math.prod(np.broadcast_shapes(*[x.shape for x in arrays])) > SMALL
        except ValueError:
            return False
    return function in _GROWING or math.prod(sizes) > SMALL


def in_numpy(function: Any, args: Sequence[Any], kwargs: dict[str, Any], session: Session) -> Any:
    """For operands that are all local."""
    values, named = unwrapped((args, kwargs))
    if function is np.unique_values:
        # NumPy's come in any order. Those of a split array are sorted, and scikit-learn relies on that.
        return wrapped(np.unique(*values, **named, equal_nan=False), session, [])
    try:
        result = function(*values, **named)
    except (TypeError, ValueError, IndexError) as error:
        raise explained(error, function, args, kwargs, session) from None
    given = [(leaf.held, leaf) for leaf in leaves((args, kwargs)) if isinstance(leaf, Handle)]
    return wrapped(result, session, [*given, *((leaf, leaf) for leaf in leaves(named.get("out")))])


def explained(
    error: Exception, function: Any, args: Sequence[Any], kwargs: dict[str, Any], session: Session
) -> Exception:
    """Our own error for a call that NumPy refused, where that is of the same type: it names the line and a remedy."""
    try:
        encode(function, args, kwargs, session)
    except Exception as ours:
        if isinstance(ours, BoxingError) and isinstance(ours, type(error)) and not isinstance(ours, _NOT_LAZY):
            return ours
    return error


_NOT_LAZY = UnsupportedError | GraphError


def _recorded(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], remote: Sequence[Handle], session: Session
) -> Any:
    try:
        encoded = encode(function, args, kwargs, session)
    except (BoxingError, TypeError, ValueError) as error:
        is_not_lazy = isinstance(error, _NOT_LAZY) or not isinstance(error, BoxingError)
        # A length, a shift or a range may itself be a pending value.
        settings = [
            array
            for array in remote
            if not (args and array is args[0] and array.ndim)
            and (is_small(array) if is_not_lazy else not array.ndim and function not in ELEMENTWISE)
        ]
        if is_not_lazy and function in AT_ONCE:
            return AT_ONCE[function](*args, **kwargs)
        if not settings and (function in TENSOR_ONLY or not is_not_lazy):
            raise
    else:
        return append(encoded, args, kwargs, session)
    compute(settings)
    if any(held_value(array) is not None for array in settings):
        return _any_call(function, args, kwargs)
    if scalars := {id(array): local(whole_value(array)[()], session) for array in settings if not array.ndim}:
        return _any_call(function, *map_leaves(lambda leaf: scalars.get(id(leaf), leaf), (args, kwargs)))
    return fall_back(function, args, kwargs, session)
