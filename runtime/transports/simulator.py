"""Runs every rank's lowered steps in this process, at their real offsets and in an awkward order.

For tests: `simulator.Simulated(hosts=((0, 1), (2, 3)), seed=1)` is a transport that `plan.load` accepts, and
after a run its `bytes_moved` is the payload of that run's messages. With no `hosts` every rank is alone, as on the
mpi transport, and then that figure must equal `plan.bytes_received`. Reads of shared memory are not counted.
"""

from __future__ import annotations

import random
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import accumulate
from typing import Any

import numpy as np

from boxing.backends import Backend
from boxing.errors import VerificationError
from boxing.ir import Array
from boxing.ir.exchange import Exchange
from boxing.runtime.execution.binding import UFUNCS, LocalBinder, Thunk, name_origin
from boxing.runtime.execution.bound_plan import BoundPlan, Hosts, Prepared, RunCounter, Steps, ranks_of
from boxing.runtime.execution.memory import CACHE_LINE, Memory, allocate, as_bytes, available_bytes, require_memory
from boxing.runtime.execution.packets import live_bytes
from boxing.runtime.execution.rebinding import Blocks, Rebinder
from boxing.runtime.execution.request import LoadRequest
from boxing.runtime.execution.swaps import bind_swaps
from boxing.runtime.execution.workspace import Workspace
from boxing.schedule.compiled import Compiled
from boxing.schedule.steps import (
    Await,
    Call,
    Compute,
    Copy,
    Finish,
    Lowered,
    Receive,
    Reduce,
    Send,
    Signal,
    Space,
    is_exchange,
)

# NaN in every float type, so that reading memory that nothing wrote spoils the result.
JUNK = 0xFF
_LOCAL = Compute, Copy, Reduce


@dataclass
class Simulated:
    """The simulate transport, with its settings."""

    hosts: Hosts | None = None
    seed: int = 0
    bytes_moved: int = 0


@dataclass(eq=False)
class _Transfer:
    """A message or a named collective. It can happen once all its ranks have posted their parts."""

    size: int
    parts: dict[Any, Any] = field(default_factory=dict)
    done: bool = False


def bind_plan(lowered: Lowered, variables: Mapping[Space, Array], settings: Simulated, backend: Backend) -> BoundPlan:
    memory = Memory({**{space: allocate(size, JUNK) for space, size in lowered.sizes.items()}, **variables})
    binder = LocalBinder(memory, backend)
    plan = BoundPlan("simulate", RunCounter(), _Simulation(lowered, memory, binder, settings).calls_on(()))
    for rank, steps in lowered.ranks.items():
        for ref in steps.inputs.values():
            memory[ref][...] = 0
        for step in steps.setup:
            binder.bind(step)()
        plan.expose(rank, steps, memory)
    if plan.borrowable:
        ranks = {
            rank: replace(part, steps=[part.borrowing.get(at, step) for at, step in enumerate(part.steps)])
            for rank, part in lowered.ranks.items()
        }
        borrowing = _Simulation(replace(lowered, ranks=ranks), memory, binder, settings, plan.borrowable)
        plan.borrowing = Steps(borrowing.calls_on)
    return plan


def prepare_function(compiled: Compiled, request: LoadRequest, backend: Backend, workspace: Workspace) -> Prepared:
    """Every rank's arena is a part of the workspace's private one."""
    lowered = request.lower(compiled, tuple((rank,) for rank in ranks_of(compiled.program)), None)
    *starts, total = accumulate((size + -size % CACHE_LINE for size in lowered.sizes.values()), initial=0)
    if total > len(workspace.private):
        require_memory(total, available_bytes(), "simulating this plan", "Simulate smaller tensors or a smaller mesh.")
    workspace.fit_private(total)

    def bind(constants: dict[Space, Array], fixed: dict[Space, Array], borrowed: list[Space]) -> Steps:
        arenas = {space: workspace.private[start:] for space, start in zip(lowered.sizes, starts)}
        memory = Memory({**arenas, **constants, **fixed})
        return Steps(_Simulation(lowered, memory, LocalBinder(memory, backend), Simulated(), borrowed).calls_on)

    return Prepared("simulate", (total, 0), bind)


class _Simulation:
    def __init__(
        self, lowered: Lowered, memory: Memory, binder: LocalBinder, settings: Simulated, borrowed: Sequence[Space] = ()
    ) -> None:
        self._ranks, self._memory, self._settings, self._borrowed = lowered.ranks, memory, settings, borrowed
        self._random = random.Random(settings.seed)
        local = [step for part in lowered.ranks.values() for step in part.steps if isinstance(step, _LOCAL)]
        self._rebinder = Rebinder(memory, borrowed, local, lambda position: self._bind(local[position], binder))
        self._runs = 0
        self._passed = dict.fromkeys(lowered.ranks, (1, 0))
        self._open: dict[Any, deque[_Transfer]] = defaultdict(deque)
        self._at: dict[int, int] = {}
        self._mail: dict[tuple[int, int], deque[Array]] = defaultdict(deque)
        """What exchanges have sent and is not yet received, by sender and receiver."""

    def _bind(self, step: Compute | Copy | Reduce, binder: LocalBinder) -> Thunk:
        return bind_swaps(step, self._memory) if is_exchange(step) else binder.bind(step)

    def _exchange(self, step: Compute, rounds: Any) -> Iterator[Callable[[], bool]]:
        assert isinstance(step.op, Exchange)
        rank, ranks = step.shard.rank, step.op.group.ranks_with(step.shard.rank)
        for sends, receives in rounds:
            for peer, data in sends:
                self._mail[rank, ranks[peer]].append(data.copy())
                self._settings.bytes_moved += len(data)
            for peer, room in receives:
                if not (mail := self._mail[ranks[peer], rank]):
                    yield partial(bool, mail)
                _deliver(mail.popleft(), room)

    def calls_on(self, blocks: Blocks) -> list[Thunk]:
        bound = iter(self._rebinder.calls_on(blocks))
        local = {
            rank: [next(bound) if isinstance(step, _LOCAL) else None for step in part.steps]
            for rank, part in self._ranks.items()
        }

        def run() -> None:
            with self._memory.pointed_at({space: block.memory for space, block in zip(self._borrowed, blocks)}):
                self._run(local)

        return [run]

    def _run(self, local: Mapping[int, list[Thunk | None]]) -> None:
        """Each rank in turn goes as far ahead of the others as its waits allow."""
        # A function may run again after a run that failed part-way.
        self._open.clear()
        self._mail.clear()
        self._runs += 1
        self._settings.bytes_moved = 0
        running = {rank: self._execute(rank, local[rank]) for rank in self._ranks}
        blocked: dict[int, Callable[[], bool]] = {}
        while running:
            order = list(running)
            self._random.shuffle(order)
            moved = False
            for rank in order:
                if rank not in blocked or blocked[rank]():
                    moved = True
                    if (condition := next(running[rank], None)) is None:
                        del running[rank]
                    else:
                        blocked[rank] = condition
            if not moved:
                stuck = "\n".join(f"  rank {rank} at {self._where(rank)}" for rank in sorted(running)[:16])
                raise VerificationError(f"the plan deadlocks, which is a bug in boxing. These wait for ever:\n{stuck}")
        if unmatched := [key for key, transfers in (*self._open.items(), *self._mail.items()) if transfers]:
            raise VerificationError(f"the plan leaves messages unmatched among {unmatched}, which is a bug in boxing.")

    def _where(self, rank: int) -> str:
        steps, index = self._ranks[rank], self._at[rank]
        return f"step {index}, {type(steps.steps[index]).__name__} of {name_origin(steps.origins[index])}"

    def _execute(self, rank: int, calls: list[Thunk | None]) -> Iterator[Callable[[], bool]]:
        """Yields the condition for going on, whenever that doesn't hold yet."""
        requests: dict[int, list[_Transfer]] = defaultdict(list)
        for index, (step, call) in enumerate(zip(self._ranks[rank].steps, calls)):
            self._at[rank] = index
            if call is not None:
                try:
                    started = call()
                    if is_exchange(step):
                        yield from self._exchange(step, started)
                except Exception as error:
                    error.add_note(
                        f"Raised on simulated rank {rank}, in {name_origin(self._ranks[rank].origins[index])}."
                    )
                    raise
            elif isinstance(step, Signal):
                self._passed[rank] = (self._runs, step.mark)
                if self._random.random() < 0.5:
                    # Let the peers act on the signal before this rank does anything more.
                    yield lambda: True
            elif isinstance(step, Await):
                if not (passed := self._has_passed(step))():
                    yield passed
            elif isinstance(step, Send):
                requests[step.request].append(self._post((rank, "to", step.peer), 2, "send", step))
            elif isinstance(step, Receive):
                requests[step.request].append(self._post((step.peer, "to", rank), 2, "receive", step))
            elif isinstance(step, Call):
                requests[step.request].append(self._post(step.group, len(step.group), rank, step))
            elif isinstance(step, Finish):
                for transfer in (transfer for request in step.requests for transfer in requests.pop(request, ())):
                    if not (posted := _all_posted(transfer))():
                        yield posted
                    self._complete(transfer)
        if requests:
            raise VerificationError(f"rank {rank} never finishes requests {list(requests)}, which is a bug in boxing.")

    def _has_passed(self, step: Await) -> Callable[[], bool]:
        return lambda: self._passed[step.peer] >= (self._runs - step.previous_run, step.mark)

    def _post(self, key: Any, size: int, role: Any, step: Send | Receive | Call) -> _Transfer:
        queue = self._open[key]
        transfer = next((transfer for transfer in queue if role not in transfer.parts), None)
        if transfer is None:
            queue.append(transfer := _Transfer(size))
        transfer.parts[role] = step
        if len(transfer.parts) == size:
            queue.popleft()
            # MPI may move the data at any time from now until the first Finish.
            if self._random.random() < 0.5:
                self._complete(transfer)
        return transfer

    def _complete(self, transfer: _Transfer) -> None:
        if transfer.done:
            return
        transfer.done = True
        if "send" in transfer.parts:
            send, receive = transfer.parts["send"], transfer.parts["receive"]
            payload, room = as_bytes(self._memory[send.source]), as_bytes(self._memory[receive.target])
            if send.varlen:
                payload = live_bytes(self._memory[send.source])
                room = room[: len(payload)]
            _deliver(payload, room)
            self._settings.bytes_moved += payload.nbytes * (send.peer != receive.peer)
        else:
            group = next(iter(transfer.parts.values())).group
            self._settings.bytes_moved += self._collective([transfer.parts[rank] for rank in group])

    def _collective(self, calls: list[Call]) -> int:
        """Do what MPI would, and give the bytes that the ranks together receive."""
        first, others = calls[0], len(calls) - 1
        if len({(call.kind, call.reduction, call.root) for call in calls}) > 1:
            raise VerificationError(f"ranks {first.group} start different collectives, which is a bug in boxing.")
        targets = [None if call.target is None else self._memory[call.target] for call in calls]
        sources: list[Any] = [own if c.source is None else self._memory[c.source] for c, own in zip(calls, targets)]
        if first.kind == "all_to_all":
            parts = [_cut(source, call.send_counts) for source, call in zip(sources, calls)]
            results = [np.concatenate(column) for column in zip(*parts)]
            moved = sum(result.nbytes - parts[index][index].nbytes for index, result in enumerate(results))
        else:
            if first.kind == "all_gather":
                whole = np.concatenate(sources)
            elif first.kind == "broadcast":
                whole = sources[first.group.index(first.root)]
            else:
                with np.errstate(all="ignore"):
                    whole = reduce(UFUNCS[str(first.reduction)], sources)
            results = _cut(whole, first.receive_counts) if first.kind == "reduce_scatter" else [whole] * len(calls)
            moved = whole.nbytes * others * (2 if first.kind == "all_reduce" else 1)
        for result, target in zip(results, targets):
            if target is not None:
                _deliver(result, target)
        return int(moved)


def _all_posted(transfer: _Transfer) -> Callable[[], bool]:
    return lambda: len(transfer.parts) == transfer.size


def _cut(array: Array, counts: tuple[int, ...]) -> list[Array]:
    return [array[stop - count : stop] for count, stop in zip(counts, accumulate(counts))]


def _deliver(payload: Array, target: Array) -> None:
    if payload.shape != target.shape:
        raise VerificationError(
            f"{payload.nbytes} bytes are sent to a buffer of {target.nbytes}, which is a bug in boxing."
        )
    target[...] = payload
