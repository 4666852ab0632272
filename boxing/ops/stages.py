"""What ops share that `expand` into several stages with communication between them."""

from __future__ import annotations

from boxing.ir import Op, Rule, Spec
from boxing.ir.op import result_specs
from boxing.layouts import DimSplit, Layout, Pieces


class Stage(Op):
    """A step of an expanded op. It is right only in the layouts that `expand` gave it, so its rule allows no other."""

    def rule(self, *args: Spec) -> Rule:
        return Rule([[None] * arg.ndim for arg in args], [[None] * each.ndim for each in result_specs(self, args)])


def with_length(spec: Spec, axis: int, length: int) -> Spec:
    return Spec((*spec.shape[:axis], length, *spec.shape[axis + 1 :]), spec.dtype)


def recut(layout: Layout, split: DimSplit, pieces: Pieces | None) -> Layout:
    """With one dim split by the same mesh axes at other places."""
    splits = [each._replace(pieces=pieces) if each == split else each for each in layout.splits]
    return Layout(layout.mesh, splits, layout.partial)


def whole_along(ndim: int, axis: int) -> list[int | None]:
    """Labels that let every dim but one be split."""
    return [None if dim == axis else dim for dim in range(ndim)]
