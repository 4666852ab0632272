"""Memory that the ranks of a host share, and the counters by which they order their use of it."""

from __future__ import annotations

import errno
import mmap
import os
import platform
import tempfile
import weakref
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from boxing.backends.llvm.counters import signal_call, wait_call
from boxing.backends.stretches import with_native_form
from boxing.ir import Array, Node
from boxing.runtime.execution.binding import Thunk, in_turn, name_origin
from boxing.runtime.execution.bound_plan import RunCounter
from boxing.runtime.execution.memory import show_bytes
from boxing.runtime.job import forks, process
from boxing.runtime.job.team import MpiTeam, Team
from boxing.runtime.job.world import mpi, name_ranks
from boxing.schedule.steps import Await, Signal

FOLDER = "/dev/shm"
MAX_BYTES: int | None = None
"""Lets tests stand in for a small FOLDER."""

# Two cache lines, as processors fetch them in pairs.
COUNTER_BYTES = 128
# Huge pages make reading a peer's large buffers about 15% faster. Linux 6.1 gives them to a file on request.
HUGE_PAGE = 2 * 1024 * 1024
MADV_COLLAPSE = 25
LAST_MARK = 2**20 - 1
# Small plans take their segments from one mapping, as making one takes longer than loading them.
SLAB_BYTES, MAX_PART_OF_SLAB = 2**21, 2**18
# About 30 us. A rank that shares its core yields at once instead.
SPINS = 1000
# Machine code reads a counter this many times while Python reads it once.
NATIVE_READS = 64
# x86 never reorders loads, stores, or a load and a later store, which is all that the counters rely on.
NEEDS_FENCES = platform.machine() not in ("x86_64", "AMD64")


class NoSharedMemory(Exception):
    """Raised on every rank or on none."""

    remedy = "Give the container more, as with docker run --shm-size"


class NoFence(NoSharedMemory):
    remedy = "Turn on MPI's shared windows, as with Open MPI's --mca osc sm"


class Segment(NamedTuple):
    arena: Array
    counters: dict[int, memoryview]


_slabs: dict[object, tuple[weakref.ref[Array], int]] = {}
"""The latest mapping for each set of ranks, while a segment uses it, and where its unused part starts."""


def open_segment(team: Team, host: tuple[int, ...], size: int) -> Segment | None:
    """Collective: zeroed counters and `size` bytes. A rank that is alone on its host gets None."""
    if NEEDS_FENCES and not all(team.allgather("loading a plan", len(host) < 2 or _has_fence())):
        raise NoFence("on this processor the plan needs MPI's shared windows to share memory, and MPI has none")
    header, pages = (-(-count // mmap.PAGESIZE) * mmap.PAGESIZE for count in (len(host) * COUNTER_BYTES, size))
    total, key = header + pages, (team, host, FOLDER, MAX_BYTES)
    slab, start = _slabs.get(key, (lambda: None, 0))
    mapped = slab()
    has_room = len(host) < 2 or (mapped is not None and start + total <= len(mapped))
    room, small = map(all, zip(*team.allgather("loading a plan", (has_room, total <= MAX_PART_OF_SLAB))))
    if not (room and small):
        mapped, start = None, 0
        try:
            mapped = open_mapping(team, host, SLAB_BYTES if small else total)
        except NoSharedMemory:
            if not small:
                raise
            mapped = open_mapping(team, host, total)
    if mapped is None:
        return None
    if small:
        _slabs[key] = weakref.ref(mapped), start + total
    slots = {rank: start + index * COUNTER_BYTES for index, rank in enumerate(host)}
    counters = {rank: mapped[at : at + 8].data.cast("q") for rank, at in slots.items()}
    return Segment(mapped[start + header : start + total], counters)


def open_mapping(team: Team, host: tuple[int, ...], total: int, who: str = "the plan", spare: int = 0) -> Array | None:
    """Collective: `total` bytes, if that leaves `spare` free.

    The file loses its name before it takes any room, so nothing is left however the job ends. Its room is
    reserved before it is used, as touching a page that a full file system can't give is a bus error.
    """
    takes_part = len(host) > 1
    leads = takes_part and team.rank == host[0]
    problem = path = ""
    descriptor, mapped = -1, None

    def explain(error: OSError) -> str:
        return (
            f"{who} needs {show_bytes(total)} of shared memory in {FOLDER} for {name_ranks(host)}, "
            f"and can't have it ({error.strerror})"
        )

    with ExitStack() as files:
        with ExitStack() as names:
            try:
                if leads:
                    descriptor, path = tempfile.mkstemp(prefix=f"boxing-{os.getpid()}-", dir=FOLDER)
                    files.callback(os.close, descriptor)
                    names.callback(os.unlink, path)
            except OSError as error:
                problem = explain(error)
            created = team.allgather("loading a plan", (problem, path))
            _raise_any(problem for problem, _ in created)
            try:
                if takes_part and not leads:
                    descriptor = os.open(created[host[0]][1], os.O_RDWR)
                    files.callback(os.close, descriptor)
            except OSError as error:
                problem = explain(error)
            _raise_any(team.allgather("loading a plan", problem))
        try:
            if leads:
                _reserve(descriptor, total, spare)
                mapped = _map(descriptor, total)
        except OSError as error:
            problem = explain(error)
        _raise_any(team.allgather("loading a plan", problem))
        try:
            if takes_part and not leads:
                mapped = _map(descriptor, total)
        except OSError as error:
            problem = explain(error)
        _raise_any(team.allgather("loading a plan", problem))
    return mapped


def _raise_any(problems: Iterable[str]) -> None:
    for problem in filter(None, problems):
        raise NoSharedMemory(problem)


def _reserve(descriptor: int, size: int, spare: int) -> None:
    stats = os.fstatvfs(descriptor)
    free = stats.f_bavail * stats.f_frsize if MAX_BYTES is None else MAX_BYTES
    # Asking first spares MPI's own segments a moment with the file system full. 0 blocks means no limit.
    if size + spare > free and stats.f_blocks:
        kept = f", and {show_bytes(spare)} must stay so" if size <= free else ""
        raise OSError(errno.ENOSPC, f"{show_bytes(free)} is free{kept}")
    # The holes before and after take no room, and let `_map` choose its offset.
    os.ftruncate(descriptor, size + 2 * HUGE_PAGE)
    os.posix_fallocate(descriptor, HUGE_PAGE, size)


def _map(descriptor: int, size: int) -> Array:
    """The reserved bytes, which keep the mapping alive.

    Huge pages need address and offset aligned alike, and Python can't choose an address. But the address that was
    just unmapped nearly always comes back, so we choose the offset to suit it.
    """
    with mmap.mmap(descriptor, size + HUGE_PAGE) as probe:
        offset = np.frombuffer(probe, np.uint8).ctypes.data % HUGE_PAGE
    mapping, start = mmap.mmap(descriptor, size + HUGE_PAGE, offset=offset), HUGE_PAGE - offset
    forks.copy_on_write_in_children(mapping, descriptor, offset)
    with suppress(OSError):
        mapping.madvise(MADV_COLLAPSE, start, size - size % HUGE_PAGE)
    return np.frombuffer(mapping, np.uint8, size, start)


def _has_fence() -> bool:
    try:
        _fence()
    except (mpi().Exception, NotImplementedError):
        return False
    return True


@cache
def _fence() -> Thunk:
    """Python has no memory barrier, but MPI's shared windows do."""
    window = mpi().Win.Allocate_shared(8, comm=mpi().COMM_SELF)
    window.Lock_all()

    def free() -> None:
        window.Unlock_all()
        window.Free()

    process.before_finalize.append(free)
    return window.Sync  # type: ignore[no-any-return]


class SignalBinder:
    """A rank's counter only rises: it is `stride` for each run that it has ended, plus its last mark."""

    def __init__(self, team: MpiTeam, run_counter: RunCounter, segment: Segment, has_messages: bool) -> None:
        self._team, self._run_counter, self._counters = team, run_counter, segment.counters
        self._stride, self._has_messages = LAST_MARK + 1, has_messages

    def bind(self, step: Signal | Await, origin: Node | None) -> Thunk:
        if isinstance(step, Signal):
            return in_turn([_fence(), self._signal(step)]) if NEEDS_FENCES else self._signal(step)
        return in_turn([self._await(step, origin), _fence()]) if NEEDS_FENCES else self._await(step, origin)

    def _signal(self, step: Signal) -> Thunk:
        run_counter, stride, counter = self._run_counter, self._stride, self._counters[self._team.rank]
        offset = step.mark - stride

        def signal() -> None:
            counter[0] = run_counter.count * stride + offset

        return with_native_form(signal, partial(signal_call, counter, stride, offset))

    def _await(self, step: Await, origin: Node | None) -> Thunk:
        run_counter, stride, counter = self._run_counter, self._stride, self._counters[step.peer]
        offset = step.mark - stride * (1 + step.previous_run)
        spins, wait, has_messages = (
            range(SPINS if self._team.cores >= 1 else 0),
            self._team.watchdog.wait,
            self._has_messages,
        )

        def place() -> tuple[str, list[int]]:
            return f"{name_origin(origin)}, in run {run_counter.count} of {run_counter.name}", [step.peer]

        def wait_long() -> None:
            goal = run_counter.count * stride + offset
            wait(lambda: counter[0] >= goal, run_counter, place, has_messages)

        def await_peer() -> None:
            goal = run_counter.count * stride + offset
            if counter[0] < goal:
                for _ in spins:
                    if counter[0] >= goal:
                        return
                wait_long()

        native_spins = len(spins) * NATIVE_READS
        return with_native_form(await_peer, partial(wait_call, counter, stride, offset, native_spins, wait_long))
