"""Binds the steps that go through MPI. Every call is non-blocking, so that no wait is beyond our watch."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate
from typing import Any

from boxing.errors import LimitError
from boxing.ir import Array, Node
from boxing.runtime import team as teams
from boxing.runtime.binding import Thunk, name_origin, nothing
from boxing.runtime.machine import Series
from boxing.runtime.memory import Memory, as_bytes, cut
from boxing.runtime.team import FIRST_PLAN_TAG, GROUP_TAG, MpiTeam, chunks
from boxing.runtime.world import Comm, mpi
from boxing.schedule.steps import Call, Finish, Poll, RankSteps, Receive, Ref, Send

Start = Callable[[], Any]
"""Starts a transfer and gives its request."""

# About 30 us. A rank that shares its core yields at once instead.
SPINS = 200

_OPERATIONS = {"sum": "SUM", "prod": "PROD", "max": "MAX", "min": "MIN"}
_BOOL_OPERATIONS = {"sum": "BOR", "prod": "BAND", "max": "BOR", "min": "BAND"}


class MessageBinder:
    """Making one is collective. Each plan has its own tag and communicators, so two plans' data can never meet."""

    def __init__(
        self, team: MpiTeam, series: Series, memory: Memory, mine: RankSteps, groups: tuple[tuple[int, ...], ...]
    ) -> None:
        self._team, self._series, self._memory = team, series, memory
        self._tag = FIRST_PLAN_TAG + series.key % (mpi().COMM_WORLD.Get_attr(mpi().TAG_UB) - FIRST_PLAN_TAG)
        exchanged = [
            max(sum(step.send_counts), sum(step.receive_counts))
            for step in mine.steps
            if isinstance(step, Call) and step.kind == "all_to_all"
        ]
        # Only here do a group's ranks see different counts, so they must agree on which form to use. The agreement
        # also shows that all are present for the blocking calls that make communicators.
        self._long_all_to_all = (
            max(team.allgather("loading a plan", max(exchanged, default=0))) > teams.MAX_MESSAGE_BYTES
        )
        self._comms = {group: self._communicator(group) for group in groups if team.rank in group}
        self.communicators = list(self._comms.values())
        self._requests: list[Any] = []
        self._open: dict[int, list[tuple[int, tuple[int, ...]]]] = defaultdict(list)
        """For each request number, the slot in `_requests` and the peers of each transfer not yet finished."""

    def _communicator(self, ranks: tuple[int, ...]) -> Comm:
        everyone = self._team.private.Get_group()
        group = everyone.Incl(ranks)
        try:
            return self._team.private.Create_group(group, GROUP_TAG)
        except mpi().Exception as error:
            raise LimitError(
                f"MPI can't make another communicator ({str(error).splitlines()[-1]}). Close plans that are done with."
            ) from None
        finally:
            group.Free()
            everyone.Free()

    def bind(self, step: Send | Receive | Call | Finish | Poll, origin: Node | None) -> Thunk:
        if isinstance(step, Finish):
            return self._finish([entry for number in step.requests for entry in self._open.pop(number, ())], origin)
        if isinstance(step, Poll):
            return self._poll([slot for number in step.requests for slot, _ in self._open.get(number, ())])
        if isinstance(step, Call):
            return self._start(step.request, list(self._collective(step)), step.group)
        comm = self._team.private
        post, ref = (comm.Isend, step.source) if isinstance(step, Send) else (comm.Irecv, step.target)
        starts = self._direct(post, as_bytes(self._memory[ref]), step.peer)
        return self._start(step.request, list(starts), (step.peer,))

    def _start(self, number: int, starts: list[Start], peers: tuple[int, ...]) -> Thunk:
        requests = self._requests
        slots = list(enumerate(starts, len(requests)))
        requests += [None] * len(starts)
        self._open[number] += [(slot, peers) for slot, _ in slots]

        def start_all() -> None:
            for slot, start in slots:
                requests[slot] = start()

        return start_all if slots else nothing

    def _poll(self, slots: list[int]) -> Thunk:
        requests, test = self._requests, mpi().Request.Testall
        return (lambda: test([requests[slot] for slot in slots])) if slots else nothing

    def _finish(self, entries: list[tuple[int, tuple[int, ...]]], origin: Node | None) -> Thunk:
        requests, series, wait = self._requests, self._series, self._team.watch.wait
        slots, spins = [slot for slot, _ in entries], range(SPINS if self._team.cores >= 1 else 1)

        def place() -> tuple[str, set[int]]:
            awaited = {peer for slot, peers in entries if not requests[slot].Test() for peer in peers}
            return f"{name_origin(origin)}, in run {series.count} of {series.name}", awaited

        def finish() -> None:
            for slot in slots:
                done = requests[slot].Test
                for _ in spins:
                    if done():
                        break
                else:
                    wait(done, series, place)

        return finish if slots else nothing

    def _direct(self, post: Callable[..., Any], data: Array, peer: int) -> Iterator[Start]:
        return (partial(post, _message(part), peer, self._tag) for part in chunks(data))

    def _collective(self, call: Call) -> Iterator[Start]:
        comm, MPI = self._comms[call.group], mpi()
        source, target = self._flat(call.source), self._flat(call.target)
        root = None if call.root is None else call.group.index(call.root)
        counts, own = call.receive_counts, comm.rank
        if call.kind == "broadcast":
            yield from (partial(comm.Ibcast, _message(part), root) for part in chunks(target))
        elif call.kind == "all_to_all":
            if not self._long_all_to_all:
                yield partial(comm.Ialltoallv, _parts(source, call.send_counts), _parts(target, counts))
                return
            for peer, (sent, received) in enumerate(zip(cut(source, call.send_counts), cut(target, counts))):
                yield from self._direct(comm.Irecv, received, peer)
                yield from self._direct(comm.Isend, sent, peer)
        elif call.kind == "all_gather":
            in_place = source is None or _address(source) == _address(cut(target, counts)[own])
            sent = MPI.IN_PLACE if in_place else _message(source)
            if target.nbytes > teams.MAX_MESSAGE_BYTES:
                for peer, received in enumerate(cut(target, counts)):
                    if peer != own or not in_place:
                        yield from self._direct(comm.Irecv, received, peer)
                        yield from self._direct(comm.Isend, cut(target, counts)[own] if in_place else source, peer)
            elif len(set(counts)) == 1:
                yield partial(comm.Iallgather, sent, [target, counts[0], MPI.BYTE])
            else:
                yield partial(comm.Iallgatherv, sent, _parts(target, counts))
        else:
            yield from _reduction(call, comm, source, target, root)

    def _flat(self, ref: Ref | None) -> Any:
        return None if ref is None else self._memory[ref].reshape(-1)


def _reduction(call: Call, comm: Comm, source: Any, target: Any, root: int | None) -> Iterator[Start]:
    MPI, counts = mpi(), call.receive_counts
    is_bool = (target if source is None else source).dtype == bool
    operation = getattr(MPI, (_BOOL_OPERATIONS if is_bool else _OPERATIONS)[str(call.reduction)])

    def in_parts(start: Callable[..., Any], source: Any, target: Any, *root: int | None) -> Iterator[Start]:
        if target is None:
            return (partial(start, _typed(part), None, operation, *root) for part in chunks(source))
        if source is None or _address(source) == _address(target):
            return (partial(start, MPI.IN_PLACE, _typed(part), operation, *root) for part in chunks(target))
        pairs = zip(chunks(source), chunks(target))
        return (partial(start, _typed(sent), _typed(received), operation, *root) for sent, received in pairs)

    if call.kind == "all_reduce":
        yield from in_parts(comm.Iallreduce, source, target)
    elif call.kind == "reduce":
        yield from in_parts(comm.Ireduce, source, target if root == comm.rank else None, root)
    elif source.nbytes > teams.MAX_MESSAGE_BYTES:
        for owner, part in enumerate(cut(source, counts)):
            yield from in_parts(comm.Ireduce, part, target if owner == comm.rank else None, owner)
    elif len(set(counts)) == 1:
        yield partial(comm.Ireduce_scatter_block, _typed(source), _typed(target), operation)
    else:
        yield partial(comm.Ireduce_scatter, _typed(source), _typed(target), counts, operation)


def _address(array: Array) -> int:
    return array.ctypes.data


def _message(data: Array) -> list[Any]:
    # mpi4py takes its own buffer type fastest.
    return [mpi().buffer(data), mpi().BYTE]


def _typed(array: Array) -> list[Any]:
    return [mpi().buffer(as_bytes(array)), mpi().Datatype.fromcode("B" if array.dtype == bool else array.dtype.char)]


def _parts(data: Array, counts: tuple[int, ...]) -> list[Any]:
    return [mpi().buffer(data), (counts, tuple(accumulate(counts[:-1], initial=0))), mpi().BYTE]
