"""Binds steps to the buffers that a plan borrows, and remembers the calls for when those buffers come round again."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from boxing.runtime.arrays.pool import Block
from boxing.runtime.execution.binding import Thunk
from boxing.runtime.execution.memory import Memory
from boxing.schedule.steps import Space, Step, refs_of

Blocks = tuple[Block, ...]
"""One for each borrowed space."""

MAX_STEP_BINDINGS, MAX_PLAN_BINDINGS = 16, 64


class Rebinder:
    """`bind(position)` gives a step's call, on what `memory` then points to. Its first calls come in order."""

    def __init__(
        self,
        memory: Memory,
        spaces: Sequence[Space],
        steps: Sequence[Step],
        bind: Callable[[int], Thunk],
        finish: Callable[[list[Thunk]], list[Thunk]] = list,
    ) -> None:
        self._memory, self._spaces, self._bind, self._finish = memory, spaces, bind, finish
        number = {space: at for at, space in enumerate(spaces)}
        self._uses = [sorted({number[ref.space] for ref in refs_of(step) if ref.space in number}) for step in steps]
        self._by_step: list[dict[Blocks, Thunk]] = [{} for _ in steps]
        self._by_plan: dict[Blocks, list[Thunk]] = {}
        self._each_by_plan: dict[Blocks, list[Thunk]] = {}

    def calls_on(self, blocks: Blocks) -> list[Thunk]:
        """What `finish` makes of the list with a call for each step."""
        if not (calls := self._by_plan.get(blocks)):
            calls = self._by_plan[blocks] = self._finish(self.each_on(blocks))
        return calls

    def position_of(self, call: object) -> int | None:
        return next((at for at, known in enumerate(self._by_step) if call in known.values()), None)

    def forget(self, block: Block) -> None:
        # The garbage collector may call this in the middle of `each_on`, so it changes nothing in place.
        self._by_plan, self._each_by_plan = {}, {}
        self._by_step = [{key: call for key, call in list(each.items()) if block not in key} for each in self._by_step]

    def each_on(self, blocks: Blocks) -> list[Thunk]:
        """A call for each step."""
        if calls := self._each_by_plan.get(blocks, []):
            return calls
        with self._memory.pointed_at({space: block.memory for space, block in zip(self._spaces, blocks)}):
            for position, uses in enumerate(self._uses):
                key, known = tuple([blocks[at] for at in uses]), self._by_step[position]
                if (call := known.get(key)) is None:
                    if len(known) >= MAX_STEP_BINDINGS:
                        known.clear()
                    call = known[key] = self._bind(position)
                calls.append(call)
        for block in blocks:
            block.users.add(self)
        if len(self._each_by_plan) >= MAX_PLAN_BINDINGS:
            self._by_plan, self._each_by_plan = {}, {}
        self._each_by_plan[blocks] = calls
        return calls
