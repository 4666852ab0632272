"""Loads a plan as a function from `Shards` to `Shards`, which borrows their memory and shares all else."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from numbers import Real

from boxing.backends import capabilities, choose_backend
from boxing.errors import ArgumentError, GraphError, RunError, short_line, user_line
from boxing.ir import Array, Node, Shard, Value
from boxing.ir.structure import Assign, Check, Input, Output, Variable
from boxing.layouts import Layout, box_shape
from boxing.passes.lowering.borrowing import externalise
from boxing.plan import Plan
from boxing.runtime.arrays.shards import ArrayType
from boxing.runtime.execution import agreement
from boxing.runtime.execution.binding import nothing
from boxing.runtime.execution.bound_plan import ranks_of
from boxing.runtime.execution.function import Function, Parameter
from boxing.runtime.execution.memory import as_bytes, zeros
from boxing.runtime.execution.request import LoadRequest
from boxing.runtime.execution.workspace import NESTED, workspace_of
from boxing.runtime.job import blas, world
from boxing.runtime.job.team import ALONE, Team, team_of
from boxing.runtime.transports import real, simulator
from boxing.schedule.collective import communicates
from boxing.schedule.steps import VARIABLE, Space

TRANSPORTS = ("auto", "shared", "mpi", "simulate")


def checked_transport(transport: str) -> str:
    if transport not in TRANSPORTS:
        raise ArgumentError(f"there is no transport {transport!r}. Use one of {', '.join(map(repr, TRANSPORTS))}.")
    return transport


def checked_timeout(timeout: float | None) -> float | None:
    if timeout is not None and not (isinstance(timeout, Real) and float(timeout) > 0):
        raise ArgumentError(f"timeout={timeout!r} is not a time. Give seconds above 0, or None to wait for ever.")
    return None if timeout is None else float(timeout)


def require_ranks(layout: Layout, comm: world.Comm | None) -> None:
    size = 1 if comm is None else comm.size
    if (needed := max(layout.mesh.ranks) + 1) > size:
        raise RunError(
            f"{layout.mesh!r} needs {needed} ranks, but there {'is' if size == 1 else 'are'} {size}. Launch with "
            f"mpirun -n {needed}, or for a simulation give every rank's shard to bx.from_shards."
        )


def team_for(comm: world.Comm | None = None, transport: str = "auto", timeout: float | None = 600) -> Team:
    """The team of `comm`, or of the job. Collective the first time, but for a simulation, which serves any mesh."""
    return ALONE if transport == "simulate" else team_of(comm, math.inf if timeout is None else timeout)


def load_function(
    plan: Plan | LoadRequest,
    team: Team,
    transport: str = "auto",
    timeout: float | None = 600,
    *,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    uses_blas: bool = True,
) -> Function:
    """Collective. `inputs` and `outputs` order the names, which are otherwise in the order of their recording.

    While a function that `uses_blas` is loaded, BLAS keeps to this rank's share of the cores.
    """
    request = plan.request if isinstance(plan, Plan) else plan
    seconds = math.inf if timeout is None else float(timeout)
    program, simulated = request.compiled.program, transport == "simulate"
    if any(isinstance(node.op, Variable | Assign) for node in program):
        raise GraphError("a plan with variables can't be loaded as a function. Use plan.load.")
    team = ALONE if simulated else team
    own_rank = world.presumed_rank() if simulated else team.rank
    ranks = ranks_of(program) if simulated else (team.rank,)
    external = externalise(request.compiled)
    name = f"the plan loaded at {short_line(user_line())}"

    def type_of(value: Value, layout: Layout | None) -> ArrayType:
        return ArrayType(value.shape, value.dtype, layout or value.layout, team.comm, own_rank, seconds)

    given, made, checks = {}, {}, []
    for node in program:
        if isinstance(op := node.op, Input):
            given[op.key] = Parameter(external.inputs[op.key], type_of(node.results[0], op.layout))
        elif isinstance(op, Check):
            checks.append(Parameter(external.outputs[op.key], type_of(node.args[0], op.layout), op.verdict))
        elif isinstance(op, Output):
            made[op.key] = Parameter(external.outputs[op.key], type_of(node.args[0], op.layout))

    with team.exclusive(), (workspace := workspace_of(team)).lock:
        if workspace.running:
            raise RunError(NESTED)
        if team.size > 1:
            agreement.require_agreement([request.compiled], {"transport": transport}, team)
        backend = choose_backend(request.compiled, team.allgather("loading a plan", capabilities.of_this_process()))
        if simulated:
            prepared = simulator.prepare_function(external.compiled, request, backend, workspace)
        else:
            for mesh in dict.fromkeys(value.layout.mesh for node in program for value in node.results):
                require_ranks(mesh.layout(), team.comm)
            prepared = real.prepare_function(external.compiled, request, backend, workspace, transport)
        return Function(
            workspace,
            partial(prepared.bind, _constants(external.constants, ranks)),
            [given[key] for key in (request.input_names if inputs is None else inputs)],
            [made[key] for key in (request.output_names if outputs is None else outputs)] + checks,
            ranks,
            transport=prepared.transport,
            name=name,
            timeout=seconds,
            communicates=team.size > 1 and any(map(communicates, program)),
            arena_bytes=prepared.arena_bytes,
            release=blas.limit_threads(team.cores) if uses_blas and not simulated else nothing,
        )


def _constants(nodes: dict[str, Node], ranks: Sequence[int]) -> dict[Space, Array]:
    spaces = {}
    for key, node in nodes.items():
        (value,) = node.results
        for rank in ranks:
            if (box := value.layout.box(value.shape, rank)) is not None:
                buffer = zeros(box_shape(box), value.dtype)
                node.op.bind(Shard(rank, (), (box,)), [], [buffer])()
                spaces[Space(VARIABLE, rank, key)] = as_bytes(buffer)
    return spaces
