"""`bx.load` and `bx.save`. Each rank reads or writes its own part, and all raise if any fails."""

from __future__ import annotations

import math
import os
import secrets
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, TypeVar

from boxing.errors import ArgumentError, BoxingError, DTypeError, GraphError
from boxing.files import FileError, MissingFileError
from boxing.frontend.array import Array
from boxing.frontend.lazy.computing import compute
from boxing.frontend.lazy.handles import held_value, making_tape
from boxing.frontend.lazy.placing import asarray, placed
from boxing.frontend.storage.drafts import Draft, own_parts
from boxing.frontend.storage.hdf5 import Hdf5
from boxing.frontend.storage.npy import Npy
from boxing.frontend.storage.zarr_store import Zarr
from boxing.frontend.traces.sessions import Session, current
from boxing.ir import Spec
from boxing.layouts import Layout
from boxing.recording import Tensor

T = TypeVar("T")

FORMATS: dict[str, type[Draft]] = {".npy": Npy, ".h5": Hdf5, ".hdf5": Hdf5, ".hdf": Hdf5, ".zarr": Zarr}


def load(path: str | os.PathLike[str], name: str | None = None, layout: Layout | None = None) -> Array:
    """Collective: the array in a .npy file, an HDF5 file or a zarr store, by the path's ending.

    `name` is the dataset within. Each rank reads only its own part, and the layout is chosen as by `bx.asarray`.
    """
    session, (source, kind) = current(), _checked(path, name)
    step = _Together(session, "bx.load", f"read {source}", "Check that it is whole, and that every rank can reach it.")
    with ExitStack() as stack:
        dataset = step(lambda: _numeric(stack.enter_context(kind.opened(source, name)), source))
        if len(set(step.share((dataset.shape, dataset.dtype.name)))) > 1:
            raise FileError(f"the ranks find different arrays in {source}. Give them all the same file and name.")
        array: Array = step(lambda: placed(dataset, layout, session))
    return array


def save(path: str | os.PathLike[str], array: Any, name: str | None = None) -> None:
    """Collective: write an array to a .npy file, an HDF5 file or a zarr store, by the path's ending.

    `name` is the dataset within, and others stay. Each rank writes its own part, so all must see the same file
    system. If the save fails, the earlier data stays whole.
    """
    target, kind = _checked(path, name)
    if isinstance(array, Tensor) or making_tape() is not None:
        raise GraphError("bx.save needs a value, and this one is still being recorded. Return it, and save the result.")
    array = array if isinstance(array, Array) else asarray(array)
    if array.dtype.type.__module__ != "numpy":
        raise DTypeError(f"these files have no {array.dtype}. Save the array's .astype('float32').")
    compute(array)
    held_value(array)
    if array.layout.partial:
        compute(array := array.to(array.layout.without_partial()))
    layout, remedy = array.layout.fit(array.shape), "Check the path, that every rank can reach it, and the free space."
    call = f"bx.save of {array.dtype}{list(array.shape)} to {target}" + (f' as "{name}"' if name else "")
    step = _Together(array.session, call, f"write {target}", f"The earlier data is whole. {remedy}")
    # A link stays, and the file that it names is replaced.
    draft = kind(Path(os.path.realpath(target)), name, Spec(array.shape, array.dtype), secrets.token_hex(8))
    leads = array.session.rank == 0
    try:
        step(lambda: draft.begin(layout) if leads else None)
        draft = step.share(draft if leads else None)[0]
        parts = list(own_parts(draft.arranged(array) if layout.splits and array.size else array))
        step(lambda: [draft.write(*part) for part in parts])
        step(lambda: draft.publish() if leads else None)
    except BaseException as error:
        if leads:
            with suppress(Exception):
                draft.discard()
        if error is step.failure:
            # No rank goes on before the draft is gone.
            step.share(None)
        raise


def _checked(path: object, name: object) -> tuple[Path, type[Draft]]:
    if not isinstance(path, str | os.PathLike):
        raise DTypeError(f'the path is a {type(path).__name__}. Give it first, as in "u.npy".')
    if not isinstance(name, str | None):
        raise DTypeError(f"the name is {name!r}. Give a string, and pass a layout as layout=.")
    place = Path(os.fsdecode(path))
    if place.suffix.lower() not in FORMATS:
        raise ArgumentError(f"the format of {place} is unknown. Give a path that ends in one of {', '.join(FORMATS)}.")
    return place, FORMATS[place.suffix.lower()]


def _numeric(dataset: Any, path: Path) -> Any:
    if dataset.dtype.kind not in "biufc":
        remedy = "Store each field as its own array." if dataset.dtype.names else "Store it as numbers."
        raise DTypeError(f"the array in {path} has the dtype {dataset.dtype}, and only numbers can be loaded. {remedy}")
    return dataset


class _Together:
    """Does each step on every rank. If it fails on any, all raise the first one's error."""

    def __init__(self, session: Session, call: str, action: str, remedy: str) -> None:
        self._session, self._call, self._action, self._remedy = session, call, action, remedy
        self.failure: BoxingError | None = None

    def share(self, value: Any) -> list[Any]:
        return self._session.team.allgather(self._call, value, self._session.timeout or math.inf)

    def __call__(self, work: Callable[[], T]) -> T:
        failure: BoxingError | None = None
        try:
            result = work()
        except BoxingError as error:
            failure = error
        # Each library and codec has errors of its own.
        except Exception as error:
            where = f" on rank {self._session.rank}" if self._session.rank else ""
            kind = MissingFileError if isinstance(error, FileNotFoundError) else FileError
            cause = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else str(error).rstrip(".")
            failure = kind(f"can't {self._action}{where}: {cause}. {self._remedy}")
            failure.__cause__ = error
        for found in self.share(failure):
            if found is not None:
                self.failure = found
                raise found
        return result
