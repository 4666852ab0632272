"""What `bx.use` sets, and the layouts that arrays get where the user gives none."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from boxing.frontend.traces.versions import SMALL
from boxing.ir import Shape
from boxing.layouts import DimSplit, Layout, Mesh
from boxing.passes.options import Options
from boxing.runtime.arrays.pool import Pool
from boxing.runtime.execution.workspace import workspace_of
from boxing.runtime.job.team import ALONE, Team, mpi_team
from boxing.runtime.job.world import Comm

FAIR_LENGTH = 8
"""A dim is long enough to split if each rank gets this much of it."""


@dataclass(frozen=True, eq=False)
class Settings:
    mesh: Mesh
    transport: str
    timeout: float | None
    options: Options
    comm: Comm | None = field(repr=False)
    """None in a simulation, and for a process that is alone."""

    @cached_property
    def ranks(self) -> int:
        return 1 if self.comm is None else int(self.comm.size)

    @cached_property
    def rank(self) -> int:
        return 0 if self.comm is None else int(self.comm.rank)

    @cached_property
    def team(self) -> Team:
        """Collective the first time."""
        return ALONE if self.comm is None else mpi_team(self.comm, self.timeout or math.inf)

    @cached_property
    def pool(self) -> Pool:
        """Collective the first time."""
        return workspace_of(self.team).pool

    @cached_property
    def everywhere(self) -> Layout:
        return self.whole_on(self.mesh)

    def whole_on(self, mesh: Mesh) -> Layout:
        """B on this mesh, or on one of all the ranks if it lacks some."""
        return Layout(mesh if self.is_covered_by(mesh) else self.mesh if self.comm is None else Mesh(x=self.ranks))

    def is_covered_by(self, mesh: Mesh) -> bool:
        """Whether the mesh has every rank of the job, or of the simulation."""
        if self.comm is not None:
            return mesh.size >= self.ranks
        return mesh is self.mesh or (mesh.size >= self.mesh.size and self.mesh.ranks[0] in mesh.positions)

    def is_everywhere(self, layout: Layout) -> bool:
        return not (layout.splits or layout.partial) and self.is_covered_by(layout.mesh)

    def layout_for(self, shape: Shape) -> Layout:
        return self.everywhere if math.prod(shape) <= SMALL else _split(self.mesh, shape)


@lru_cache(maxsize=1024)
def _split(mesh: Mesh, shape: Shape) -> Layout:
    """Each mesh axis takes the first dim that is long enough and still whole, or else the longest that is left."""
    lengths, axes = list(shape), dict[int, tuple[int, ...]]()
    for axis, size in enumerate(mesh.shape):
        # A short last dim, such as a table's columns, is best kept whole.
        fair = [dim for dim, length in enumerate(lengths) if length >= FAIR_LENGTH * size and dim not in axes]
        fair = [dim for dim in fair if not axes or 16 * shape[dim] >= max(shape)]
        dim = fair[0] if fair else lengths.index(max(lengths))
        axes[dim] = (*axes.get(dim, ()), axis)
        lengths[dim] //= size
    return Layout(mesh, [DimSplit(dim, along) for dim, along in axes.items()]).fit(shape)
