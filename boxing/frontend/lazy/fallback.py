"""Runs NumPy's own function where there is no lazy form, or where the operands are small enough not to need one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from boxing.frontend.lazy.computing import gathered
from boxing.frontend.lazy.handles import Handle, held_value, is_numeric, local
from boxing.frontend.lazy.placing import placed
from boxing.frontend.traces.sessions import Session
from boxing.frontend.traces.snapshots import same_bits
from boxing.frontend.traces.versions import SMALL
from boxing.recording.tensor import name_of
from boxing.recording.trees import leaves, map_leaves


def wrapped(result: Any, session: Session, originals: Sequence[tuple[Any, Any]] = ()) -> Any:
    """NumPy's results as arrays of ours. `originals` pairs the values that it was given with what they stood for."""
    if isinstance(result, tuple | list):
        return map_leaves(lambda leaf: wrapped(leaf, session, originals), result)
    if not is_numeric(result):
        return result
    for value, original in originals:
        if result is value:
            return original
    # A large view of a small array is a broadcast, which must go on seeing writes to it.
    is_view = result.size > SMALL and isinstance(result.base, np.ndarray | np.generic) and result.base.size <= SMALL
    return local(result, session) if result.size <= SMALL or is_view else placed(result, None, session)


def fall_back(function: Any, args: Sequence[Any], kwargs: dict[str, Any], session: Session) -> Any:
    """Collective: gather the arguments, call NumPy, and write back those that it changed."""
    operands = leaves((args, kwargs))
    arrays = {id(leaf): leaf for leaf in operands if isinstance(leaf, Handle)}
    remedy = "Write it with the supported ops, or call .numpy() first to say that you mean it."
    values = dict(zip(arrays, gathered(arrays.values(), f"{name_of(function)} has no lazy form for this call", remedy)))
    copies = {key: np.array(value) for key, value in values.items() if held_value(arrays[key]) is None}
    given = {key: array.held for key, array in arrays.items()} | copies
    args, kwargs = map_leaves(lambda leaf: given.get(id(leaf), leaf), (args, kwargs))
    result = function(*args, **kwargs)
    for key, copy in copies.items():
        if not same_bits(copy, np.asarray(values[key])):
            arrays[key].fill(copy)
    outs = [(leaf, leaf) for leaf in leaves(kwargs.get("out"))]
    return wrapped(result, session, [*((value, arrays[key]) for key, value in given.items()), *outs])
