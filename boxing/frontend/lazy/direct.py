"""Calls on parts of opened arrays, which NumPy makes at once. `traces/opening.py` says when arrays are opened.

Every rank makes a call that only reads. One rank makes a write to shared memory, between two barriers.
"""

from __future__ import annotations

import math
import operator
import zlib
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from boxing.backends.errstate import is_passive, without_warnings
from boxing.frontend.lazy.handles import Handle, held_value, is_numeric, local, rooted
from boxing.frontend.lazy.recorder import calling_place
from boxing.frontend.traces.agreement import checksum_of
from boxing.frontend.traces.opening import MEDIUM, is_open
from boxing.frontend.traces.sessions import Session
from boxing.frontend.traces.signatures import stable_text
from boxing.frontend.traces.snapshots import type_of
from boxing.frontend.traces.versions import SMALL, Opened, Version, somebody
from boxing.recording.dispatch import ELEMENTWISE, converted
from boxing.recording.view_steps import Strided
from boxing.recording.writes import Write
from boxing.runtime.arrays.shards import ArrayType, Shards
from boxing.runtime.arrays.shared_pool import BOXING, shared_pool_of

_NUMBERS = frozenset([bool, int, float, complex, type(None)])
_BROADCASTING = ELEMENTWISE | {np.where, np.clip}
_PRODUCTS = frozenset([operator.matmul, np.matmul, np.dot, np.inner, np.vdot, np.outer])
_OF_ONE_ARRAY = frozenset(
    [
        *(np.sum, np.prod, np.mean, np.std, np.var, np.max, np.min, np.argmax, np.argmin, np.any, np.all),
        *(np.cumsum, np.copy, np.sort, np.linalg.norm, converted),
    ]
)
"""These and the others give new arrays, and have no result that is much larger than we can foresee."""
_REFUSED = TypeError, ValueError, IndexError, OverflowError
"""NumPy raises these before it writes. Recording the call then gives our own error."""


def value_of(array: Handle) -> Any:
    """NumPy's array or scalar for a local array or a view of an opened one, or else None."""
    if (held := array.held) is not None:
        return held
    root = array if array.root is None else array.root
    if (version := root.version) is None:
        return held_value(array) if root.held is not None else None
    if version.opened is None or version.storage is None:
        return None
    return version.opened.whole if root is array else array.view_type.get(version.opened.whole, array.starts)


def _values(args: Sequence[Any], session: Session) -> list[Any] | None:
    values = []
    for arg in args:
        if isinstance(arg, Handle):
            if (value := value_of(arg)) is None or arg.session.trace is not session.trace:
                return None
            values.append(value)
        elif type(arg) in _NUMBERS or is_numeric(arg):
            values.append(arg)
        else:
            return None
    return values


def _is_quick(extent: int, session: Session) -> bool:
    if extent <= SMALL:
        return True
    is_simulated = session.mesh.size > session.ranks
    return extent <= MEDIUM and not is_simulated and calling_place() in session.trace.watch.places


def _extent(function: Any, values: Sequence[Any]) -> int:
    """The size of the largest operand or result, or a bound on it."""
    shapes = [value.shape for value in values if type(value) is np.ndarray]
    extent = max(map(math.prod, shapes), default=1)
    if len(shapes) < 2:
        return extent
    if function in _BROADCASTING:
        return extent if shapes.count(shapes[0]) == len(shapes) else math.prod(np.broadcast_shapes(*shapes))
    first, second = shapes
    if function is np.outer or len(first) > 2 or len(second) > 2:
        return math.prod(first) * math.prod(second)
    return extent if len(first) + len(second) < 4 else max(extent, first[0] * max(second))


def call(function: Any, args: Sequence[Any], kwargs: dict[str, Any], session: Session) -> Any:
    """The result, or None if the call is to be recorded."""
    if function in _OF_ONE_ARRAY:
        operands, settings = args[:1], args[1:]
        if "out" in kwargs or any(isinstance(each, Handle | np.ndarray) for each in (*settings, *kwargs.values())):
            return None
    elif kwargs or not (function in _BROADCASTING or function in _PRODUCTS) or len(args) > _operand_count(function):
        return None
    else:
        operands, settings = args, ()
    try:
        if (values := _values(operands, session)) is None or not _is_quick(_extent(function, values), session):
            return None
        if all(arg.held is not None for arg in operands if isinstance(arg, Handle)):
            result = function(*values, *settings, **kwargs)
        else:
            # As in a plan.
            result = without_warnings(lambda values: function(*values, *settings, **kwargs), values)
    except _REFUSED:
        return None
    if not is_numeric(result):
        return None
    if result.size <= SMALL:
        return local(result, session)
    mark = hash((_mark(function, operands, values), zlib.crc32(repr((settings, kwargs)).encode())))
    return _opened(result, mark, session) if result.flags.c_contiguous else None


def _operand_count(function: Any) -> int:
    """A further argument would be `out`."""
    return getattr(function, "nin", 3 if function in (np.where, np.clip) else 2)


def _opened(whole: Any, mark: int, session: Session) -> Any:
    """A large array that each rank has made whole. Plans see only its shards."""
    version, layout = Version(type_of(whole)), session.layout_for(whole.shape)
    rank = layout.mesh.ranks[0] if session.comm is None else session.rank
    if (slices := layout.slices(whole.shape, rank)) is None or layout.mesh.size != session.ranks:
        return None
    kind = ArrayType(whole.shape, whole.dtype, layout, session.comm, session.rank, session.timeout)
    version.storage = storage = Shards(kind, {rank: whole[slices]})
    version.layout, version.checksum, version.opened = layout, mark, Opened(whole, storage.buffers)
    return rooted(version, session)


@lru_cache(maxsize=1024)
def _mark_of(function: Any) -> int:
    return zlib.crc32(stable_text(function).encode())


def _mark(function: Any, args: Sequence[Any], values: Sequence[Any]) -> int:
    """It differs between ranks whose calls or operands do."""
    marks = [_mark_of(function)]
    for arg, value in zip(args, values):
        if isinstance(arg, Handle) and arg.held is None:
            version = (arg if arg.root is None else arg.root).version
            marks.append(hash(((version and version.checksum) or 0, *arg.starts, *value.shape, *value.strides)))
        else:
            marks.append(zlib.crc32(repr(value).encode()) if type(value) in _NUMBERS else checksum_of(value))
    return hash(tuple(marks))


def write(array: Handle, version: Version, how: Write, operands: Sequence[Any]) -> bool:
    """Collective: whether the write to `array`, a view of `version`, has been made. If not, it is to be recorded."""
    session, storage, steps, args = array.session, version.storage, array.view_type.steps, (array, *operands)
    if not is_open(version) or len(steps) > 1 or (steps and type(steps[0]) is not Strided):
        return False
    pending = session.trace.pending
    # One rank alone may have shown the memory to the user, left a call that reads it pending, or set an errstate.
    is_read = version.owner is somebody or (pending and any(version in entry[1] for entry in pending))
    is_free = not is_read and is_passive()
    if (values := _values(args, session)) is None:
        return False
    if not _is_quick(max([value.size for value in values if type(value) is np.ndarray]), session):
        return False
    assert storage is not None
    storage.recall()
    mark = 0 if session.comm is None else _mark(how, args, values)
    if storage.claim is None:
        is_made = session.team.agrees(BOXING, is_free * mark, session.timeout) and is_free and _made(how, values)
    else:
        team = session.team
        pool = shared_pool_of(team)
        (agreed,) = pool.meet([is_free * (mark or 1)], session.timeout)
        if not agreed or not pool.is_sole(storage.claim):
            return False
        try:
            has_failed = team.rank == 0 and not _made(how, values)
        except BaseException as error:
            team.abandon_call(error)
            raise
        is_made = team.agrees(BOXING, has_failed, session.timeout)
    if is_made:
        version.edits, version.checksum = version.edits + 1, mark
    return is_made


def _made(how: Write, values: Sequence[Any]) -> bool:
    try:
        without_warnings(lambda values: how.in_place(*values), values)
    except _REFUSED:
        return False
    return True
