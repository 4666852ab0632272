"""Arenas, and the arrays that steps see in them."""

from __future__ import annotations

import math
import mmap
import os
import re
import resource
import sys
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from boxing.errors import LimitError
from boxing.ir import Array, DType, Shape, Spec
from boxing.layouts.boxes import pieces_of_sizes
from boxing.runtime.job import cgroups
from boxing.schedule.steps import Ref, Space

CACHE_LINE = 64
HOST = "host"
_WORTH_MAPPING = 4 << 20


def allocate(nbytes: int, fill: int | None = 0) -> Array:
    """Aligned bytes. Filling them takes the page faults now, and not in a run."""
    padded = np.empty(nbytes + CACHE_LINE, np.uint8)
    if fill is not None:
        padded.fill(fill)
    start = -padded.ctypes.data % CACHE_LINE
    return padded[start : start + nbytes]


def zeros(shape: Shape, dtype: DType) -> Array:
    return allocate(math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)


def zeros_together(specs: Sequence[Spec]) -> list[Array]:
    """Many arrays in one mapping, so that huge pages can back them. Each gives its pages back when it is dropped.

    Pages are taken at the first write, so this suits arrays that are set before any run.
    """
    # The spare line keeps equal arrays from starting in the same set of a cache.
    lines = [-(-spec.size * spec.dtype.itemsize // CACHE_LINE) + 1 for spec in specs]
    if sum(lines) * CACHE_LINE < _WORTH_MAPPING or not hasattr(mmap, "MADV_HUGEPAGE"):
        return [zeros(*spec) for spec in specs]
    mapping = mmap.mmap(-1, sum(lines) * CACHE_LINE, mmap.MAP_PRIVATE)
    with suppress(OSError):
        mapping.madvise(mmap.MADV_HUGEPAGE)
    arrays = []
    for spec, (start, stop) in zip(specs, pieces_of_sizes([count * CACHE_LINE for count in lines])):
        own = np.frombuffer(mapping, np.uint8, spec.size * spec.dtype.itemsize, start)
        weakref.finalize(own, _give_back, mapping, start, stop).atexit = False
        arrays.append(own.view(spec.dtype).reshape(spec.shape))
    return arrays


def _give_back(mapping: mmap.mmap, start: int, stop: int) -> None:
    """The pages that lie wholly between the two."""
    start, stop = start + -start % mmap.PAGESIZE, stop - stop % mmap.PAGESIZE
    if start < stop:
        with suppress(OSError):
            mapping.madvise(mmap.MADV_DONTNEED, start, stop - start)
            # Or the kernel would fill the gap again, to make a huge page.
            mapping.madvise(mmap.MADV_NOHUGEPAGE, start, stop - start)


def as_bytes(array: Array) -> Array:
    """A flat view of a contiguous array."""
    return array.reshape(-1).view(np.uint8)


def read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


def shared_limits() -> dict[str, int]:
    """Bytes that this process shares with others: what the host has available, and each control group's limit."""
    host = _kernel_figure("/proc/meminfo", "MemAvailable") or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return {HOST: host, **cgroups.memory_limits()}


def free_address_space() -> int:
    """What this process may still map under `ulimit -v`."""
    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    if limit == resource.RLIM_INFINITY:
        return sys.maxsize
    return max(0, limit - _kernel_figure("/proc/self/status", "VmSize"))


def available_bytes() -> int:
    """What this process can have if it is alone."""
    return min(free_address_space(), *shared_limits().values())


def _kernel_figure(path: str, name: str) -> int:
    """In bytes, or 0 if the system doesn't give it."""
    found = re.search(rf"{name}:\s+(\d+) kB", cgroups.text_of(Path(path)))
    return int(found[1]) * 1024 if found else 0


def show_bytes(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, 5)
    return f"{count / 1024**power:,.1f} {'KMGTP'[power - 1]}iB" if power else f"{count} bytes"


def require_memory(needed: int, available: int, who: str, remedy: str) -> None:
    if needed > available:
        raise LimitError(
            f"{who} needs at least {show_bytes(needed)} of memory, but {show_bytes(available)} is available. {remedy}"
        )


class Memory:
    """Turns each `Ref` into an array. The arrays keep their spaces alive."""

    def __init__(self, spaces: Mapping[Space, Array]) -> None:
        self._spaces = spaces
        self._views: dict[Ref, Array] = {}
        self._borrowed: Mapping[Space, Array] = {}

    @contextmanager
    def pointed_at(self, borrowed: Mapping[Space, Array]) -> Iterator[None]:
        """Adds spaces for a while, and keeps no reference to them afterwards."""
        before, self._borrowed = self._borrowed, borrowed
        try:
            yield
        finally:
            self._borrowed = before

    def __getitem__(self, ref: Ref) -> Array:
        if ref.space not in self._spaces:
            return self._resolve(ref, self._borrowed)
        if ref not in self._views:
            self._views[ref] = self._resolve(ref, self._spaces)
        return self._views[ref]

    def _resolve(self, ref: Ref, spaces: Mapping[Space, Array]) -> Array:
        shape, strides, offset = ref.view
        if 0 in shape:
            return np.empty(shape, ref.dtype)
        itemsize = ref.dtype.itemsize
        byte_strides = None if ref.view.is_contiguous else [stride * itemsize for stride in strides]
        return np.ndarray(shape, ref.dtype, spaces[ref.space], ref.base + offset * itemsize, byte_strides)
