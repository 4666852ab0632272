"""Ops whose ranks trade messages of sizes that are known only at run time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from boxing.ir.op import Array, Op
from boxing.ir.spec import DType
from boxing.layouts import Mesh


class Swap(NamedTuple):
    """Contiguous arrays, each with its peer's place in the group, which may be this rank's own.

    Messages between two ranks match in order, and both must know each size. Empty ones are skipped.
    """

    sends: Sequence[tuple[int, Array]]
    receives: Sequence[tuple[int, Array]]


class Cargo(NamedTuple):
    """What one group sends of one kind. A plan counts it as if it were dealt evenly, so a rank keeps its own share."""

    label: str
    elements: int
    dtype: DType


class Group(NamedTuple):
    """The ranks that differ only along `axes`. Their places are in the order of the pieces that those axes cut."""

    mesh: Mesh
    axes: tuple[int, ...]

    @property
    def size(self) -> int:
        return self.mesh.count(self.axes)

    def place_of(self, rank: int) -> int:
        return int(self.mesh.index_along(self.axes, self.mesh.positions[rank]))

    def ranks_with(self, rank: int) -> tuple[int, ...]:
        return next(ranks for ranks in self.mesh.groups(self.axes) if rank in ranks)


class Exchange(Op):
    """An all-to-all whose counts depend on the data. Passes see a step of compute, and reports a collective.

    It blocks, and it runs on every rank of its mesh, even where its results are empty.
    """

    group: Group
    cargo: tuple[Cargo, ...]

    def swaps(self, *args: Any, **kwargs: Any) -> Iterator[Swap]:
        """`swaps(shard, *arrays, out)` is the kernel. It goes on when the swap that it yields is complete."""
        raise NotImplementedError
