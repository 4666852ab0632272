"""`plan.load` and `plan.simulate`: from a compiled program to an `Executable`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from boxing import rehearsal
from boxing.backends import capabilities, choose_backend
from boxing.errors import ArgumentError, LimitError, RunError
from boxing.frontend.array import Array
from boxing.frontend.executable import Executable
from boxing.frontend.functions import checked_timeout, checked_transport
from boxing.frontend.ports import unknown_name
from boxing.frontend.variables import Variables, VariableStore
from boxing.gc_pause import collector_paused
from boxing.ir import Spec
from boxing.ir.structure import Assign, Input, Variable
from boxing.layouts import Layout
from boxing.layouts.volumes import held
from boxing.runtime.arrays.shards import ArrayType
from boxing.runtime.execution import agreement
from boxing.runtime.execution.bound_plan import BoundPlan, ranks_of
from boxing.runtime.execution.memory import available_bytes, require_memory
from boxing.runtime.execution.request import LoadRequest
from boxing.runtime.job import process, world
from boxing.runtime.job.team import ALONE, Team, team_of
from boxing.runtime.transports import real, simulator
from boxing.runtime.transports.real import require_host_memory
from boxing.runtime.transports.simulator import Simulated
from boxing.schedule.compiled import Compiled

MAX_SIMULATED_RANKS = 4096
_SIMULATE_LESS = "Simulate smaller tensors or a smaller mesh. print(plan) needs no memory."


def load(
    request: LoadRequest,
    comm: world.Comm | None = None,
    transport: str | Simulated = "auto",
    timeout: float | None = 600,
    share: Executable | None = None,
    debug: bool = False,
) -> Executable:
    if not isinstance(transport, Simulated) and transport != "simulate" and world.communicator() is not None:
        # Before the checks, which may fail on one rank alone.
        process.guard_exits()
    if not isinstance(transport, Simulated):
        checked_transport(transport)
    seconds = checked_timeout(timeout) or math.inf
    transport = Simulated() if transport == "simulate" or rehearsal.current else transport
    team = ALONE if isinstance(transport, Simulated) else team_of(comm, seconds)
    with team.exclusive(), collector_paused():
        return _Loader(request, team, transport, seconds, share, bool(debug)).finish()


def simulate(request: LoadRequest, values: Mapping[str, Any]) -> dict[str, Array]:
    declared = [node.op.key for node in request.compiled.program if isinstance(node.op, Input)]
    for name in values.keys() - declared:
        raise unknown_name("input or variable", name, declared)
    loader = _Loader(request, ALONE, Simulated(), math.inf, None, False)
    variables = Variables(loader.store)
    variables.update({name: value for name, value in values.items() if name in variables})
    with loader.finish() as exe:
        return exe(**{name: value for name, value in values.items() if name not in exe.variables})


class _Loader:
    """Checks that the plan can run here and makes its variables; then `finish` binds the programs."""

    def __init__(
        self,
        request: LoadRequest,
        team: Team,
        transport: str | Simulated,
        timeout: float,
        share: Executable | None,
        debug: bool,
    ) -> None:
        self._request, self._team, self._transport, self._timeout, self._debug = (
            request,
            team,
            transport,
            timeout,
            debug,
        )
        self._rank = world.presumed_rank() if isinstance(transport, Simulated) else team.rank
        shared = self._shared_variables(share)
        declared = {node.op.key: node.op for node in request.nodes if isinstance(node.op, Variable)}
        new = [op for name, op in declared.items() if name not in (shared.storage if shared else ())]
        ranks = ranks_of(request.nodes)
        if isinstance(transport, Simulated):
            self._check_simulation(ranks)
        else:
            team.timeout = timeout
            team.collect()
            if team.size > 1:
                self._require_agreement(shared)
            self._check_rank_count(max(ranks, default=team.size - 1) + 1)
            # A first check, before the variables are allocated.
            inputs = [node.op for node in request.compiled.program if type(node.op) is Input]
            require_host_memory(team, sum(_bytes_on(op, team.rank) for op in [*new, *inputs]))
            ranks = (team.rank,)
        types = {name: self._type_of(op.spec, op.layout) for name, op in declared.items()}
        self.store = VariableStore(types, ranks, team, shared)

    def finish(self) -> Executable:
        request, store = self._request, self.store
        plan = self._bind(request.compiled)
        program, topology = request.compiled.program, request.topology
        exe = Executable(program, plan, store, self._type_of, self._rank, self._team, self._debug, topology)
        store.initialise(request.initial)
        if request.initializer is not None:
            self._run_initializer(request.initializer)
        return exe

    def _run_initializer(self, initializer: Compiled) -> None:
        unset = self.store.unset()
        program = tuple(n for n in initializer.program if not isinstance(n.op, Assign) or n.op.key in unset)
        assigned = {node.op.key for node in program if isinstance(node.op, Assign)}
        if not assigned:
            return
        plan = self._bind(replace(initializer, program=program))
        nobody = VariableStore({}, (), self._team, None)
        with Executable(program, plan, nobody, self._type_of, self._rank, self._team, False) as once:
            once.run()
        for name in assigned:
            self.store.storage[name].is_set = True

    def _bind(self, compiled: Compiled) -> BoundPlan:
        transport, spaces, members = self._transport, self.store.spaces(), ranks_of(compiled.program)
        if not isinstance(transport, Simulated):
            return real.bind_plan(compiled, self._request.lower, spaces, self._team, transport, self._timeout)
        grouped = [tuple(rank for rank in host if rank in members) for host in transport.hosts or ()]
        alone = [(rank,) for rank in set(members).difference(*grouped)]
        lowered = self._request.lower(compiled, tuple(sorted(filter(None, grouped + alone))), None)
        require_memory(sum(lowered.sizes.values()), available_bytes(), "simulating this plan", _SIMULATE_LESS)
        return simulator.bind_plan(
            lowered, spaces, transport, choose_backend(compiled, [capabilities.of_this_process()])
        )

    def _type_of(self, spec: Spec, layout: Layout) -> ArrayType:
        return ArrayType(spec.shape, spec.dtype, layout, self._team.comm, self._rank, self._timeout)

    def _shared_variables(self, share: Executable | None) -> VariableStore | None:
        if share is None:
            return None
        if not isinstance(share, Executable):
            raise ArgumentError(f"share= is a {type(share).__name__}. Pass an executable that plan.load returned.")
        share.require_usable()
        store = share.variables.store
        if store.team is not self._team or (share.transport == "simulate") != isinstance(self._transport, Simulated):
            raise ArgumentError(
                "the executable given as share= runs on other ranks, or only one of the two is simulated. "
                "Load both on the same communicator."
            )
        return store

    def _require_agreement(self, shared: VariableStore | None) -> None:
        request = self._request
        settings: dict[str, object] = {"transport": self._transport, "debug": self._debug}
        settings["whole_job"] = request.whole_job
        settings |= {f'variable "{name}" has init': value for name, value in request.initial.items()}
        if shared is not None:
            settings |= {f'shared variable "{name}" has is_set': each.is_set for name, each in shared.storage.items()}
        plans = [request.compiled, request.initializer] if request.initializer else [request.compiled]
        agreement.require_agreement(plans, settings, self._team)

    def _check_rank_count(self, needed: int) -> None:
        size = self._team.size
        if size < needed or (size > needed and self._request.whole_job):
            other = 'use transport="simulate"' if size < needed else "choose the ranks with Mesh(..., ranks=[...])"
            raise RunError(
                f"the plan needs {needed} rank{'s' * (needed > 1)}, but the communicator has {size}. Launch with "
                f"mpirun -n {needed}, size the mesh by bx.world_size(), or {other}."
            )

    def _check_simulation(self, ranks: tuple[int, ...]) -> None:
        if len(ranks) > MAX_SIMULATED_RANKS:
            raise LimitError(
                f"the plan has {len(ranks):,} ranks, and the limit is {MAX_SIMULATED_RANKS:,}. {_SIMULATE_LESS}"
            )
        sources = [node.results[0] for node in self._request.compiled.program if isinstance(node.op, Input)]
        needed = sum(sum(held(value.layout, value.shape).tolist()) * value.dtype.itemsize for value in sources)
        require_memory(max(needed, self._request.peak_bytes), available_bytes(), "simulating this plan", _SIMULATE_LESS)


def _bytes_on(op: Input, rank: int) -> int:
    box = op.layout.fit(op.spec.shape).box(op.spec.shape, rank)
    return 0 if box is None else math.prod(stop - start for start, stop in box) * op.spec.dtype.itemsize
