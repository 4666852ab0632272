"""The storage of a computed tensor: the shards that this process holds."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from boxing.errors import ArgumentError
from boxing.ir import Array, DType, Shape, Spec
from boxing.layouts import Layout
from boxing.runtime.execution.bound_plan import Buffers
from boxing.runtime.job.team import ALONE, Team, mpi_team
from boxing.runtime.job.world import Comm
from boxing.schedule.local import identity

if TYPE_CHECKING:
    from boxing.runtime.arrays.shared_pool import Claim


class ArrayType(NamedTuple):
    """All about a computed tensor but its data."""

    shape: Shape
    dtype: DType
    layout: Layout
    """As the user spelt it."""
    comm: Comm | None
    """None where this process holds every shard."""
    rank: int
    timeout: float | None = None
    offered: Mapping[Any, Array] | None = None
    """All that the user gave, under None if they named no rank. A plan on another communicator picks from it."""
    name: str = ""
    """Of the output or variable that it came from."""

    @property
    def fitted(self) -> Layout:
        return self.layout.fit(self.shape)

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)} as {self.fitted!r}"


class Wish:
    """Lets a boxing ask the function that made its source to make the next ones in shared memory."""

    runs = 0


class Shards:
    """A tensor's buffers by rank: this rank's in a job, none outside the mesh, and every rank's in a simulation."""

    __slots__ = ("borrowers", "buffers", "claim", "exposed", "run", "type", "wish")

    def __init__(self, type: ArrayType, buffers: Buffers, run: int = 0) -> None:
        self.type = type
        self.buffers = buffers
        self.run = run
        """Which run of its plan made it, for messages."""
        self.exposed = False
        """Whether the user may write to the buffers at any time."""
        self.borrowers: tuple[Callable[[], Callable[[], None] | None], ...] = ()
        """Weak references to the calls by which executables copy the values that they may yet be asked for."""
        self.claim: Claim | None = None
        """Set if the whole tensor lies in shared memory."""
        self.wish: Wish | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Shards, (self.type, self.buffers, self.run)

    @property
    def spec(self) -> Spec:
        return Spec(self.type.shape, self.type.dtype)

    @property
    def layout(self) -> Layout:
        return self.type.layout

    @property
    def team(self) -> Team:
        """Collective, if nothing has used the communicator yet."""
        return ALONE if self.type.comm is None else mpi_team(self.type.comm, self.type.timeout)

    def recall(self) -> None:
        """Call this before the buffers are written."""
        borrowers, self.borrowers = self.borrowers, ()
        for borrower in borrowers:
            if (settle := borrower()) is not None:
                settle()

    def expose(self) -> None:
        """Call this before the user gets a writable view."""
        self.exposed = True
        if self.borrowers:
            self.recall()

    def buffer(self, rank: int) -> Array:
        if rank not in self.buffers:
            raise ArgumentError(f"this array was given no shard for rank {rank}. Give one for each rank of its mesh.")
        return self.buffers[rank]


def addend_of(part: Array, layout: Layout, rank: int) -> Array:
    """What `rank` holds of a known value. Of a sum or product the first has the value, and the rest the identity."""
    for axis, reduction in layout.partial:
        if reduction in ("sum", "prod") and layout.mesh.index_along([axis], layout.mesh.positions[rank]):
            return np.full(part.shape, identity(reduction, part.dtype), part.dtype)
    return part
