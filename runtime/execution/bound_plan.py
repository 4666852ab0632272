"""What a transport hands to an `Executable`: calls, and the memory that they work on."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from boxing.ir import Array, Program
from boxing.runtime.execution.binding import Bound, Thunk, nothing
from boxing.runtime.execution.memory import Memory
from boxing.schedule.steps import RankSteps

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
    series: RunCounter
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

    def expose(self, rank: int, steps: RankSteps, memory: Memory) -> None:
        for views, refs in (self.inputs, steps.inputs), (self.outputs, steps.outputs):
            for name, ref in refs.items():
                views.setdefault(name, {})[rank] = memory[ref]


def ranks_of(program: Program) -> tuple[int, ...]:
    meshes = {value.layout.mesh for node in program for value in node.results}
    return tuple(sorted({rank for mesh in meshes for rank in mesh.ranks}))
