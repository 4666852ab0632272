"""The changes of layout that need no communication."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from boxing.ir import Aliasing, Array, DType, Op, Shard, Spec
from boxing.ir.spec import neutral_zero
from boxing.layouts import PICK, Layout, box_slices, intersect
from boxing.layouts.strided import Strided


def identity(reduction: str, dtype: DType) -> Any:
    """The addend that leaves a reduction's result as it is."""
    if reduction in ("sum", "avg", PICK):
        return neutral_zero(dtype)
    if reduction == "prod":
        return 1
    if dtype.kind == "b":
        return reduction == "min"
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if reduction == "max" else np.iinfo(dtype).max
    end = -np.inf if reduction == "max" else np.inf
    return complex(end, end) if dtype.kind == "c" else end


@dataclass(frozen=True)
class Keep(Op):
    """Each rank keeps a part of what it has."""

    contiguous: bool

    def infer(self, arg: Spec) -> Spec:
        return arg

    def aliasing(self, arg: Spec) -> Aliasing:
        return Aliasing(keeps_contiguous=self.contiguous)

    def view(self, shard: Shard, arg: Strided) -> Strided:
        if 0 in shard.shape:
            return Strided.dense(shard.shape, arg.offset)
        return arg.slice(box_slices(shard.results[0], shard.args[0]))

    def kernel(self, shard: Shard, arg: Array, out: Array) -> None:
        out[...] = arg[box_slices(shard.results[0], shard.args[0])]


@dataclass(frozen=True)
class MakePartial(Op):
    """Turns shards into addends: each rank's is what it holds, and the identity elsewhere."""

    layout: Layout
    reduction: str
    only_first: tuple[int, ...]
    """Mesh axes along which the argument is copied, so that only the first rank may count it."""

    def infer(self, arg: Spec) -> Spec:
        return arg

    def kernel(self, shard: Shard, arg: Array, out: Array) -> None:
        mesh = self.layout.mesh
        counted = mesh.index_along(self.only_first, mesh.positions[shard.rank]) == 0
        box = intersect(shard.args[0], shard.results[0]) if counted else None
        if box != shard.results[0]:
            out[...] = identity(self.reduction, out.dtype)
        if box is not None:
            out[box_slices(box, shard.results[0])] = arg[box_slices(box, shard.args[0])]


@dataclass(frozen=True)
class Rescale(Op):
    """Turns addends of a sum into those of an average, or back."""

    elementwise: ClassVar[bool] = True
    times: int
    over: int

    def infer(self, arg: Spec) -> Spec:
        return arg

    def kernel(self, shard: Shard, arg: Array, out: Array) -> None:
        np.multiply(arg, self.times / self.over, out=out, casting="unsafe")
