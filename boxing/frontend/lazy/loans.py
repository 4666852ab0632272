"""Concrete arrays as operands. The user may write to their memory, so a pending call needs the value at its line."""

from __future__ import annotations

import weakref
import zlib

from boxing.frontend.lazy.handles import Handle
from boxing.frontend.traces.sessions import Session
from boxing.frontend.traces.snapshots import same_bits
from boxing.frontend.traces.versions import Version
from boxing.runtime.arrays.shards import Shards


class Loan:
    """Shares an array's memory until that is exposed, and then has a copy."""

    def __init__(self, given: Shards, session: Session) -> None:
        self._pool = session.pool
        self.storage = Shards(given.type._replace(comm=session.comm, offered=None), dict(given.buffers))
        if is_exposed(given):
            self.settle()
        else:
            given.borrowers = (*(other for other in given.borrowers if other()), weakref.WeakMethod(self.settle))

    def settle(self) -> None:
        self.storage.buffers = {rank: self._pool.copy_of(buffer) for rank, buffer in self.storage.buffers.items()}

    def __call__(self) -> Loan:
        """As a version's owner it is always there, so the memory is never donated."""
        return self


def is_exposed(storage: Shards) -> bool:
    return storage.exposed or storage.type.offered is not None


def lend(array: Handle) -> Version:
    """Each use is a version of its own, since one rank alone may have exposed the memory or changed it."""
    given, session, kind = array.given, array.session, array.view_type
    assert given is not None
    session.trace.hold(kind.size * kind.dtype.itemsize // session.ranks, session)
    loan = array.shown and array.shown()
    if not loan or (
        is_exposed(given) and not all(map(same_bits, given.buffers.values(), loan.storage.buffers.values()))
    ):
        loan = Loan(given, session)
        array.shown = weakref.ref(loan)
    version = Version(kind)
    version.storage, version.layout, version.placed, version.owner = loan.storage, given.layout, True, loan
    version.checksum = zlib.crc32(given.type.name.encode())
    return version
