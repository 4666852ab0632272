"""Loads one rank's part of a plan onto shared memory and MPI."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from boxing.backends import Backend, capabilities, choose_backend
from boxing.backends.stretches import joined_when_hot
from boxing.errors import LimitError, short_line, user_line, warn
from boxing.ir import Array, Node
from boxing.runtime.execution.binding import Bound, LocalBinder, Thunk, in_turn, nothing
from boxing.runtime.execution.bound_plan import BoundPlan, Hosts, Prepared, RunCounter, Steps, ranks_of
from boxing.runtime.execution.memory import HOST, Memory, allocate, free_address_space, require_memory, shared_limits
from boxing.runtime.execution.rebinding import Rebinder
from boxing.runtime.execution.request import LoadRequest
from boxing.runtime.execution.workspace import Workspace
from boxing.runtime.job import blas
from boxing.runtime.job.team import MpiTeam, Team
from boxing.runtime.job.world import Comm, name_ranks
from boxing.runtime.tiling.tiler import Work, tiler_for
from boxing.runtime.transports import shared
from boxing.runtime.transports.messages import MessageBinder, add_communicators
from boxing.schedule.compiled import Compiled
from boxing.schedule.steps import (
    PRIVATE,
    SHARED,
    Await,
    Call,
    Compute,
    Copy,
    Finish,
    Lowered,
    RankSteps,
    Receive,
    Reduce,
    Ref,
    Send,
    Signal,
    Space,
    Step,
    is_exchange,
    refs_of,
)

Lower = Callable[[Compiled, Hosts, Sequence[int] | None], Lowered]

UNCHECKED_BYTES = 16 * 2**20
"""Asking the system for its free memory takes longer than loading a function below this size."""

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


class _Lowering(NamedTuple):
    """This rank's host's part of a plan."""

    lowered: Lowered
    shared_space: Space | None
    """None outside the plan's meshes."""
    shares_memory: bool
    """Whether the ranks of any host do. The same on every rank."""
    transport: str

    def size(self, space: Space | None) -> int:
        return 0 if space is None else self.lowered.sizes.get(space, 0)


def _lowered(compiled: Compiled, lower: Lower, team: Team, transport: str) -> tuple[_Lowering, tuple[int, ...]]:
    members = ranks_of(compiled.program)
    hosts: Hosts = tuple((rank,) for rank in members)
    if transport != "mpi":
        inside = set(members)
        hosts = tuple(sorted(filter(None, (tuple(rank for rank in host if rank in inside) for host in team.hosts))))
    host: tuple[int, ...] = next((host for host in hosts if team.rank in host), ())
    lowered = lower(compiled, hosts, host) if host else Lowered(hosts, {}, {}, ())
    used = "mpi" if transport == "mpi" or len(hosts) == len(members) > 1 else "shared"
    return _Lowering(lowered, Space(SHARED, host[0]) if host else None, len(hosts) < len(members), used), host


def bind_plan(
    compiled: Compiled, lower: Lower, variables: Mapping[Space, Array], team: Team, transport: str, timeout: float
) -> BoundPlan:
    """Collective. The plan gets arenas of its own, as its inputs and outputs stay in them between runs."""
    part, host = _lowered(compiled, lower, team, transport)
    private, common = part.size(Space(PRIVATE, team.rank)), part.size(part.shared_space)
    leads = host[:1] == (team.rank,)
    require_host_memory(team, private + common if leads else private, 0 if leads else common)
    segment = None
    if part.shares_memory:
        try:
            segment = shared.open_segment(team, host, common)
        except shared.NoSharedMemory as problem:
            _fall_back(problem, team, transport)
            return bind_plan(compiled, lower, variables, team, "mpi", timeout)
    spaces = {Space(PRIVATE, team.rank): allocate(private), **variables}
    if part.shared_space is not None:
        spaces[part.shared_space] = allocate(common) if segment is None else segment.arena
    members = frozenset(ranks_of(compiled.program))
    plan = BoundPlan(
        part.transport, RunCounter(0, f"the plan loaded at {short_line(user_line())}", members, timeout), []
    )
    plan.restore_threads = blas.limit_threads(team.cores)
    try:
        backend = choose_backend(compiled, team.allgather("loading a plan", capabilities.of_this_process()))
        _bind(plan, part.lowered, Memory(spaces), backend, segment, team)
        # Peers may read the constants that this rank has just written.
        team.barrier("loading a plan")
    except BaseException:
        plan.restore_threads()
        raise
    plan.release = in_turn([plan.release, plan.restore_threads])
    return plan


def prepare_function(
    compiled: Compiled, request: LoadRequest, backend: Backend, workspace: Workspace, transport: str
) -> Prepared:
    """Collective: make room in the workspace for a program that keeps nothing in its arenas between runs."""
    team = workspace.team
    # Finding the hosts also finds this rank's share of the cores.
    _ = team.hosts
    part, host = _lowered(compiled, request.lower, team, transport)
    private, common = part.size(Space(PRIVATE, team.rank)), part.size(part.shared_space)
    if request.peak_bytes > UNCHECKED_BYTES:
        growth = max(0, common - (len(workspace.segment.arena) if workspace.segment else 0))
        require_host_memory(team, max(0, private - len(workspace.private)) + growth // max(len(host), 1), growth)
    if part.shares_memory:
        try:
            workspace.fit_shared(common)
        except shared.NoSharedMemory as problem:
            _fall_back(problem, team, transport)
            return prepare_function(compiled, request, backend, workspace, "mpi")
    workspace.fit_private(private)
    if isinstance(team, MpiTeam):
        add_communicators(team, part.lowered.groups, workspace.communicators)
    mine = part.lowered.ranks.get(team.rank, RankSteps())

    def bind(constants: dict[Space, Array], fixed: dict[Space, Array], borrowed: list[Space]) -> Steps:
        spaces, segment = {Space(PRIVATE, team.rank): workspace.private, **constants, **fixed}, workspace.segment
        if part.shared_space is not None and segment is not None:
            spaces[part.shared_space] = segment.arena
        memory = Memory(spaces)
        binder = _RankBinder(team, workspace.counter, mine, memory, backend, segment, workspace.communicators)
        rebinder = Rebinder(memory, borrowed, mine.steps, binder.bind, partial(joined_when_hot, runs=workspace.counter))
        watched = partial(_touched_by_others, part.lowered, team.rank)
        work = Work(mine.steps, watched, spaces, list(fixed), borrowed, workspace.pool, rebinder.each_on)
        return _steps_of(rebinder, mine.origins)._replace(tiler=None if request.is_tight else tiler_for(work, backend))

    return Prepared(part.transport, (private, common), bind)


def _touched_by_others(lowered: Lowered, rank: int) -> Iterator[Ref]:
    """What the host's other ranks touch, and the buffers that MPI uses for this one."""
    for owner, part in lowered.ranks.items():
        for step in part.steps:
            if owner != rank or isinstance(step, Send | Receive | Call):
                yield from refs_of(step)


def _fall_back(problem: shared.NoSharedMemory, team: Team, transport: str) -> None:
    global _said_no_shared_memory
    remedy = f"{problem.remedy}, or load with"
    if transport == "shared":
        raise LimitError(f'{problem}. {remedy} transport="auto" or "mpi".') from None
    if team.rank == 0 and not _said_no_shared_memory:
        _said_no_shared_memory = True
        warn(f'{problem}, so it uses MPI, which is slower. {remedy} transport="mpi".')


class _RankBinder:
    """Binds any of one rank's steps."""

    def __init__(
        self,
        team: Team,
        run_counter: RunCounter,
        mine: RankSteps,
        memory: Memory,
        backend: Backend,
        segment: shared.Segment | None,
        comms: dict[tuple[int, ...], Comm],
    ) -> None:
        self._mine, self.local = mine, LocalBinder(memory, backend)
        self._messages = self._signals = None
        if isinstance(team, MpiTeam):
            self._messages = MessageBinder(team, run_counter, memory, comms)
            if segment is not None:
                has_messages = any(isinstance(step, Finish) or is_exchange(step) for step in mine.steps)
                self._signals = shared.SignalBinder(team, run_counter, segment, has_messages)

    def bind(self, position: int, step: Step | None = None) -> Thunk:
        """The step at `position`, or another form of it."""
        step, origin = step or self._mine.steps[position], self._mine.origins[position]
        if self._messages is not None and is_exchange(step):
            return self._messages.bind_exchange(step, origin)
        if isinstance(step, Compute | Copy | Reduce):
            return self.local.bind(step)
        if isinstance(step, Signal | Await):
            return nothing if self._signals is None else self._signals.bind(step, origin)
        assert self._messages is not None
        return self._messages.bind(step, origin, position)


def _bind(
    plan: BoundPlan, lowered: Lowered, memory: Memory, backend: Backend, segment: shared.Segment | None, team: Team
) -> None:
    mine = lowered.ranks.get(team.rank, RankSteps())
    comms: dict[tuple[int, ...], Comm] = {}
    if isinstance(team, MpiTeam):
        plan.run_counter.key = team.run_counter.count
        team.watchdog.add(plan.run_counter)
        add_communicators(team, lowered.groups, comms)
        plan.release = partial(team.dropped.append, (plan.run_counter, list(comms.values())))
    binder = _RankBinder(team, plan.run_counter, mine, memory, backend, segment, comms)
    for constant in mine.setup:
        binder.local.bind(constant)()
    calls = {at: call for at in range(len(mine.steps)) if (call := binder.bind(at)) is not nothing}
    plan.calls = joined_when_hot(list(calls.values()), plan.run_counter)
    plan.bound += [Bound(call, mine.steps[at], mine.origins[at]) for at, call in calls.items()]
    plan.expose(team.rank, mine, memory)
    if mine.borrowable:
        kept = list(calls)

        def rebind(number: int) -> Thunk:
            at = kept[number]
            return binder.bind(at, mine.borrowing[at]) if at in mine.borrowing else calls[at]

        steps = [mine.borrowing.get(at, mine.steps[at]) for at in kept]
        origins = [mine.origins[at] for at in kept]
        rebinder = Rebinder(memory, mine.borrowable, steps, rebind, partial(joined_when_hot, runs=plan.run_counter))
        plan.borrowing = _steps_of(rebinder, origins)


def _steps_of(rebinder: Rebinder, origins: list[Node | None]) -> Steps:
    return Steps(rebinder.calls_on, lambda call: None if (at := rebinder.position_of(call)) is None else origins[at])
