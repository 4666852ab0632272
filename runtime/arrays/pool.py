"""Buffers for results, which come back for reuse when nothing refers to them any more.

Fresh memory costs more in page faults than most kernels do, and a step that is bound to a block stays bound to it.
"""

from __future__ import annotations

import ctypes
import weakref
from collections import defaultdict
from collections.abc import Callable
from pickle import PickleBuffer
from typing import Any

import numpy as np

from boxing.ir import Array, DType, Shape
from boxing.runtime.execution.memory import allocate

SPARE_BYTES = 32 * 2**20
"""How far a pool may grow past the most that was in use at once, before it frees idle blocks."""
FOREIGN_BLOCKS = 1024
"""How many places in the user's own memory stay bound."""


class Block:
    """Bytes that keep their address. Bindings are cached by block."""

    __slots__ = ("address", "export", "memory", "users")

    def __init__(self, memory: Array) -> None:
        self.memory, self.address = memory, memory.ctypes.data
        # NumPy traces a view's base back only as far as an object that is no array. So every view of an array
        # made on this one keeps that array alive.
        self.export: Any = PickleBuffer(memory.data)
        self.users: weakref.WeakSet[Any] = weakref.WeakSet()
        """Those with bindings to it, which must `forget` them before its memory can go."""

    def discard(self) -> None:
        for user in list(self.users):
            user.forget(self)


class _Lease(weakref.ref[Array]):
    __slots__ = ("block", "key", "size")
    block: Block
    key: int
    size: int


_leases: dict[int, _Lease] = {}


def block_of(buffer: Array) -> Block | None:
    """The block that a pool gave out as this very array."""
    lease = _leases.get(id(buffer))
    return None if lease is None else lease.block


class Budget:
    """How many bytes a pool may keep, idle blocks included."""

    def __init__(self) -> None:
        self._peak = self._regretted = 0
        self.freed: set[int] = set()
        """The sizes of blocks that were freed to make room."""

    def limit_after(self, size: int, in_use: int) -> int:
        """Call this when a block of `size` bytes is added, and `in_use` counts it."""
        self._peak = max(self._peak, in_use)
        # A loop that uses blocks of several sizes in turn would otherwise free and make them in each pass.
        if size in self.freed or len(self.freed) > 1024:
            self._regretted += size * (size in self.freed)
            self.freed.clear()
        return self._peak + min(self._regretted, self._peak) + SPARE_BYTES


class Pool:
    def __init__(self) -> None:
        self._idle: defaultdict[int, list[Block]] = defaultdict(list)
        self._total, self._budget = 0, Budget()
        self._closed = False
        self._foreign: dict[tuple[int, int], Block] = {}
        self.catch_up: Callable[[], None] | None = None
        """Set while a plan has put off some of its work, which may yet touch idle blocks. It does that work."""

    def take(self, shape: Shape, dtype: DType, size: int, for_run: bool = False) -> Array:
        """A dense array of `size` bytes with any contents. Its block returns when it and all its views have died."""
        idle = self._idle[size]
        block = idle.pop() if idle else self._grow(size)
        if not for_run and (catch_up := self.catch_up):
            catch_up()
        buffer: Array = np.ndarray(shape, dtype, block.export)
        lease = _Lease(buffer, self._give_back)
        lease.block, lease.size = block, size
        lease.key = key = id(buffer)
        _leases[key] = lease
        return buffer

    def copy_of(self, source: Array) -> Array:
        buffer = self.take(source.shape, source.dtype, source.nbytes)
        buffer[...] = source
        return buffer

    def block_at(self, buffer: Array) -> Block:
        """The place of a dense array that is not ours. It keeps nothing alive: use it only while you hold one."""
        key = buffer.ctypes.data, buffer.nbytes
        if (block := self._foreign.pop(key, None)) is None:
            if len(self._foreign) >= FOREIGN_BLOCKS:
                self._foreign.pop(next(iter(self._foreign))).discard()
            block = Block(np.asarray((ctypes.c_uint8 * key[1]).from_address(key[0])))
        self._foreign[key] = block
        return block

    def disown(self, buffer: Array) -> None:
        """Let a buffer's memory go when it dies, and not come back."""
        if (lease := _leases.pop(id(buffer), None)) is not None:
            self._total -= lease.size
            lease.block.discard()

    def close(self) -> None:
        """Free the idle blocks now, and the others as they return."""
        self._closed = True
        self._shrink_to(0)

    def _give_back(self, lease: Any, leases: dict[int, _Lease] = _leases) -> None:
        # The default argument still holds while the interpreter shuts down.
        del leases[lease.key]
        if self._closed:
            lease.block.discard()
        else:
            self._idle[lease.size].append(lease.block)

    def _grow(self, size: int) -> Block:
        self._total += size
        idle = sum(each * len(blocks) for each, blocks in list(self._idle.items()))
        self._shrink_to(self._budget.limit_after(size, self._total - idle))
        return Block(allocate(size, fill=None))

    def _shrink_to(self, limit: int) -> None:
        for size, blocks in list(self._idle.items()):
            while blocks and self._total > limit:
                self._total -= size
                self._budget.freed.add(size)
                blocks.pop(0).discard()
            if not blocks:
                del self._idle[size]
