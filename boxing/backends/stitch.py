"""Putting a shard together from the part that a rank had and the halos that it received."""

from __future__ import annotations

from dataclasses import dataclass

from boxing.backends.parts import Part
from boxing.ir import Array, Op, Shard, Spec
from boxing.layouts import intersect


@dataclass(frozen=True)
class Stitch(Op):
    """Its arguments are one tensor in several layouts, whose boxes together cover the result's."""

    def infer(self, own: Spec, *halos: Spec) -> Spec:
        return own

    def kernel(self, shard: Shard, *arrays: Array, out: Array) -> None:
        whole = Part(out, shard.results[0])
        for part in map(Part, arrays, shard.args):
            if box := intersect(part.box, whole.box):
                whole.cut(box)[...] = part.cut(box)
