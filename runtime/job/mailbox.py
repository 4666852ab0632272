"""Lets the ranks of one host compare a number through shared memory, in about a microsecond."""

from __future__ import annotations

from boxing.ir import Array

SLOT_BYTES = 128
"""Two cache lines, as processors fetch them in pairs."""
SPINS = 4000
"""About 100 us."""


class Mailbox:
    """A slot has room for two rounds, since a rank can be at most one ahead. It relies on x86's order of stores."""

    def __init__(self, memory: Array, rank: int, size: int, spins: bool) -> None:
        self._slots = [memory[at * SLOT_BYTES :][:SLOT_BYTES].data.cast("q") for at in range(size)]
        self._peers = self._slots[:rank] + self._slots[rank + 1 :]
        self._own, self._round, self._spins = self._slots[rank], 0, range(SPINS if spins else 0)

    def post(self, mark: int, length: int) -> bool:
        """Whether all the others post the same within a short while."""
        self._round = count = self._round + 1
        own, at = self._own, 1 + 2 * (count & 1)
        own[at], own[at + 1] = mark, length
        own[0] = count
        for slot in self._peers:
            if slot[0] < count:
                for _ in self._spins:
                    if slot[0] >= count:
                        break
                else:
                    return False
            if slot[at] != mark or slot[at + 1] != length:
                return False
        return True

    def all_have_posted(self) -> bool:
        return all(slot[0] >= self._round for slot in self._slots)

    def read(self) -> list[tuple[int, int]]:
        at = 1 + 2 * (self._round & 1)
        return [(slot[at], slot[at + 1]) for slot in self._slots]
