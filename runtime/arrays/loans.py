"""Lets an executable read and write arrays' own buffers, and fill its views only when they are asked for."""

from __future__ import annotations

import weakref

from boxing.ir import Array
from boxing.runtime.arrays.pool import Block, Pool, block_of
from boxing.runtime.arrays.shards import Shards
from boxing.runtime.execution.binding import Thunk
from boxing.runtime.execution.bound_plan import BoundPlan
from boxing.runtime.execution.memory import as_bytes
from boxing.schedule.steps import INPUT, OUTPUT, Space


class Loans:
    def __init__(self, plan: BoundPlan, pool: Pool) -> None:
        assert plan.borrowing is not None
        self._calls_on, self._pool = plan.borrowing.calls_on, pool
        self._views = {
            space: (plan.inputs if space.kind == INPUT else plan.outputs)[space.name][space.owner]
            for space in plan.borrowable
        }
        self._own = {space: Block(as_bytes(view)) for space, view in self._views.items()}
        self._settle = weakref.WeakMethod(self.settle)
        self.held: dict[Space, Array] = {}
        """The buffers that have the latest call's values, in place of the views."""

    def borrow(self, name: str, rank: int, shards: Shards) -> bool:
        """Take an input where it lies, if nothing can change it unnoticed."""
        space, buffer = Space(INPUT, rank, name), shards.buffers.get(rank)
        if space not in self._views or shards.exposed or buffer is None or block_of(buffer) is None:
            return False
        self.held[space] = buffer
        self.watch(shards)
        return True

    def watch(self, shards: Shards) -> None:
        if self._settle not in shards.borrowers:
            shards.borrowers = (*(other for other in shards.borrowers if other()), self._settle)

    def calls(self) -> tuple[list[Thunk], dict[Space, Array]]:
        """One run on the borrowed inputs and on new buffers for the outputs, and those buffers."""
        buffers = self.held
        # Until the run is over there is nothing to settle, not even for another thread.
        self.held = {}
        for space, view in self._views.items():
            if space.kind == OUTPUT:
                buffers[space] = self._pool.take(view.shape, view.dtype, view.nbytes)
        blocks = [block_of(buffers[space]) if space in buffers else own for space, own in self._own.items()]
        return self._calls_on(tuple(filter(None, blocks))), buffers

    def settle(self) -> None:
        """Copy the latest call's values into the views."""
        held, self.held = self.held, {}
        for space, buffer in held.items():
            self._views[space][...] = buffer
