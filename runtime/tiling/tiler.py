"""Orders the tasks of consecutive runs of one plan, and remembers each order for when the same case comes again."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np

from boxing.backends import NUMPY, Backend
from boxing.backends.errstate import is_passive
from boxing.backends.llvm.strips import bind_strips
from boxing.ir import Array
from boxing.runtime.arrays.pool import Block, Pool
from boxing.runtime.execution.binding import Thunk
from boxing.runtime.execution.rebinding import Blocks
from boxing.runtime.tiling import limits
from boxing.runtime.tiling.backlog import Access, Backlog, Sweep
from boxing.runtime.tiling.tasks import Task, Tasks
from boxing.schedule.fused import BYTE, Fused, FusedUpdate
from boxing.schedule.steps import Compute, Ref, Space, Step, refs_of

MOST_STRIPS = 1024
"""In one native call. Python handles Ctrl-C only between calls."""
_ALL = 2**62

Due = tuple[int, ...] | None
"""The borrowed spaces, by number, that nothing may be left to read or write after a run. None stands for everything."""


class Work(NamedTuple):
    """One rank's steps, and the memory that they use."""

    steps: Sequence[Step]
    watched: Callable[[], Iterable[Ref]]
    """Gives what other ranks or MPI may touch at any time."""
    fixed: Mapping[Space, Array]
    ports: Sequence[Space]
    """Among those, the small inputs and outputs, which are copied before and after each run."""
    borrowed: Sequence[Space]
    pool: Pool
    bind: Callable[[Blocks], list[Thunk]]
    """Gives each step's own call."""


class _State:
    """What waits after some runs, and the calls that led there from the state before."""

    def __init__(self, runs: int = 0, waiting: Sequence[Sweep] = (), calls: Sequence[int | Thunk] = ()) -> None:
        self.runs, self.waiting, self.calls = runs, waiting, calls
        self.following: dict[tuple[tuple[int, ...], Due], _State | None] = {}
        """By where the next run's blocks came first in these runs. None where tiling would gain nothing."""
        self.rest: list[Thunk] | None = None


def tiler_for(work: Work, backend: Backend) -> Tiler | None:
    """None unless the plan has a fair share of sweeps, over more memory than the cache is likely to keep."""
    if backend.kernels is NUMPY or len(work.steps) > limits.MOST_STEPS:
        return None
    places, swept, other = dict[tuple[Space, int], int](), 0, 0
    for step in work.steps:
        sizes = {ref[:2]: ref.view.size * ref.dtype.itemsize for ref in refs_of(step) if ref.view.size}
        places |= sizes
        if isinstance(step, Compute) and (step.op.elementwise or isinstance(step.op, Fused | FusedUpdate)):
            swept += sum(sizes.values())
        elif isinstance(step, Compute) and not step.op.indexes_first:
            other += sum(sizes.values())
    return Tiler(work, swept) if sum(places.values()) >= limits.LEAST_BYTES and 2 * swept > other else None


class Tiler:
    """A run may leave rows of its sweeps undone, for the following runs to do together with their own."""

    def __init__(self, work: Work, swept: int) -> None:
        """The sweeps of one run touch `swept` bytes."""
        self._work, self._least_saved = work, swept // 8
        self._runs, self._plain_runs = 0, len(work.steps) * limits.STEP_BYTES // swept
        """The plan may not run often enough to repay tiling. So its first runs are plain, and the next go in pairs."""
        self._state = self._start = _State()
        # A user's kernel may ask the pool for memory, in the middle of a run.
        is_foreign = any(isinstance(step, Compute) and step.op.runs_user_code for step in work.steps)
        self._most_runs, self._orders = 1 if is_foreign else limits.MOST_RUNS, 0
        self._blocks: dict[Block, int] = {}
        """Those of the runs that wait."""
        self._extra: Array | None = None
        self._strips: list[Array] = []

    @property
    def is_behind(self) -> bool:
        return bool(self._state.waiting)

    def calls_on(self, blocks: Blocks, due: Due) -> list[Thunk] | None:
        """The calls of the next run, or None if it is to run as written, after `rest()`."""
        self._runs += 1
        if self._runs <= self._plain_runs or self._orders > limits.MOST_ORDERS or not is_passive():
            return None
        most_runs = self._most_runs if self._runs > 4 * self._plain_runs else min(self._most_runs, 2)
        state, known = self._state, self._blocks
        numbers = tuple([known.setdefault(block, len(known)) for block in blocks])
        key = numbers, due if state.runs + 1 < most_runs else None
        if key not in state.following:
            state.following[key] = self._after(state, *key)
        if (following := state.following[key]) is None:
            return None
        self._write_records(blocks, state.runs)
        steps = self._work.bind(blocks)
        self._state = following
        return [steps[call] if isinstance(call, int) else call for call in following.calls]

    def rest(self) -> list[Thunk]:
        """The calls that do all that waits. Call `forget` after them."""
        state = self._state
        if state.rest is None:
            backlog = Backlog(state.waiting)
            backlog.finish()
            state.rest = [call for call in self._bound(backlog.order) if not isinstance(call, int)]
        return state.rest

    def forget(self) -> None:
        """Start afresh, and let go of the memory of the runs so far."""
        self._state, self._blocks, self._extra = self._start, {}, None

    @cached_property
    def _tasks(self) -> Tasks:
        return Tasks(self._work.steps, [*self._work.borrowed, *self._work.fixed])

    @cached_property
    def _records(self) -> Array:
        """For each run that waits."""
        return np.zeros((limits.MOST_RUNS, len(self._tasks.slots)), np.int64)

    @cached_property
    def _table(self) -> Array:
        return np.zeros(max([len(call.table) for call in self._tasks.calls], default=0) + 1, np.int64)

    @cached_property
    def _fixed_addresses(self) -> list[int]:
        return [each.ctypes.data for each in self._work.fixed.values()]

    def _write_records(self, blocks: Blocks, run: int) -> None:
        tasks = self._tasks
        scratch, bands, own = tasks.sizes.values()
        if self._extra is None:
            size = scratch + bands + own * limits.MOST_RUNS + 1
            self._extra = self._work.pool.take((size,), BYTE, size)
        start = self._extra.ctypes.data
        extra = start, start + scratch, start + scratch + bands + own * run
        addresses = np.array([*[block.address for block in blocks], *self._fixed_addresses, *extra, 0])
        np.add(addresses[tasks.slots], tasks.offsets, self._records[run])

    def _after(self, state: _State, blocks: tuple[int, ...], due: Due) -> _State | None:
        """Work out one more run. Memory has the same number in all the runs that wait.

        Rows that touch watched memory never wait past a step, which may be a signal or a wait.
        """
        self._orders += 1
        work, tasks, backlog = self._work, self._tasks, Backlog(state.waiting)
        count, first = len(tasks.numbers), state.runs * len(tasks.slots)
        numbers = [*[count + block for block in blocks], *range(len(blocks), count - 1), -1 - state.runs]
        watched = [each._replace(space=numbers[each.space]) for each in tasks.accesses_of(work.watched())]
        sweeps: list[Sweep] = []
        for may_wait, group in groupby(tasks.tasks, lambda task: task.may_wait):
            some = [(task, [each._replace(space=numbers[each.space]) for each in task.accesses]) for task in group]
            if may_wait:
                for task, accesses in some:
                    sweeps.append(Sweep(first + task.record, task.rows, accesses, [(0, task.rows)]))
                    backlog.put_off(sweeps[-1])
                continue
            needs = [Access(each.space, *each.span(0, task.rows), 0, each.writes) for task, own in some for each in own]
            backlog.make_way([*needs, *watched])
            backlog.order += [_whole(task, first) for task, _ in some]
        if state.runs and all(sweep.record >= first for sweep in backlog.waiting):
            # Each run needs all of the one before.
            self._most_runs, due = 1, None
        if due is not None and backlog.has_room(sweeps):
            spaces = *due, *[tasks.numbers[space] for space in work.ports]
            backlog.make_way([*watched, *[Access(numbers[space], 0, _ALL, 0, True) for space in spaces]])
        else:
            backlog.finish()
        if not state.runs and not backlog.waiting and backlog.saved <= self._least_saved:
            return None
        return _State(state.runs + 1, backlog.waiting, self._bound(backlog.order))

    def _bound(self, order: Sequence[int | Array]) -> list[int | Thunk]:
        calls: list[int | Thunk] = []
        records, table = self._records, self._table
        for is_step, group in groupby(order, lambda each: isinstance(each, int)):
            if is_step:
                calls += [each for each in group if isinstance(each, int)]
                continue
            self._strips.append(strips := np.concatenate(list(group)))
            batches = range(0, len(strips), MOST_STRIPS)
            calls += [bind_strips(strips[start : start + MOST_STRIPS], records, table) for start in batches]
        return calls


def _whole(task: Task, first: int) -> int | Array:
    return np.array([(first + task.record, 0, task.rows)], np.int64) if task.position is None else task.position
