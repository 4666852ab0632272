"""A loaded plan that owns no tensors: it reads its inputs where they lie, and its results own their memory."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from boxing.backends.stretches import failing_step
from boxing.errors import ArgumentError, RunError
from boxing.ir import Array, DType, Shape
from boxing.layouts import box_shape, part_of
from boxing.runtime.arrays.pool import Block, block_of
from boxing.runtime.arrays.shards import ArrayType, Shards
from boxing.runtime.execution.binding import Thunk, name_origin, nothing
from boxing.runtime.execution.bound_plan import Steps
from boxing.runtime.execution.memory import as_bytes, zeros
from boxing.runtime.execution.rebinding import Blocks
from boxing.runtime.execution.workspace import NESTED, Workspace
from boxing.runtime.tiling.tiler import Due, Tiler
from boxing.schedule.steps import VARIABLE, Space

SMALL_BYTES = 4096
"""Up to here a shard is copied through a fixed buffer, which takes less time than borrowing it."""
Places = Mapping[str, tuple[Array, Block]]
_NOWHERE: Places = {}


class Parameter(NamedTuple):
    """An input or an output. An output that takes over a donated input's buffer has that input's key."""

    key: str
    type: ArrayType
    verdict: Callable[[Array], None] | None = None
    """For a hidden output, which is checked and not returned."""


Bind = Callable[[dict[Space, Array], list[Space]], Steps]
"""Given the spaces that are fixed and those that are borrowed."""


class Function:
    """Every rank of the team makes the same calls in one order. Nothing here checks that they do."""

    def __init__(
        self,
        workspace: Workspace,
        bind: Bind,
        inputs: Sequence[Parameter],
        outputs: Sequence[Parameter],
        ranks: Sequence[int],
        *,
        transport: str,
        name: str,
        timeout: float,
        communicates: bool,
        arena_bytes: tuple[int, int],
        release: Thunk = nothing,
    ) -> None:
        self.transport, self.inputs, self.outputs = transport, inputs, outputs
        self.private_bytes, self.shared_bytes = arena_bytes
        self._workspace, self._name, self._timeout, self._communicates = workspace, name, timeout, communicates
        self._bind: Bind | None = bind
        self._steps: Steps | None = None
        self._token, self._runs = object(), 0
        self._expected = [parameter.type[:4] for parameter in inputs]
        self._fixed: dict[Space, Array] = {}
        self._borrowed: list[Space] = []
        self._copied: list[tuple[int, int, Array]] = []
        self._lent: list[tuple[str, int, int, bool]] = []
        self._made: list[tuple[str, Shape, DType, int]] = []
        self._results: list[tuple[Parameter, list[tuple[int, Array | int]]]] = []
        """For each rank, the fixed buffer to copy, or the number of the borrowed one."""
        self._place_parameters(ranks)
        self._release = weakref.finalize(self, release)
        self._release.atexit = False
        workspace.tenants.add(self)

    def _place_parameters(self, ranks: Sequence[int]) -> None:
        places: dict[Space, Array | int] = {}
        written = {parameter.key for parameter in self.outputs}
        for index, parameter in enumerate([*self.inputs, *self.outputs]):
            is_input, dtype, layout = index < len(self.inputs), parameter.type.dtype, parameter.type.fitted
            boxes = {rank: box for rank in ranks if (box := layout.box(parameter.type.shape, rank)) is not None}
            spaces = {rank: Space(VARIABLE, rank, parameter.key) for rank in boxes}
            for rank, space in spaces.items():
                if space in places:
                    continue
                shape = box_shape(boxes[rank])
                if (size := math.prod(shape) * dtype.itemsize) <= SMALL_BYTES:
                    places[space] = buffer = zeros(shape, dtype)
                    self._fixed[space] = as_bytes(buffer)
                    if is_input:
                        self._copied.append((index, rank, buffer))
                    continue
                places[space] = len(self._borrowed)
                self._borrowed.append(space)
                if is_input:
                    self._lent.append((parameter.key, index, rank, parameter.key in written))
                else:
                    self._made.append((parameter.key, shape, dtype, size))
            if not is_input:
                self._results.append((parameter, [(rank, places[space]) for rank, space in spaces.items()]))

    def call(
        self, inputs: Sequence[Shards | Any], due: Sequence[int] | None = None, places: Places = _NOWHERE
    ) -> list[Shards]:
        """Collective. An input that is not `Shards` is the whole value, as a NumPy array or a scalar.

        A donated input may be overwritten and its buffer given to a result, so the caller must not use it again.
        `places` says where to make this rank's shards of some outputs, by key, unless they are small. Where such an
        output has a donor, the place must hold the donor's value.
        With `due`, only those outputs are sure to be complete. Until the pool's `catch_up` has been called, the
        others may only be given to functions, and nothing else may change an input.
        """
        workspace = self._workspace
        # Ranks that let threads wait might each let in a different one first.
        if not workspace.lock.acquire(workspace.team.size == 1):
            raise RunError("another thread is running a plan on this communicator. Use one thread at a time.")
        try:
            if workspace.running:
                raise RunError(NESTED)
            workspace.running = True
            try:
                return self._call(inputs, due, places)
            finally:
                workspace.running = False
        finally:
            workspace.lock.release()

    def _call(self, inputs: Sequence[Any], due: Sequence[int] | None, places: Places) -> list[Shards]:
        steps = self._steps or self._bound()
        if (catch_up := self._workspace.pool.catch_up) and not (steps.tiler and steps.tiler.is_behind):
            catch_up()
        if len(inputs) != len(self._expected):
            raise ArgumentError(f"{self._name} takes {len(self._expected)} inputs, not {len(inputs)}.")
        for value, expected in zip(inputs, self._expected):
            if type(value) is Shards and value.type[:4] != expected:
                _check_type(value.type, expected)
        for index, rank, target in self._copied:
            value = inputs[index]
            if type(value) is Shards:
                target[...] = value.buffer(rank)
            else:
                target[...] = self._part(index, value, rank) if target.ndim else value
        if self._borrowed:
            buffers = self._call_borrowing(steps, inputs, due, places)
        else:
            self._run(steps, steps.calls_on(()))
        self._runs = runs = self._runs + 1
        results = []
        for (_, array_type, verdict), sources in self._results:
            held = {}
            for rank, place in sources:
                held[rank] = buffers[place] if isinstance(place, int) else place.copy()
            if verdict is None:
                results.append(Shards(array_type, held, runs))
            else:
                for buffer in held.values():
                    verdict(buffer)
        return results

    def _call_borrowing(
        self, steps: Steps, inputs: Sequence[Any], due: Sequence[int] | None, places: Places
    ) -> list[Array]:
        pool, buffers, blocks = self._workspace.pool, [], list[Block | None]()
        for key, index, rank, donated in self._lent:
            if key in places:
                buffers.append(places[key][0])
                blocks.append(places[key][1])
                continue
            value = inputs[index]
            if type(value) is Shards:
                buffer = value.buffer(rank)
                if donated:
                    value.recall()
                    if not buffer.flags.writeable or sum(other is value for other in inputs) > 1:
                        buffer = pool.copy_of(buffer)
            else:
                buffer = self._part(index, value, rank)
                if donated:
                    buffer = pool.copy_of(buffer)
            block = block_of(buffer)
            if block is None and buffer.flags.c_contiguous and buffer.flags.aligned:
                block = pool.block_at(buffer)
            elif block is None:
                block = block_of(buffer := pool.copy_of(buffer))
            buffers.append(buffer)
            blocks.append(block)
        for key, shape, dtype, size in self._made:
            buffers.append(buffer := places[key][0] if key in places else pool.take(shape, dtype, size, for_run=True))
            blocks.append(places[key][1] if key in places else block_of(buffer))
        if steps.tiler is None:
            self._run(steps, steps.calls_on(tuple(blocks)))  # type: ignore[arg-type]
        else:
            self._run_tiled(steps, steps.tiler, tuple(blocks), self._due_spaces(due, buffers))  # type: ignore[arg-type]
        return buffers

    def _due_spaces(self, due: Sequence[int] | None, buffers: Sequence[Array]) -> Due:
        """Memory that is not the pool's may be freed or changed as soon as the call returns."""
        if due is None:
            return None
        places = [place for index in due for _, place in self._results[index][1] if isinstance(place, int)]
        return (*places, *[place for place, buffer in enumerate(buffers) if block_of(buffer) is None])

    def _run_tiled(self, steps: Steps, tiler: Tiler, blocks: Blocks, due: Due) -> None:
        pool = self._workspace.pool
        try:
            if pool.catch_up is None:
                # An interrupt may have come before the last loop's work could be forgotten.
                tiler.forget()
            calls = tiler.calls_on(blocks, due)
            if calls is None and pool.catch_up:
                pool.catch_up()
            self._run(steps, steps.calls_on(blocks) if calls is None else calls, ends=not tiler.is_behind)
            pool.catch_up = partial(self._catch_up, steps, tiler) if tiler.is_behind else None
        except BaseException:
            pool.catch_up = None
            raise
        finally:
            if pool.catch_up is None:
                tiler.forget()

    def _catch_up(self, steps: Steps, tiler: Tiler) -> None:
        with self._workspace.lock:
            if tiler.is_behind:
                try:
                    self._run(steps, tiler.rest(), begins=False)
                finally:
                    self._workspace.pool.catch_up = None
                    tiler.forget()

    def _part(self, index: int, value: Any, rank: int) -> Array:
        expected = self.inputs[index].type
        whole, layout = np.asarray(value, expected.dtype), expected.fitted
        if whole.shape != expected.shape or layout.partial:
            raise ArgumentError(f"input {index} of {self._name} is {expected}, but was given a whole {whole.shape}.")
        return part_of(whole, layout.box(whole.shape, rank) or ()) if layout.splits else whole

    def _run(self, steps: Steps, calls: list[Thunk], begins: bool = True, ends: bool = True) -> None:
        call = None
        if self._communicates and begins:
            self._begin()
        try:
            if self._communicates and self._workspace.last is not self._token:
                self._workspace.await_last_run()
                self._workspace.last = self._token
            for call in calls:
                call()
        except BaseException as error:
            team, counter = self._workspace.team, self._workspace.counter
            if self._communicates:
                counter.in_flight = steps, calls
                team.abandon(counter, error)
            if (origin := steps.origin_of(failing_step(error, call))) and not isinstance(error, RunError):
                error.add_note(f"Raised on rank {team.rank}, in {name_origin(origin)}.")
            raise
        if self._communicates and ends:
            self._workspace.signal_end()

    def _begin(self) -> None:
        counter = self._workspace.counter
        with self._workspace.team.exclusive():
            if counter.broken:
                raise RunError(f"{self._name} can't run, as {counter.name} failed part-way. End the job.")
            counter.count += 1
            counter.name, counter.timeout = self._name, self._timeout

    def _bound(self) -> Steps:
        if self._bind is None:
            raise RunError(f"{self._name} is closed. Load the plan again.")
        self._steps = self._bind(self._fixed, self._borrowed)
        return self._steps

    def unbind(self) -> None:
        self._steps = None

    def close(self) -> None:
        """It needs no other rank, and dropping a function does as well."""
        self._bind = self._steps = None
        self._release()
        workspace = self._workspace
        if workspace.lock.acquire(False):
            try:
                workspace.tenants.discard(self)
                workspace.fit_private()
            finally:
                workspace.lock.release()


def _check_type(given: ArrayType, expected: Any) -> None:
    shape, dtype, layout, comm = expected[:4]
    wanted = ArrayType(shape, dtype, layout, comm, rank=0)
    if given[:2] != wanted[:2] or given.fitted != wanted.fitted:
        raise ArgumentError(f"the plan takes {wanted}, but was given {given}.")
    if given.comm is not None and given.comm != wanted.comm:
        raise ArgumentError("this array lies on another communicator than the plan. Make it with the plan's comm=.")
