"""What a transport hands to an `Executable`: calls, and the memory that they work on."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from boxing.ir import Array, Node, Program
from boxing.runtime.execution.binding import Bound, Thunk, nothing
from boxing.runtime.execution.memory import Memory
from boxing.runtime.execution.rebinding import Blocks
from boxing.runtime.tiling.tiler import Tiler
from boxing.schedule.steps import RankSteps, Space

Buffers = dict[int, Array]
"""By rank, for the ranks in this process."""
Hosts = tuple[tuple[int, ...], ...]


@dataclass(slots=True, eq=False)
class RunCounter:
    """Operations that `members` must all do in one order: the runs of a plan, or a communicator's other calls."""

    key: int = 0
    """The same on every rank."""
    name: str = ""
    members: Collection[int] = ()
    timeout: float = 600
    count: int = 0
    """Operations that this rank has begun."""
    broken: str = ""
    """Why the last one was given up part-way, if it was."""
    in_flight: Any = None
    """Whatever MPI may still be writing to, if it is broken."""


@dataclass
class BoundPlan:
    transport: str
    run_counter: RunCounter
    calls: list[Thunk]
    """One run."""
    bound: list[Bound] = field(default_factory=list)
    """Each call with its step. Empty in a simulation, whose one call runs all ranks."""
    inputs: dict[str, Buffers] = field(default_factory=dict)
    outputs: dict[str, Buffers] = field(default_factory=dict)
    release: Thunk = nothing
    """Gives up what MPI holds for it. It doesn't call MPI, so a finaliser may call it."""
    restore_threads: Thunk = nothing
    """Withdraws its limit on BLAS's threads, as `release` does too."""

    borrowable: list[Space] = field(default_factory=list)
    borrowing: Steps | None = None
    """`calls`, on other memory for each of the `borrowable` inputs and outputs."""

    def expose(self, rank: int, steps: RankSteps, memory: Memory) -> None:
        self.borrowable += steps.borrowable
        for views, refs in (self.inputs, steps.inputs), (self.outputs, steps.outputs):
            for name, ref in refs.items():
                views.setdefault(name, {})[rank] = memory[ref]


class Steps(NamedTuple):
    """Steps that are bound to all but the memory that they borrow."""

    calls_on: Callable[[Blocks], list[Thunk]]
    origin_of: Callable[[object], Node | None] = lambda _: None
    """The node that a call serves. A simulation has one call for all ranks, which names the node itself."""
    tiler: Tiler | None = None


class Prepared(NamedTuple):
    """What a transport hands to a `Function`."""

    transport: str
    arena_bytes: tuple[int, int]
    """Private and shared."""
    bind: Callable[[dict[Space, Array], dict[Space, Array], list[Space]], Steps]
    """Given the constants, the other spaces that are fixed, and those that are borrowed."""


def ranks_of(program: Program) -> tuple[int, ...]:
    meshes = {value.layout.mesh for node in program for value in node.results}
    return tuple(sorted({rank for mesh in meshes for rank in mesh.ranks}))
