"""Loads one rank's part of a plan onto shared memory and MPI."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from boxing.backends import Backend, capabilities, choose_backend
from boxing.backends.stretches import joined_when_hot
from boxing.errors import LimitError, short_line, user_line, warn
from boxing.ir import Array
from boxing.runtime.execution.binding import Bound, LocalBinder, in_turn, nothing
from boxing.runtime.execution.bound_plan import BoundPlan, Hosts, RunCounter, ranks_of
from boxing.runtime.execution.memory import HOST, Memory, allocate, free_address_space, require_memory, shared_limits
from boxing.runtime.job import blas
from boxing.runtime.job.team import MpiTeam, Team
from boxing.runtime.job.world import name_ranks
from boxing.runtime.transports import shared
from boxing.runtime.transports.messages import MessageBinder
from boxing.schedule.compiled import Compiled
from boxing.schedule.steps import PRIVATE, SHARED, Await, Compute, Copy, Lowered, RankSteps, Reduce, Signal, Space

Lower = Callable[[Compiled, Hosts, Sequence[int] | None], Lowered]

_said_no_shared_memory = False


def require_host_memory(team: Team, needed: int, mapped: int = 0) -> None:
    """Collective: raise on every rank unless all have room. `mapped` is peers' memory that this rank will address."""
    hosts = team.hosts
    asked = team.allgather("loading a plan", (needed, shared_limits(), needed + mapped, free_address_space()))
    needs, limits, addressed, addressable = zip(*asked)
    remedy = "Split the large tensors over more hosts, or compile with memory_limit= to see which they are."
    for host in hosts:
        for pool in dict.fromkeys(pool for rank in host for pool in limits[rank]):
            ranks = [rank for rank in host if pool in limits[rank]]
            place = "on the host" if pool == HOST else f"in the control group {pool}"
            require_memory(
                sum(needs[rank] for rank in ranks),
                min(limits[rank][pool] for rank in ranks),
                f"this plan, {place} of {name_ranks(ranks)},",
                remedy,
            )
    for rank in range(team.size):
        who = f"this plan, under the ulimit -v of rank {rank},"
        require_memory(addressed[rank], addressable[rank], who, f"Raise that limit if you can. {remedy}")


def real_machine(
    compiled: Compiled, lower: Lower, variables: Mapping[Space, Array], team: Team, transport: str, timeout: float
) -> BoundPlan:
    """Collective."""
    members = ranks_of(compiled.program)
    hosts: Hosts = tuple((rank,) for rank in members)
    if transport != "mpi":
        inside = set(members)
        hosts = tuple(sorted(filter(None, (tuple(rank for rank in host if rank in inside) for host in team.hosts))))
    host: tuple[int, ...] = next((host for host in hosts if team.rank in host), ())
    lowered = lower(compiled, hosts, host) if host else Lowered(hosts, {}, {}, ())
    sizes = {space: size for space, size in lowered.sizes.items() if space.owner == team.rank}
    mapped = lowered.sizes.get(Space(SHARED, host[0]), 0) if host and host[0] != team.rank else 0
    require_host_memory(team, sum(size for space, size in sizes.items() if space.kind in (PRIVATE, SHARED)), mapped)

    segment = None
    if len(hosts) < len(members):
        try:
            segment = shared.open_segment(team, host, lowered.sizes.get(Space(SHARED, host[0]), 0) if host else 0)
        except shared.NoSharedMemory as problem:
            _fall_back(problem, team, transport)
            return real_machine(compiled, lower, variables, team, "mpi", timeout)
    spaces = {} if segment is None else {Space(SHARED, host[0]): segment.arena}
    spaces |= {space: allocate(size) for space, size in sizes.items() if space not in spaces and space not in variables}
    used = "mpi" if transport == "mpi" or len(hosts) == len(members) > 1 else "shared"
    series = RunCounter(0, f"the plan loaded at {short_line(user_line())}", frozenset(members), timeout)
    machine = BoundPlan(used, series, [])
    machine.restore_threads = blas.limit_threads(team.cores)
    try:
        backend = choose_backend(compiled, team.allgather("loading a plan", capabilities.of_this_process()))
        _bind(machine, lowered, Memory({**spaces, **variables}), backend, segment, team)
        # Peers may read the constants that this rank has just written.
        team.barrier("loading a plan")
    except BaseException:
        machine.restore_threads()
        raise
    machine.release = in_turn([machine.release, machine.restore_threads])
    return machine


def _fall_back(problem: shared.NoSharedMemory, team: Team, transport: str) -> None:
    global _said_no_shared_memory
    remedy = f"{problem.remedy}, or load with"
    if transport == "shared":
        raise LimitError(f'{problem}. {remedy} transport="auto" or "mpi".') from None
    if team.rank == 0 and not _said_no_shared_memory:
        _said_no_shared_memory = True
        warn(f'{problem}, so it uses MPI, which is slower. {remedy} transport="mpi".')


def _bind(
    machine: BoundPlan, lowered: Lowered, memory: Memory, backend: Backend, segment: shared.Segment | None, team: Team
) -> None:
    mine, local = lowered.ranks.get(team.rank, RankSteps()), LocalBinder(memory, backend)
    messages = signals = None
    if isinstance(team, MpiTeam):
        machine.series.key = team.series.count
        team.watchdog.add(machine.series)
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
    machine.calls = joined_when_hot([bound.call for bound in machine.bound], machine.series)
    machine.expose(team.rank, mine, memory)
