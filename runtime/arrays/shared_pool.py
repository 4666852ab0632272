"""Blocks of shared memory that each hold a whole array, for ranks that are all on one host.

Every rank keeps the same table of blocks. It changes only in collective calls, where the ranks tell each other which
claims they have dropped. So a block is reused, or written in place, only once every peer has finished reading it.
"""

from __future__ import annotations

import os
import weakref
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from boxing.errors import LimitError, warn
from boxing.ir import Array, DType, Shape
from boxing.runtime.arrays.pool import Block, Budget
from boxing.runtime.job.team import MpiTeam
from boxing.runtime.transports import shared
from boxing.runtime.transports.real import UNCHECKED_BYTES, require_host_memory

BOXING = "boxing arrays in shared memory"
MAX_BLOCKS = 64
"""Each keeps two files open."""
_FORKED = 0
"""Among the dropped claims, it says that a child process may be reading any array."""


class SharedBlock(Block):
    __slots__ = ("claims", "is_retired", "parts", "read_in")

    def __init__(self, memory: Array) -> None:
        super().__init__(memory)
        self.claims, self.is_retired = 0, False
        self.read_in = -1
        """The meeting after which peers last read it with no claim of their own."""
        self.parts: dict[tuple[int, int], Block] = {}

    def part(self, span: tuple[int, int]) -> Block:
        """Some of its bytes, for plans to bind to."""
        if span not in self.parts:
            self.parts[span] = Block(self.memory[slice(*span)])
        return self.parts[span]

    def discard(self) -> None:
        while self.parts:
            self.parts.popitem()[1].discard()


class Claim(NamedTuple):
    """One array's hold on a block. A rank drops it when `whole` and all its views have died."""

    whole: Array
    """A pending reduction's addends lie along one more dim in front."""
    serial: int
    block: SharedBlock


class _Watch(weakref.ref[Array]):
    __slots__ = ("block", "serial")
    block: SharedBlock
    serial: int


class SharedPool:
    def __init__(self, team: MpiTeam) -> None:
        self.team, self.meetings = team, 0
        self._blocks: list[SharedBlock] = []
        self._watches: dict[int, _Watch] = {}
        self._dropped: list[Any] = []
        """The garbage collector may add to it at any time."""
        self._votes = Counter[int]()
        """How many ranks have dropped each claim that others still hold."""
        self._serial, self._budget = 0, Budget()
        self._ceiling = float("inf")
        """The size at which the host last ran short."""
        os.register_at_fork(before=lambda: self._dropped.append(None))

    def meet(self, serials: Sequence[int], timeout: float | None) -> Sequence[int]:
        """Collective, and a barrier. Gives back the serials that all the ranks gave, with 0 for the others."""
        self.meetings += 1
        dropped: Sequence[int] = ()
        if count := len(self._dropped):
            dropped = sorted([_FORKED if watch is None else watch.serial for watch in self._dropped[:count]])
            del self._dropped[:count]
        if self.team.agrees(BOXING, hash((*serials, -2, *dropped)), timeout):
            ended = dropped
        else:
            seen = self.team.allgather(BOXING, (serials, dropped), timeout)
            serials = [each[0] * (len(set(each)) == 1) for each in zip(*[other for other, _ in seen], strict=True)]
            self._votes.update(serial for _, others in seen for serial in others)
            ended = sorted(each for each, votes in self._votes.items() if votes == self.team.size or each == _FORKED)
            for serial in ended:
                del self._votes[serial]
        for serial in ended:
            if serial == _FORKED:
                for block in self._blocks:
                    block.is_retired |= block.claims > 0
                continue
            block = self._watches.pop(serial).block
            block.claims -= 1
            if block.is_retired and not block.claims:
                self._blocks.remove(block)
                block.discard()
        return serials

    def is_sole(self, claim: Claim) -> bool:
        """Whether no other array shows its memory, and no peer may still be reading it."""
        block = claim.block
        return block.claims == 1 and block.read_in < self.meetings and not block.is_retired

    def claim(self, block: SharedBlock, shape: Shape, dtype: DType) -> Claim:
        """Every rank must make this call, which doesn't communicate."""
        whole: Array = np.ndarray(shape, dtype, block.export)
        self._serial = serial = self._serial + 1
        self._watches[serial] = watch = _Watch(whole, self._dropped.append)
        watch.serial, watch.block = serial, block
        block.claims += 1
        return Claim(whole, serial, block)

    def take(self, shape: Shape, dtype: DType, size: int) -> Claim | None:
        """Collective: `size` bytes with any contents, or None on every rank if there is no room."""
        best, room = None, 2 * size
        for block in self._blocks:
            if not block.claims and size <= len(block.memory) < room:
                best, room = block, len(block.memory)
        best = best or self._grow(size)
        return None if best is None else self.claim(best, shape, dtype)

    def _grow(self, size: int) -> SharedBlock | None:
        team = self.team
        in_use = size + sum(len(block.memory) for block in self._blocks if block.claims)
        total = self._shrink_to(min(self._budget.limit_after(size, in_use), self._ceiling - 1) - size)
        if len(self._blocks) >= MAX_BLOCKS or total + size >= self._ceiling:
            return None
        try:
            if size > UNCHECKED_BYTES:
                require_host_memory(team, size // team.size, size)
            # As much stays free as the pool holds, for plans' arenas and MPI's own segments.
            memory = shared.open_mapping(team, team.hosts[0], size, "an array", spare=total + size)
        except (shared.NoSharedMemory, LimitError) as problem:
            if team.rank == 0 and self._ceiling == float("inf") and isinstance(problem, shared.NoSharedMemory):
                warn(f"{problem}, so its boxings copy it, which is slower. {problem.remedy}.")
            self._ceiling = total + size
            return None
        assert memory is not None
        self._blocks.append(block := SharedBlock(memory))
        return block

    def _shrink_to(self, limit: float) -> int:
        """Free idle blocks, the oldest first. Gives the bytes that are left."""
        total = sum(len(block.memory) for block in self._blocks)
        for block in self._blocks[:]:
            if not block.claims and (total > limit or len(self._blocks) >= MAX_BLOCKS):
                self._blocks.remove(block)
                block.discard()
                self._budget.freed.add(len(block.memory))
                total -= len(block.memory)
        return total


@cache
def shared_pool_of(team: MpiTeam) -> SharedPool:
    return SharedPool(team)
