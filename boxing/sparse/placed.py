"""The layouts that sparse ops fix when they are recorded, and the boxings between them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from boxing.ir import Spec, Strategy
from boxing.layouts import DimSplit, Layout, Mesh
from boxing.ops.composite import Composite
from boxing.ops.local import Local
from boxing.recording import Tensor


@dataclass(frozen=True)
class Move(Local, Composite):
    """A boxing that is part of `call`. No pass moves it, and the plan gives that call as its reason."""

    call: str

    @property
    def name(self) -> str:
        return self.call

    def strategies(
        self, args: tuple[Spec, ...], given: tuple[Layout | None, ...], wish: Layout | None
    ) -> tuple[Strategy, ...]:
        return (Strategy((given[0] or self.layouts.args[0],), self.layouts.results),)

    def decomposes(self, layouts: Strategy, *args: Spec) -> bool:
        return True

    def decompose(self, layouts: Strategy, x: Tensor) -> Tensor:
        return x.to(layouts.results[0])


def moved(tensor: Tensor, target: Layout, call: str) -> Any:
    return Move.record([(tensor, target)], tensor.value.spec, target, call)


def stacked(mesh: Mesh, *axes: tuple[int, ...]) -> Layout:
    """The layout of a tensor whose leading dims are split evenly by these mesh axes."""
    return Layout(mesh, [DimSplit(dim, each) for dim, each in enumerate(axes) if each])


def axes_splitting(layout: Layout, dim: int) -> tuple[int, ...]:
    split = layout.split_of(dim)
    return split.axes if split else ()


def cuts_of(layout: Layout, dim: int, length: int) -> tuple[int, ...]:
    """Where each shard of a dim starts, and where the last one stops."""
    return (0, *(stop for _, stop in layout.pieces_along(dim, length)))


def settled(tensor: Tensor, mesh: Mesh) -> Layout:
    """The tensor's layout as written, with nothing pending and its shards in order. Constants go on `mesh`."""
    layout = tensor.layout or Layout(mesh)
    in_order = [
        s if s.pieces and list(s.pieces) == sorted(s.pieces) else s._replace(pieces=None) for s in layout.splits
    ]
    return Layout(layout.mesh, in_order).fit(tensor.shape)
