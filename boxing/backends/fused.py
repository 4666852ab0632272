"""The op that stands for several elementwise ops and reductions in a compiled program."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, islice

import numpy as np

from boxing.backends.errstate import honouring_errstate
from boxing.backends.llvm.compiled import compiled_call
from boxing.backends.numpy.blocked import Call, blocked_call, combining, in_turn
from boxing.backends.parts import Part, broadcast_box, regions
from boxing.backends.recipe import TOTAL, Recipe
from boxing.ir import Array, Op, Shard, Spec
from boxing.layouts import Box, Layout, box_shape

BYTE = np.dtype(np.uint8)


@dataclass(frozen=True)
class Fused(Op):
    """Its results are the recipe's, and then its scratch if it needs any, so that the arena holds that too."""

    recipe: Recipe
    layout: Layout
    """How the recipe's shape is split."""
    parts: tuple[int, ...]
    """How many arguments make up each operand: more than one where it is read as a `Stitch` would join them."""
    specs: tuple[Spec, ...]
    heirs: tuple[tuple[int, int], ...] = ()
    """(operand, result) pairs that may be the same memory."""

    def infer(self, *args: Spec) -> Sequence[Spec]:
        return self.specs

    def describe(self) -> str:
        recipe = self.recipe
        steps = [
            f"{'*' * (number in recipe.results)}v{number}={step.op.describe()}({', '.join(f'v{n}' for n in step.args)})"
            for number, step in recipe.numbered.items()
        ]
        return f"fused[{'; '.join(steps)}]"

    def flops(self, *args: Spec) -> float:
        specs, steps = self.recipe.specs, self.recipe.steps
        own = sum(step.op.flops(*(specs[arg] for arg in step.args)) for step in steps)
        return own + sum(max(specs[arg].size for arg in step.args) for step in steps[1:])

    def _heirs(self) -> dict[int, int]:
        positions = list(accumulate(self.parts, initial=0))
        return {positions[operand]: result for operand, result in self.heirs}

    def overwritable(self, count: int) -> Sequence[int]:
        return tuple(self._heirs())

    def heir(self, position: int, results: int) -> int | None:
        return self._heirs()[position]

    def box(self, rank: int) -> Box:
        box = self.layout.box(self.recipe.shape, rank)
        assert box is not None
        return box

    def bind(self, shard: Shard, args: Sequence[Array], outs: Sequence[Array]) -> Callable[[], object]:
        return honouring_errstate(lambda: self._bind(shard, args, outs))

    def _bind(self, shard: Shard, args: Sequence[Array], outs: Sequence[Array]) -> Call:
        box = self.box(shard.rank)
        results = [self._as_kept(number, out, box) for number, out in zip(self.recipe.results, outs)]
        scratch = outs[-1] if self.recipe.scratch.size else np.empty(0, BYTE)
        return self.bind_box(shard.rank, box, list(map(Part, args, shard.args)), results, scratch)

    def bind_box(self, rank: int, box: Box, args: list[Part], results: list[Part], scratch: Array) -> Call:
        """The call that computes `box` of the recipe's shape."""
        recipe, given = self.recipe, iter(args)
        cut = list(regions(box, [list(islice(given, count)) for count in self.parts]))
        totals = {
            index: np.empty((len(cut), *result.array.shape), result.array.dtype)
            for index, (number, result) in enumerate(zip(recipe.results, results))
            if recipe.numbered[number].level == TOTAL and len(cut) != 1
        }
        calls: list[Call] = []
        for turn, (region, operands) in enumerate(cut):
            filled = [Part(totals[i][turn], each.box) if i in totals else each for i, each in enumerate(results)]
            call = compiled_call(recipe, region, operands, filled, scratch)
            calls.append(call or blocked_call(recipe, rank, region, operands, filled, scratch))
        calls += [combining(recipe, rank, recipe.results[i], totals[i], results[i].array) for i in totals]
        return in_turn(calls)

    def _as_kept(self, number: int, out: Array, box: Box) -> Part:
        """A result with the dims that its reduction may have dropped."""
        own = broadcast_box(self.recipe.specs[number].shape, box)
        if self.recipe.numbered[number].level != TOTAL and 0 in box_shape(box):
            return Part(out, own)
        return Part(out.reshape(box_shape(own)), own)
