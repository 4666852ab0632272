"""Binds the steps that go through MPI. Every call is non-blocking, so that no wait is beyond our watch."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from itertools import accumulate
from time import perf_counter
from typing import Any

from boxing.errors import LimitError
from boxing.ir import Node
from boxing.ir.exchange import Exchange
from boxing.runtime.execution.binding import Thunk, name_origin, nothing
from boxing.runtime.execution.bound_plan import RunCounter
from boxing.runtime.execution.memory import Memory, as_bytes
from boxing.runtime.execution.packets import live_bytes
from boxing.runtime.execution.swaps import bind_swaps
from boxing.runtime.job.team import FIRST_PLAN_TAG, GROUP_TAG, MpiTeam
from boxing.runtime.job.world import Comm, mpi
from boxing.schedule.steps import Call, Compute, Finish, Poll, Receive, Ref, Send

Start = Callable[[], Any]
"""Starts a transfer and gives its request."""

# About 30 us. A rank that shares its core yields at once instead.
SPINS = 200
# One call moves only a piece of a message, so a longer step earns more calls.
SECONDS_A_POLL, MOST_POLLS = 2e-4, 64
# Some MPI libraries hold counts in 32 bits.
MAX_SWAP_BYTES = 2**30


def add_communicators(team: MpiTeam, groups: Iterable[tuple[int, ...]], known: dict[tuple[int, ...], Comm]) -> None:
    """Collective: make a communicator for each of this rank's groups that has none."""
    # Making one blocks, so first see that every rank is here.
    team.barrier("loading a plan")
    for ranks in groups:
        if team.rank not in ranks or ranks in known:
            continue
        everyone = team.private.Get_group()
        group = everyone.Incl(ranks)
        try:
            known[ranks] = team.private.Create_group(group, GROUP_TAG)
        except mpi().Exception as error:
            raise LimitError(
                f"MPI can't make another communicator ({str(error).splitlines()[-1]}). Close plans that are done with."
            ) from None
        finally:
            group.Free()
            everyone.Free()


class MessageBinder:
    """Each run counter has its own tag and communicators, so data of runs that are counted apart can never meet."""

    def __init__(
        self, team: MpiTeam, run_counter: RunCounter, memory: Memory, comms: dict[tuple[int, ...], Comm]
    ) -> None:
        self._team, self._run_counter, self._memory, self._comms = team, run_counter, memory, comms
        self._tag = FIRST_PLAN_TAG + run_counter.key % (mpi().COMM_WORLD.Get_attr(mpi().TAG_UB) - FIRST_PLAN_TAG)
        self._requests: list[Any] = []
        self._slots: dict[int, int] = {}
        """By a step's position, its place in `_requests`, which it keeps when it is bound again."""
        self._swapping: list[Any] = []
        """The requests of the exchange under way. They keep its buffers alive if the run is given up."""
        self._polled = 0.0
        self._open: dict[int, list[tuple[int, tuple[int, ...]]]] = defaultdict(list)
        """For each request number, the slot in `_requests` and the peers of each transfer not yet finished."""

    def bind(self, step: Send | Receive | Call | Finish | Poll, origin: Node | None, position: int) -> Thunk:
        if isinstance(step, Finish):
            return self._finish([entry for number in step.requests for entry in self._open.pop(number, ())], origin)
        if isinstance(step, Poll):
            return self._poll([slot for number in step.requests for slot, _ in self._open.get(number, ())])
        if isinstance(step, Call):
            return self._start(position, step.request, self._collective(step), step.group)
        comm = self._team.private
        if isinstance(step, Send) and step.varlen:
            live = partial(live_bytes, self._memory[step.source])
            return self._start(position, step.request, lambda: comm.Isend(live(), step.peer, self._tag), (step.peer,))
        post, ref = (comm.Isend, step.source) if isinstance(step, Send) else (comm.Irecv, step.target)
        return self._start(position, step.request, partial(post, self._buffer(ref), step.peer, self._tag), (step.peer,))

    def bind_exchange(self, step: Compute, origin: Node | None) -> Thunk:
        """It uses its group's communicator, where no other step has a send or a receive in flight."""
        assert isinstance(step.op, Exchange)
        ranks = step.op.group.ranks_with(step.shard.rank)
        comm, counter, rounds = self._comms[ranks], self._run_counter, bind_swaps(step, self._memory)
        requests, peers = self._swapping, list[int]()
        done = partial(mpi().Request.Testall, requests)

        def place() -> tuple[str, set[int]]:
            awaited = {ranks[peer] for request, peer in zip(requests, peers) if not request.Test()}
            return f"{name_origin(origin)}, in run {counter.count} of {counter.name}", awaited

        def exchange() -> None:
            for sends, receives in rounds():
                for post, parcels in (comm.Irecv, receives), (comm.Isend, sends):
                    for peer, data in parcels:
                        for start in range(0, len(data), MAX_SWAP_BYTES):
                            requests.append(post(data[start : start + MAX_SWAP_BYTES], peer, self._tag))
                            peers.append(peer)
                self._team.watchdog.wait(done, counter, place)
                requests.clear()
                peers.clear()

        return exchange

    def _start(self, position: int, number: int, start: Start, peers: tuple[int, ...]) -> Thunk:
        requests, slot = self._requests, self._slots.setdefault(position, len(self._requests))
        if slot == len(requests):
            requests.append(None)
            self._open[number].append((slot, peers))

        def post() -> None:
            requests[slot] = start()

        return post

    def _poll(self, slots: list[int]) -> Thunk:
        requests, test = self._requests, mpi().Request.Testall

        def poll() -> None:
            unfinished = [requests[slot] for slot in slots]
            for _ in range(min(int((perf_counter() - self._polled) / SECONDS_A_POLL), MOST_POLLS) + 1):
                if test(unfinished):
                    break
            self._polled = perf_counter()

        return poll if slots else nothing

    def _finish(self, entries: list[tuple[int, tuple[int, ...]]], origin: Node | None) -> Thunk:
        requests, run_counter, wait = self._requests, self._run_counter, self._team.watchdog.wait
        slots, spins = [slot for slot, _ in entries], range(SPINS if self._team.cores >= 1 else 1)

        def place() -> tuple[str, set[int]]:
            awaited = {peer for slot, peers in entries if not requests[slot].Test() for peer in peers}
            return f"{name_origin(origin)}, in run {run_counter.count} of {run_counter.name}", awaited

        def finish() -> None:
            for slot in slots:
                done = requests[slot].Test
                for _ in spins:
                    if done():
                        break
                else:
                    wait(done, run_counter, place)

        return finish if slots else nothing

    def _collective(self, call: Call) -> Start:
        comm, MPI, counts = self._comms[call.group], mpi(), call.receive_counts
        root = None if call.root is None else call.group.index(call.root)
        if call.kind == "broadcast":
            return partial(comm.Ibcast, self._buffer(call.target), root)
        if call.kind == "all_to_all":
            # Always the v-form: a rank can't tell from its own counts whether the others' are even.
            return partial(
                comm.Ialltoallv, self._parts(call.source, call.send_counts), self._parts(call.target, counts)
            )
        if call.kind == "all_gather":
            source = self._buffer(call.source)
            if len(set(counts)) == 1:
                return partial(comm.Iallgather, source, self._buffer(call.target))
            return partial(comm.Iallgatherv, source, self._parts(call.target, counts))
        operation = getattr(MPI, str(call.reduction).upper())
        source = MPI.IN_PLACE if call.source is None else self._buffer(call.source, typed=True)
        target = self._buffer(call.target, typed=True)
        if call.kind == "all_reduce":
            return partial(comm.Iallreduce, source, target, operation)
        if call.kind == "reduce":
            return partial(comm.Ireduce, source, target, operation, root)
        if len(set(counts)) == 1:
            return partial(comm.Ireduce_scatter_block, source, target, operation)
        return partial(comm.Ireduce_scatter, source, target, counts, operation)

    def _buffer(self, ref: Ref | None, typed: bool = False) -> list[Any] | None:
        if ref is None:
            return None
        datatype = mpi().Datatype.fromcode(ref.dtype.char) if typed else mpi().BYTE
        # mpi4py takes its own buffer type fastest.
        return [mpi().buffer(as_bytes(self._memory[ref])), datatype]

    def _parts(self, ref: Ref | None, counts: tuple[int, ...]) -> list[Any]:
        assert ref is not None
        return [mpi().buffer(self._memory[ref]), (counts, tuple(accumulate(counts[:-1], initial=0))), mpi().BYTE]
