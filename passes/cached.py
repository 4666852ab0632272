"""Compiles and lowers through the cache on disk."""

from __future__ import annotations

import copyreg
import io
import pickle
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import fields
from typing import Any, TypeVar

import numpy as np

from boxing import disk_cache
from boxing.ir import DType, Program
from boxing.ir.digest import digest
from boxing.passes.gc_pause import collector_paused
from boxing.passes.lowering import lower
from boxing.passes.options import Options
from boxing.passes.retries import Compilation, run_passes
from boxing.schedule.compiled import Compiled
from boxing.schedule.steps import Lowered

T = TypeVar("T")
WORTH_SECONDS = 0.002


def _by_name(dtype: DType) -> Any:
    """Pickle would make a copy of a dtype, which misses the quick paths that compare dtypes by identity."""
    return (np.dtype, (dtype.char,)) if dtype.isbuiltin else dtype.__reduce__()


_DTYPES = {type(np.dtype(char)): _by_name for char in "?bBhHiIlLqQefdFD"}


def compilation_of(recorded: Program, options: Options) -> Compilation:
    # A warning must come again.
    if options.implicit == "warn" or disk_cache.folder() is None:
        return run_passes(recorded, options)
    found = digest(recorded, {field.name: getattr(options, field.name) for field in fields(options)})
    if found.foreign:
        return run_passes(recorded, options)

    def compile() -> Compilation:
        compilation = run_passes(recorded, options)
        # It is stored along with the rest.
        _ = compilation.compiled.identity
        return compilation

    # The digest leaves out what only reports read, but they must be true too.
    words = [f"{node.source} {getattr(node.op, 'asker', '')} {[v.label for v in node.results]}" for node in recorded]
    return _remembered(disk_cache.key_of("plan", found.hex, *words), compile)


def lowered(compiled: Compiled, hosts: Iterable[Iterable[int]], ranks: Iterable[int] | None = None) -> Lowered:
    if disk_cache.folder() is None or compiled.identity.is_foreign:
        return lower(compiled, hosts, ranks)
    hosts, ranks = tuple(map(tuple, hosts)), None if ranks is None else tuple(ranks)
    key = disk_cache.key_of("steps", compiled.identity.hex, repr((hosts, ranks)))
    shared = [*compiled.program, *[node.op for node in compiled.program]]
    return _remembered(key, lambda: lower(compiled, hosts, ranks), shared)


def _remembered(key: str, make: Callable[[], T], shared: Sequence[object] = ()) -> T:
    """The result may refer to the objects in `shared`, which are stored by their places."""
    if (data := disk_cache.read(key)) is not None:
        reader = _Reader(io.BytesIO(data))
        reader.shared = shared
        with suppress(Exception), collector_paused():
            return reader.load()  # type: ignore[no-any-return]
    start, made = time.perf_counter(), make()
    if time.perf_counter() - start > WORTH_SECONDS:
        file = io.BytesIO()
        # A composite's steps may hold a closure.
        with suppress(pickle.PicklingError, AttributeError, TypeError, RecursionError), collector_paused():
            writer = _Writer(file, shared) if shared else pickle.Pickler(file)
            writer.dispatch_table = copyreg.dispatch_table | _DTYPES
            writer.dump(made)
            disk_cache.write(key, file.getvalue())
    return made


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
