"""Compiles and lowers through the cache on disk."""

from __future__ import annotations

import copyreg
import io
import pickle
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import fields
from functools import partial
from typing import Any, cast

import numpy as np

from boxing import disk_cache
from boxing.gc_pause import collector_paused
from boxing.ir import DType, Program
from boxing.ir.digest import digest
from boxing.passes.lowering import lower
from boxing.passes.options import Options
from boxing.passes.retries import Compilation, History, run_passes
from boxing.schedule.compiled import Compiled
from boxing.schedule.steps import Lowered

WORTH_SECONDS = 0.002


def _by_name(dtype: DType) -> Any:
    """Pickle would make a copy of a dtype, which misses the quick paths that compare dtypes by identity."""
    return (np.dtype, (dtype.char,)) if dtype.isbuiltin else dtype.__reduce__()


_DTYPES = {type(np.dtype(char)): _by_name for char in "?bBhHiIlLqQefdFD"}


@collector_paused()
def compilation_of(recorded: Program, options: Options) -> Compilation:
    # A warning must come again.
    if options.implicit == "warn" or disk_cache.folder() is None:
        return run_passes(recorded, options)
    found = digest(recorded, {field.name: getattr(options, field.name) for field in fields(options)})
    if found.foreign:
        return run_passes(recorded, options)

    # The digest leaves out what only reports read, but they must be true too.
    words = [f"{node.source} {getattr(node.op, 'asker', '')} {[v.label for v in node.results]}" for node in recorded]
    key = disk_cache.key_of("plan", found.hex, *words)
    if stored := _read(key):
        (compiled, memory, auto), reader = stored
        return Compilation(compiled, memory, _StoredHistory(reader), auto)
    start = time.perf_counter()
    compilation = compiled, memory, history, auto = run_passes(recorded, options)
    # It is stored along with the rest.
    _ = compiled.identity
    _write(key, start, [(compiled, memory, auto), history()])
    return compilation


class _StoredHistory:
    """The second part of a plan's entry, which shares values and nodes with the first."""

    def __init__(self, reader: pickle.Unpickler) -> None:
        self._lock = threading.Lock()
        self._history: History | pickle.Unpickler = reader

    def __call__(self) -> History:
        with self._lock, collector_paused():
            history: History = self._history if isinstance(self._history, History) else self._history.load()
            self._history = history
        return history

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (History, *self())


@collector_paused()
def lowered(compiled: Compiled, hosts: Iterable[Iterable[int]], ranks: Iterable[int] | None = None) -> Lowered:
    if disk_cache.folder() is None or compiled.identity.is_foreign:
        return lower(compiled, hosts, ranks)
    hosts, ranks = tuple(map(tuple, hosts)), None if ranks is None else tuple(ranks)
    key = disk_cache.key_of("steps", compiled.identity.hex, repr((hosts, ranks)))
    shared = [*compiled.program, *[node.op for node in compiled.program]]
    if stored := _read(key, shared):
        return cast(Lowered, stored[0])
    start = time.perf_counter()
    steps = lower(compiled, hosts, ranks)
    _write(key, start, [steps], shared)
    return steps


def _read(key: str, shared: Sequence[object] = ()) -> tuple[Any, pickle.Unpickler] | None:
    """An entry's first part, and a reader for the others."""
    if (data := disk_cache.read(key)) is not None:
        reader = _Reader(io.BytesIO(data))
        reader.shared = shared
        with suppress(Exception):
            return reader.load(), reader
    return None


def _write(key: str, start: float, parts: Iterable[object], shared: Sequence[object] = ()) -> None:
    """Keep what took from `start` until now to make. It may refer to the objects in `shared`, by their places."""
    if time.perf_counter() - start > WORTH_SECONDS:
        file = io.BytesIO()
        # A composite's steps may hold a closure.
        with suppress(pickle.PicklingError, AttributeError, TypeError, RecursionError):
            writer = _Writer(file, shared) if shared else pickle.Pickler(file)
            writer.dispatch_table = copyreg.dispatch_table | _DTYPES
            for part in parts:
                writer.dump(part)
            disk_cache.write(key, file.getvalue())


class _Writer(pickle.Pickler):
    def __init__(self, file: io.BytesIO, shared: Sequence[object]) -> None:
        super().__init__(file)
        self._places = {id(each): place for place, each in enumerate(shared)}

    def persistent_id(self, obj: object) -> int | None:
        return self._places.get(id(obj))


class _Reader(pickle.Unpickler):
    shared: Sequence[object]

    def persistent_load(self, pid: int) -> object:
        return self.shared[pid]
