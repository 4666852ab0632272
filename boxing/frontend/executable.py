"""A loaded plan: the loop with no copies, and the safe call around it."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NoReturn, Self

import numpy as np

from boxing import rehearsal
from boxing.backends.stretches import failing_step
from boxing.cost.model import Topology
from boxing.errors import ArgumentError, RunError, UnknownNameError
from boxing.frontend.array import Array
from boxing.frontend.deferred import DeferredArray
from boxing.frontend.ports import Port, check_replicas, unknown_name
from boxing.frontend.ragged_port import PacketPort
from boxing.frontend.variables import Variables, VariableStore, unset_error
from boxing.ir import Array as NDArray
from boxing.ir import DType, Program, Shape
from boxing.ir.structure import Check, Input, Output
from boxing.runtime.arrays.loans import Loans
from boxing.runtime.arrays.pool import Pool
from boxing.runtime.arrays.shards import ArrayType, Shards
from boxing.runtime.execution.binding import Thunk, in_turn, name_origin
from boxing.runtime.execution.bound_plan import BoundPlan, Buffers
from boxing.runtime.execution.memory import read_only
from boxing.runtime.execution.profile import Profile, measure
from boxing.runtime.job.team import FORKED, Team
from boxing.schedule.steps import OUTPUT, Space

_CLOSED = "this executable is closed. Load the plan again."

_PlainInput = tuple[str, Shape, DType, Any, NDArray]
"""An input's name, shape and dtype, the shortest index of this rank's part, and its memory."""
_Part = tuple[Space, NDArray, Shape, DType, int]
"""One rank's shard of an output: its name, its view, and the view's shape, dtype and bytes."""


class Views(dict[str, Any]):
    """`exe.inputs` or `exe.outputs`: this rank's views by name, with None outside a tensor's mesh."""

    __slots__ = ("_closed", "_kind", "ragged")

    def __init__(self, kind: str, views: Mapping[str, NDArray | None]) -> None:
        super().__init__(views)
        self._kind, self._closed, self.ragged = kind, False, set[str]()

    def __missing__(self, name: str) -> NoReturn:
        if name in self.ragged:
            raise UnknownNameError(f'input "{name}" is ragged, so it has no view. Set it with exe.bind, then run().')
        raise RunError(_CLOSED) if self._closed else unknown_name(self._kind, name, self)

    def __setitem__(self, name: str, value: Any) -> None:
        # `exe.inputs[name] += 1` ends by storing the view itself.
        if value is not self[name]:
            remedy = f'Write into the view: exe.inputs["{name}"][...] = shard.' if self._kind == "input" else ""
            raise RunError(f'the view of {self._kind} "{name}" can\'t be replaced. {remedy}'.rstrip())

    def close(self) -> None:
        self.clear()
        self._closed = True


class Executable:
    """Call it with inputs by name; or write `inputs`, call `run()` and read `outputs`."""

    def __init__(
        self,
        program: Program,
        plan: BoundPlan,
        store: VariableStore,
        type_of: Callable[..., ArrayType],
        rank: int,
        team: Team,
        debug: bool,
        topology: Topology | None = None,
    ) -> None:
        self._program, self._topology = program, topology or Topology()
        self.variables, self._store = Variables(store), store
        self.transport = plan.transport
        self._plan, self._run_counter, self._calls = plan, plan.run_counter, plan.calls
        self._team, self._debug, self._rank = team, debug, rank
        self._lock = store.guard.lock
        self._types: dict[str, list[ArrayType]] = {}
        """Of the input and the output that have each name."""
        self._ports: dict[str, Port] = {}
        self._donated: set[str] = set()
        self._results: list[tuple[str, ArrayType, list[_Part]]] = []
        self._verdicts: list[tuple[Callable[[NDArray], None], NDArray]] = []
        outputs = {}
        for node in program:
            op = node.op
            if type(op) is Input and op.packer:
                views = plan.inputs.get(op.key, {})
                self._ports[op.key] = PacketPort(op.key, type_of(op.spec, op.layout), views, op.packer)
                self._types.setdefault(op.key, []).append(type_of(*op.packer.whole))
            elif type(op) is Input:
                self._ports[op.key] = Port("input", op.key, type_of(op.spec, op.layout), plan.inputs.get(op.key, {}))
                self._types.setdefault(op.key, []).append(self._ports[op.key].type)
                self._donated.update([op.key] * op.donate)
            elif isinstance(op, Output):
                shards = {r: read_only(view) for r, view in plan.outputs.get(op.key, {}).items()}
                if isinstance(op, Check):
                    self._verdicts += [(op.verdict, shard) for shard in shards.values()]
                    continue
                outputs[op.key] = shards.get(rank)
                array_type = type_of(node.args[0].spec, op.layout)._replace(
                    name=f'output "{op.key}" of plan {self._run_counter.key}'
                )
                self._types.setdefault(op.key, []).append(array_type)
                parts = [(Space(OUTPUT, r, op.key), v, v.shape, v.dtype, v.nbytes) for r, v in shards.items()]
                self._results.append((op.key, array_type, parts))
        dense = {name: port for name, port in self._ports.items() if not isinstance(port, PacketPort)}
        self._inputs = Views("input", {name: _own_view(port.views, rank) for name, port in dense.items()})
        self._inputs.ragged = self._ports.keys() - dense
        self._outputs = Views("output", outputs)
        self._pool = Pool()
        self._loans = Loans(plan, self._pool) if plan.borrowing and not debug else None
        """None once the user has the views, which every call must then keep up to date."""
        self._arenas = {id(view.base) for port in self._ports.values() for view in port.views.values() if view.size}
        self._bound: dict[str, Buffers | None] = {}
        """A bound value is saved only while its input's memory may hold something else."""
        self._failure: str | None = None
        self._ready = False
        self._plain: list[_PlainInput] | None = None
        """Set while a call that gives every input as a whole array needs no other checks."""
        self._release = weakref.finalize(self, in_turn([plan.release, self._pool.close]))
        self._release.atexit = False
        if team.size > 1:
            _on_several_ranks.add(self)

    @cached_property
    def inputs(self) -> Views:
        self._stop_borrowing()
        return self._inputs

    @cached_property
    def outputs(self) -> Views:
        self._stop_borrowing()
        return self._outputs

    def _stop_borrowing(self) -> None:
        if self._loans is not None:
            self._loans.settle()
            self._loans = None

    def slices(self, name: str) -> tuple[slice, ...] | None:
        """This rank's part of an input or output, under the executable's communicator. None outside its mesh."""
        if name not in self._types:
            raise unknown_name("input or output", name, self._types)
        first, *others = (array_type.layout.slices(array_type.shape, self._rank) for array_type in self._types[name])
        if any(other != first for other in others):
            raise ArgumentError(f'"{name}" names an input and an output that lie differently. Rename one of them.')
        return first

    def run(self) -> None:
        """One run on what `inputs` and the variables now hold."""
        # `with` on the guard would cost two Python calls in each run.
        if not self._lock.acquire(False):
            self._refuse_thread()
        try:
            if self._loans is not None:
                self._loans.settle()
            self._run(self._calls)
        finally:
            self._lock.release()

    def __call__(self, /, **inputs: Any) -> dict[str, Array]:
        """One run on these inputs. The results own their memory, so later runs leave them alone."""
        if not self._lock.acquire(False):
            self._refuse_thread()
        try:
            return self._call(inputs)
        finally:
            self._lock.release()

    def _run(self, calls: list[Thunk]) -> None:
        if not self._ready:
            self._prepare()
        self._run_counter.count += 1
        call = None
        try:
            for call in calls:
                call()
        except BaseException as error:
            self._poison(error, call)
            raise
        if self._failure is not None:
            raise RunError(self._failure)
        if self._verdicts:
            for verdict, shard in self._verdicts:
                verdict(shard)

    def _call(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        plain = self._plain
        if plain is None or len(inputs) != len(plain):
            self._feed(inputs)
        else:
            # The same as _feed, for the commonest arguments and in a third of the time.
            for name, shape, dtype, _, _ in plain:
                value = inputs.get(name)
                if (
                    type(value) is not np.ndarray
                    or value.shape != shape
                    or value.dtype is not dtype
                    or (value.base is not None and id(value.base) in self._arenas)
                ):
                    self._feed(inputs)
                    break
            else:
                if self._loans is not None:
                    self._loans.held = {}
                for name, _, _, index, view in plain:
                    view[...] = inputs[name] if index is None else inputs[name][index]
        loans, made = self._loans, None
        if loans is None:
            self._run(self._calls)
        else:
            calls, made = loans.calls()
            try:
                self._run(calls)
            finally:
                loans.held = made
        results, take = {}, self._pool.take
        for name, array_type, parts in self._results:
            buffers = {}
            for space, view, shape, dtype, size in parts:
                if made and space in made:
                    buffers[space[1]] = made[space]
                else:
                    buffers[space[1]] = buffer = take(shape, dtype, size)
                    buffer[...] = view
            shards = Shards(array_type, buffers, self._run_counter.count)
            if loans is not None:
                loans.watch(shards)
            results[name] = Array(shards)
        return results

    def bind(self, /, **inputs: Any) -> Self:
        """Set inputs once, for the calls that leave them out."""
        self.require_usable()
        with self._store.guard:
            self._plain = None
            if self._loans is not None:
                self._loans.settle()
            for name, shards in self._checked(inputs).items():
                self._ports[name].write(shards)
                self._bound[name] = self._ports[name].snapshot() if name in self._donated else None
        return self

    def profile(self, /, runs: int = 5, **inputs: Any) -> Profile:
        """Collective: time each step of some real runs, on these inputs or else on what `inputs` holds."""
        self._require_runnable()
        self._stop_borrowing()

        def run(calls: list[Thunk]) -> None:
            plain, self._calls = self._calls, calls
            try:
                if inputs:
                    self(**inputs)
                else:
                    self.run()
            finally:
                self._calls = plain

        with self._store.guard:
            return measure(self._program, self._topology, self._plan, self._team, runs, run)

    def close(self) -> None:
        """Free the plan's memory, but for views and variables that are still in use. It waits for no other rank."""
        self._failure, self._ready, self._plain = _CLOSED, False, None
        self._loans = None
        self._calls, self._ports, self._results, self._verdicts, self._bound = [], {}, [], [], {}
        self._plan = BoundPlan(self.transport, self._run_counter, [])
        for part in self._inputs, self._outputs, self._store:
            part.close()
        self._release()
        self._team.collect()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        if self._failure is _CLOSED:
            return "Executable(closed)"
        return f"Executable(({', '.join(self._inputs)}) -> ({', '.join(self._outputs)}), on {self.transport})"

    def _feed(self, inputs: Mapping[str, Any]) -> None:
        if not self._ready:
            self._require_runnable()
        given = self._checked(inputs)
        if missing := [n for n, port in self._ports.items() if n not in given and n not in self._bound and port.views]:
            listed = ", ".join(f'"{name}"' for name in missing)
            raise UnknownNameError(f"no value was given for input {listed}. Pass it by name, or set it with exe.bind.")
        for name, saved in self._bound.items():
            if name in given and saved is None:
                self._bound[name] = self._ports[name].snapshot()
            elif name not in given and saved is not None:
                given[name] = saved
                self._bound[name] = saved if name in self._donated else None
        if (loans := self._loans) is not None:
            loans.held = {}
        for name, shards in given.items():
            port, value = self._ports[name], inputs.get(name)
            is_dense = isinstance(value, Array) and not isinstance(value, DeferredArray) and type(port) is Port
            if loans is None or name in self._bound or not is_dense:
                port.write(shards)
                continue
            storage = inputs[name].storage
            for rank in port.views:
                if shards[rank] is not storage.buffers.get(rank) or not loans.borrow(name, rank, storage):
                    port.write({rank: shards[rank]})

    def _checked(self, inputs: Mapping[str, Any]) -> dict[str, Buffers]:
        given = {}
        for name, value in inputs.items():
            if name in self.variables:
                raise UnknownNameError(f'"{name}" is a variable, not an input. Set exe.variables["{name}"].')
            if name not in self._ports:
                raise unknown_name("input", name, self._ports)
            shards = self._ports[name].shards_of(value)
            # Writing one input could change a value that lies in our own memory before it is read.
            given[name] = {r: shard.copy() if id(shard.base) in self._arenas else shard for r, shard in shards.items()}
        return given

    def _refuse_thread(self) -> NoReturn:
        if self._team.size > 1:
            self._disable(
                "two threads used this executable at once, so the ranks may have paired the runs of different "
                "threads. Load the plan again, and use it from one thread at a time."
            )
        raise RunError(self._store.guard.refusal)

    def _disable(self, reason: str) -> None:
        self._failure, self._ready, self._plain = self._failure or reason, False, None

    def require_usable(self) -> None:
        if self._failure is not None:
            raise RunError(self._failure)

    def _require_runnable(self) -> None:
        self.require_usable()
        if unset := self._store.unset():
            raise unset_error(unset)

    def _prepare(self) -> None:
        self._require_runnable()
        self._ready = not (self._debug or rehearsal.current)
        if rehearsal.current:
            rehearsal.current.note_start(self._program)
        if self._debug:
            for port in self._ports.values():
                check_replicas(port, port.views, self._team)
        elif not self._bound and all(len(port.views) == 1 and not port.layout.partial for port in self._ports.values()):
            self._plain = [_plain_input(name, port) for name, port in self._ports.items()]

    def _poison(self, error: BaseException, call: Thunk | None) -> None:
        self._ready, self._plain = False, None
        self._failure = (
            f"run {self._run_counter.count} of this executable failed part-way ({type(error).__name__}), so its memory "
            "and its variables can't be trusted. Load the plan again, and set the variables anew."
        )
        self._run_counter.in_flight = self._plan
        self._team.abandon(self._run_counter, error)
        step = failing_step(error, call)
        origins = [bound.origin for bound in self._plan.bound if bound.call is step]
        if self._plan.borrowing and (origin := self._plan.borrowing.origin_of(step)):
            origins.append(origin)
        if origins and not isinstance(error, RunError):
            error.add_note(f"Raised on rank {self._team.rank}, in {name_origin(origins[0])}.")


_on_several_ranks: weakref.WeakSet[Executable] = weakref.WeakSet()


def _disable_in_child() -> None:
    for exe in _on_several_ranks:
        exe._disable(FORKED)  # noqa: SLF001


os.register_at_fork(after_in_child=_disable_in_child)


def _plain_input(name: str, port: Port) -> _PlainInput:
    ((rank, view),) = port.views.items()
    slices = list(port.indices[rank][:-1])
    while slices and slices[-1] == slice(0, port.type.shape[len(slices) - 1]):
        slices.pop()
    return name, port.type.shape, port.type.dtype, slices[0] if len(slices) == 1 else tuple(slices) or None, view


def _own_view(views: Buffers, rank: int) -> NDArray | None:
    return views[rank].view() if rank in views else None
