"""Loads one rank's part of a plan onto shared memory and MPI."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from boxing.errors import LimitError, short_line, user_line, warn
from boxing.ir import Array
from boxing.kernels import abilities
from boxing.runtime import shared
from boxing.runtime.binding import Bound, LocalBinder, nothing
from boxing.runtime.machine import Hosts, Machine, Series, ranks_of
from boxing.runtime.memory import Memory, allocate, available_bytes, require_memory
from boxing.runtime.messages import MessageBinder
from boxing.runtime.team import MpiTeam, Team
from boxing.runtime.world import name_ranks
from boxing.schedule.compiled import Compiled
from boxing.schedule.steps import PRIVATE, SHARED, Await, Compute, Copy, Lowered, RankSteps, Reduce, Signal, Space

Lower = Callable[[Compiled, Hosts, Sequence[int] | None], Lowered]

_said_no_shared_memory = False


def require_host_memory(team: Team, needed: int) -> None:
    """Collective: raise on every rank unless each host has room for what its ranks ask."""
    hosts, asked = team.hosts, team.allgather("loading a plan", (needed, available_bytes()))
    for host in hosts:
        require_memory(
            sum(asked[rank][0] for rank in host),
            min(asked[rank][1] for rank in host),
            f"this plan, on the host of {name_ranks(host)},",
            "Split the large tensors over more hosts, or compile with memory_limit= to see which they are.",
        )


def real_machine(
    compiled: Compiled, lower: Lower, variables: Mapping[Space, Array], team: Team, transport: str, timeout: float
) -> Machine:
    """Collective."""
    members = ranks_of(compiled.program)
    hosts: Hosts = tuple((rank,) for rank in members)
    if transport != "mpi":
        inside = set(members)
        hosts = tuple(sorted(filter(None, (tuple(rank for rank in host if rank in inside) for host in team.hosts))))
    host: tuple[int, ...] = next((host for host in hosts if team.rank in host), ())
    lowered = lower(compiled, hosts, host) if host else Lowered(hosts, {}, {}, ())
    sizes = {space: size for space, size in lowered.sizes.items() if space.owner == team.rank}
    require_host_memory(team, sum(size for space, size in sizes.items() if space.kind in (PRIVATE, SHARED)))

    segment = None
    if len(hosts) < len(members):
        try:
            segment = shared.open_segment(team, host, lowered.sizes.get(Space(SHARED, host[0]), 0) if host else 0)
        except shared.NoSharedMemory as problem:
            _fall_back(str(problem), team, transport)
            return real_machine(compiled, lower, variables, team, "mpi", timeout)
    spaces = {} if segment is None else {Space(SHARED, host[0]): segment.arena}
    spaces |= {space: allocate(size) for space, size in sizes.items() if space not in spaces and space not in variables}
    used = "mpi" if transport == "mpi" or len(hosts) == len(members) > 1 else "shared"
    series = Series(0, f"the plan loaded at {short_line(user_line())}", frozenset(members), timeout)
    machine = Machine(used, series, [])
    with abilities.common_to(team.allgather("loading a plan", abilities.of_this_process())):
        _bind(machine, lowered, Memory({**spaces, **variables}), segment, team)
    # Peers may read the constants that this rank has just written.
    team.barrier("loading a plan")
    return machine


def _fall_back(problem: str, team: Team, transport: str) -> None:
    global _said_no_shared_memory
    remedy = "Give the container more, as with docker run --shm-size, or load with"
    if transport == "shared":
        raise LimitError(f'{problem}. {remedy} transport="auto" or "mpi".') from None
    if team.rank == 0 and not _said_no_shared_memory:
        _said_no_shared_memory = True
        warn(f'{problem}, so it uses MPI, which is slower. {remedy} transport="mpi".')


def _bind(machine: Machine, lowered: Lowered, memory: Memory, segment: shared.Segment | None, team: Team) -> None:
    mine, local = lowered.ranks.get(team.rank, RankSteps()), LocalBinder(memory)
    messages = signals = None
    if isinstance(team, MpiTeam):
        machine.series.key = team.series.count
        team.watch.add(machine.series)
        messages = MessageBinder(team, machine.series, memory, mine, lowered.groups)
        machine.release = partial(team.dropped.append, (machine.series, messages.communicators))
        if segment is not None:
            signals = shared.SignalBinder(team, machine.series, segment, lowered)
    for constant in mine.setup:
        local.bind(constant)()
    for step, origin in zip(mine.steps, mine.origins, strict=True):
        if isinstance(step, Compute | Copy | Reduce):
            call = local.bind(step)
        elif isinstance(step, Signal | Await):
            call = nothing if signals is None else signals.bind(step, origin)
        else:
            assert messages is not None
            call = messages.bind(step, origin)
        if call is not nothing:
            machine.bound.append(Bound(call, step, origin))
            machine.calls.append(call)
    machine.expose(team.rank, mine, memory)
