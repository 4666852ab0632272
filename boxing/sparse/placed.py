"""Ops that are right in one choice of layouts only, which is made when they are recorded."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from boxing.ir import Expander, Spec, Strategy, Value
from boxing.ir.spec import as_dtype, within_limits
from boxing.layouts import DimSplit, Layout, Mesh
from boxing.ops.stages import Stage
from boxing.recording import Tensor, apply

Operand = tuple[Tensor, Layout]


@dataclass(frozen=True)
class Placed(Stage):
    layouts: Strategy = field(repr=False)
    result: Spec = field(repr=False)

    def infer(self, *args: Spec) -> Spec | Sequence[Spec]:
        return self.result

    def strategies(
        self, args: tuple[Spec, ...], given: tuple[Layout | None, ...], wish: Layout | None
    ) -> tuple[Strategy, ...]:
        return (self.layouts,)

    @classmethod
    def record(cls, operands: Sequence[Operand], shape: Any, dtype: Any, layout: Layout, *parameters: Any) -> Tensor:
        """The result, of that shape, dtype and layout, from tensors that are each brought to the layout beside it."""
        result = Spec(within_limits(shape), as_dtype(dtype))
        return cls.record_as(operands, result, layout, *parameters)

    @classmethod
    def record_as(cls, operands: Sequence[Operand], result: Spec, layout: Layout, *parameters: Any) -> Tensor:
        layouts = Strategy(tuple(at.fit(tensor.shape) for tensor, at in operands), (layout.fit(result.shape),))
        return apply(cls(layouts, result, *parameters), *(tensor for tensor, _ in operands))


@dataclass(frozen=True)
class Move(Placed):
    """A boxing that is part of `call`. No pass moves it, and the plan gives that call as its reason."""

    call: str

    @property
    def name(self) -> str:
        return self.call

    def strategies(
        self, args: tuple[Spec, ...], given: tuple[Layout | None, ...], wish: Layout | None
    ) -> tuple[Strategy, ...]:
        return (Strategy((given[0] or self.layouts.args[0],), self.layouts.results),)

    def expand(self, steps: Expander, args: Sequence[Value], layouts: Sequence[Layout]) -> Sequence[Value]:
        return [steps.box(args[0], layouts[0])]


def moved(tensor: Tensor, target: Layout, call: str) -> Tensor:
    return Move.record_as([(tensor, target)], tensor.value.spec, target, call)


def stacked(mesh: Mesh, *axes: tuple[int, ...]) -> Layout:
    """The layout of a tensor whose leading dims are split evenly by these mesh axes."""
    return Layout(mesh, [DimSplit(dim, each) for dim, each in enumerate(axes) if each])


def axes_splitting(layout: Layout, dim: int) -> tuple[int, ...]:
    split = layout.split_of(dim)
    return split.axes if split else ()


def cuts_of(layout: Layout, dim: int, length: int) -> tuple[int, ...]:
    """Where each shard of a dim starts, and where the last one stops."""
    split = layout.split_of(dim)
    return (0, *(stop for _, stop in layout.pieces(split, length))) if split else (0, length)


def settled(tensor: Tensor, mesh: Mesh) -> Layout:
    """The tensor's layout as written, with nothing pending and its shards in order. Constants go on `mesh`."""
    layout = tensor.layout or Layout(mesh)
    in_order = [
        s if s.pieces and list(s.pieces) == sorted(s.pieces) else s._replace(pieces=None) for s in layout.splits
    ]
    return Layout(layout.mesh, in_order).fit(tensor.shape)
