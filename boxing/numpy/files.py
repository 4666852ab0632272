"""NumPy's ways of saving. Every rank makes the call, and each file is written once."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from boxing.frontend.array import Array
from boxing.frontend.lazy.computing import compute, whole_value
from boxing.frontend.traces.sessions import current
from boxing.recording.trees import leaves, map_leaves

__all__ = ["save", "savetxt", "savez", "savez_compressed"]

SAVING = "saving an array"


def _once(write: Callable[..., Any]) -> Callable[..., None]:
    @functools.wraps(write)
    def save(*args: Any, **kwargs: Any) -> None:
        file = args[0] if args else kwargs.get("file", kwargs.get("fname"))
        arrays = [leaf for leaf in leaves((args, kwargs)) if isinstance(leaf, Array)]
        compute(arrays)
        session = next((array.session for array in arrays if array.given is None), None) or current()
        name = os.fspath(file) if isinstance(file, str | bytes | os.PathLike) else getattr(file, "name", None)
        # A buffer in memory has no name, and each rank has its own.
        names = session.team.allgather(SAVING, name if isinstance(name, str | bytes) else session.rank)
        writes = names.index(names[session.rank]) == session.rank
        values = {id(array): array.gather() if len(set(names)) == 1 else whole_value(array) for array in arrays}
        failure = None
        if writes:
            args, kwargs = map_leaves(lambda leaf: values.get(id(leaf), leaf), (args, kwargs))
            try:
                write(*args, **kwargs)
            except Exception as error:
                failure = error
        for other in session.team.allgather(SAVING, failure):
            if other is not None:
                raise failure or other

    return save


save, savetxt = _once(np.save), _once(np.savetxt)
savez, savez_compressed = _once(np.savez), _once(np.savez_compressed)


@_once
def tofile(file: Any, array: Any, sep: str, format: str) -> None:
    np.asarray(array).tofile(file, sep, format)
