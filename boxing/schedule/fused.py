"""The ops that kernel fusion makes. They say what to compute, and a backend says how."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from boxing.ir import Array, Op, Shape, Shard, Spec
from boxing.layouts import Box, Layout, intersect, part_of
from boxing.ops.shape.slicing import Runs
from boxing.schedule.recipe import Recipe

BYTE = np.dtype(np.uint8)
MOST_NAMED = 3


@dataclass(frozen=True)
class Fused(Op):
    """Several elementwise ops and reductions as one op.

    Its results are the recipe's, and then its scratch if it needs any, so that the arena holds that too.
    """

    recipe: Recipe
    layout: Layout
    """How the recipe's shape is split."""
    origins: tuple[tuple[Shape, ...], ...]
    """For each operand, where each of the arguments that make it up starts. Halos and concatenations have several."""
    specs: tuple[Spec, ...]
    in_place: tuple[tuple[int, int], ...] = ()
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

    def _results_by_argument(self) -> dict[int, int]:
        positions = list(accumulate(map(len, self.origins), initial=0))
        return {positions[operand]: result for operand, result in self.in_place}

    def overwritable(self, count: int) -> Sequence[int]:
        return tuple(self._results_by_argument())

    def in_place_result(self, position: int, results: int) -> int | None:
        return self._results_by_argument()[position]

    def box(self, rank: int) -> Box:
        box = self.layout.box(self.recipe.shape, rank)
        assert box is not None
        return box


@dataclass(frozen=True)
class FusedUpdate(Op):
    """`t.at[slices].set(fused(...))` as one op, in place even where `fused` reads shifted slices of `t`.

    Its arguments are the target, and those of `fused` that are not slices of it. Its results are the new target,
    the other results of `fused`, and scratch.
    """

    fused: Fused
    written: int
    """Which result of `fused` is set."""
    runs: Runs
    slices: tuple[Runs | None, ...]
    """For each of the arguments of `fused`, where it lies in the target, or None if it is an argument here too."""
    band: int
    """How many rows wait in scratch at a time, at least as many as a slice is shifted by. With 0, none need to."""
    band_bytes: int
    keeps: bool = False
    """Whether the result that is set is also a result here. Then its rows wait there, and not in scratch."""

    @property
    def passed_on(self) -> list[int]:
        """Which results of `fused` are results here."""
        return [index for index in range(len(self.fused.recipe.results)) if self.keeps or index != self.written]

    def infer(self, target: Spec, *others: Spec) -> Sequence[Spec]:
        scratch = Spec((self.fused.recipe.scratch.size + 2 * self.band_bytes,), BYTE)
        return target, *[self.fused.specs[index] for index in self.passed_on], scratch

    def describe(self) -> str:
        place, *slices = (
            "_" if runs is None else f"[{', '.join(map(str, runs))}]" for runs in (self.runs, *self.slices)
        )
        return f"at.set[{place}, reading {', '.join(slices)}, {self.fused.describe()}]"

    def flops(self, *args: Spec) -> float:
        return self.fused.flops()

    def overwritable(self, count: int) -> Sequence[int]:
        return (0,)

    def in_place_result(self, position: int, results: int) -> int | None:
        return 0


@dataclass(frozen=True)
class Stitch(Op):
    """Joins a rank's own part of a tensor with the halos that it received, which together cover the result."""

    def infer(self, own: Spec, *halos: Spec) -> Spec:
        return own

    def kernel(self, shard: Shard, *arrays: Array, out: Array) -> None:
        for array, held in zip(arrays, shard.args):
            if box := intersect(held, shard.results[0]):
                part_of(out, box, shard.results[0])[...] = part_of(array, box, held)


@dataclass(frozen=True)
class Interleave(Op):
    """Joins parts that each start at their origin, and that together cover a result with short rows."""

    spec: Spec
    origins: tuple[Shape, ...]

    def infer(self, *parts: Spec) -> Spec:
        return self.spec

    def describe(self) -> str:
        return self.name

    def parts(self, shard: Shard) -> Iterator[tuple[int, Box, Box]]:
        """Each argument that has some of this shard: its number, where it lies in the result, and what it gives."""
        for number, (box, origin) in enumerate(zip(shard.args, self.origins)):
            held = tuple([(start + at, stop + at) for (start, stop), at in zip(box, origin)])
            if given := intersect(held, shard.results[0]):
                yield number, held, given

    def kernel(self, shard: Shard, *arrays: Array, out: Array) -> None:
        for number, held, box in self.parts(shard):
            part_of(out, box, shard.results[0])[...] = part_of(arrays[number], box, held)


def step_name(op: Op) -> str:
    """What reports and profiles call a step. A fused kernel goes by the ops in it, as `multiply+add`."""
    kernel = op.fused if isinstance(op, FusedUpdate) else op
    if not isinstance(kernel, Fused):
        return op.name
    names = list(dict.fromkeys(step.op.name for step in kernel.recipe.steps))
    if kernel is not op:
        names.append("at.set")
    return "+".join([*names[:MOST_NAMED], "..."] if len(names) > MOST_NAMED else names)
