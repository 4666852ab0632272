"""Reading computed tensors: this rank's part, or the whole value."""

from __future__ import annotations

import operator

import numpy as np

from boxing.errors import ArgumentError, RunError, ShapeError
from boxing.frontend.functions import require_ranks
from boxing.frontend.moves import KEPT_BYTES, moved_once
from boxing.ir import Array as NDArray
from boxing.ir import Spec
from boxing.ir.spec import accumulator
from boxing.layouts import Mesh, box_shape, part_of
from boxing.runtime.arrays.shards import ArrayType, Shards
from boxing.runtime.execution.binding import UFUNCS
from boxing.runtime.execution.bound_plan import Buffers
from boxing.runtime.execution.workspace import workspace_of
from boxing.runtime.job.team import group_ranks
from boxing.runtime.job.world import name_ranks


def by_rank(shards: Shards) -> Buffers:
    shards.expose()
    # Always views, so that what the caller does to their shapes or flags stays with the caller.
    return {rank: buffer[...] for rank, buffer in shards.buffers.items()}


def is_whole(shards: Shards) -> bool:
    """Whether each rank of the mesh has the whole value."""
    fitted = shards.type.fitted
    return not (fitted.splits or fitted.partial)


def is_everywhere(shards: Shards) -> bool:
    """Whether each rank of the communicator has the whole value."""
    comm = shards.type.comm
    return is_whole(shards) and (comm is None or shards.layout.mesh.size == comm.size)


def whole(shards: Shards, action: str) -> NDArray:
    """A writable view of the whole value, which every rank must have."""
    value = _whole(shards, action)
    shards.expose()
    return value


def _whole(shards: Shards, action: str) -> NDArray:
    if not is_everywhere(shards):
        raise RunError(
            f"{action} needs the whole value on every rank, but this array is {shards.type}. Call .numpy() on "
            "all ranks to gather it, read .local for this rank's shard, or give the output a B layout."
        )
    return shards.buffer(shards.type.rank if shards.type.comm else shards.layout.mesh.ranks[0])[...]


def only_element(shards: Shards, action: str) -> NDArray:
    value = _whole(shards, action)
    if value.size != 1:
        raise ShapeError(f"{action} needs an array of one element, but this one is {value.shape}. Use .numpy().")
    return value.reshape(())


def printed(shards: Shards) -> str | None:
    """The values as text, if this process has them all."""
    return str(next(iter(shards.buffers.values()))) if shards.buffers and is_whole(shards) else None


def to_numpy(shards: Shards) -> NDArray:
    """A copy of the whole value. Collective, unless every rank already has all of it."""
    if is_everywhere(shards):
        return np.array(_whole(shards, "numpy()"), order="C")
    if shards.type.comm is None:
        return _assemble(shards)
    mesh, size = shards.layout.mesh, shards.type.comm.size
    everyone = mesh if mesh.size == size else Mesh(x=size)
    return _gathered(shards, everyone, "gathering an array")[shards.team.rank]


def gather(shards: Shards, root: int) -> NDArray | None:
    """Collective: the whole value on `root`, and None on the other ranks."""
    if shards.type.comm is None:
        return to_numpy(shards)
    root = checked_root(root, shards.type.comm.size)
    return _gathered(shards, Mesh(x=1, ranks=[root]), f"gathering an array to rank {root}").get(shards.team.rank)


def _gathered(shards: Shards, mesh: Mesh, what: str) -> Buffers:
    """The whole value on the ranks of `mesh`."""
    with (team := shards.team).exclusive():
        form = _agreed(shards, what)
        move = Spec(form.shape, form.dtype), form.fitted, mesh.layout()
        buffers = moved_once(Shards(form, shards.buffers), move, team, form.timeout).buffers
    for buffer in buffers.values():
        if buffer.nbytes > KEPT_BYTES:
            workspace_of(team).pool.disown(buffer)
    return buffers


def _agreed(shards: Shards, what: str) -> ArrayType:
    """The type that the mesh's ranks have, as the others may not know its shape and dtype."""
    form, mesh = shards.type, shards.layout.mesh
    require_ranks(form.layout, form.comm)
    origin = f"{form.name} in run {shards.run}" if shards.run else form.name
    seen = shards.team.allgather(what, (form.shape, form.dtype, form.fitted, origin), form.timeout)
    shape, dtype, layout, _ = seen[mesh.ranks[0]]
    if any(other[2] != layout for other in seen) or len({seen[rank] for rank in mesh.ranks}) > 1:
        described = group_ranks([f"{other[3]} {ArrayType(*other[:3], None, 0)}".lstrip() for other in seen])
        listed = "; ".join(f"{name_ranks(ranks)}: {text}" for text, ranks in described.items())
        raise RunError(f"the ranks are gathering different arrays: {listed}. Gather them in one order on all ranks.")
    return form._replace(shape=shape, dtype=dtype)


def checked_root(root: int, size: int) -> int:
    if not isinstance(root, int | np.integer) or not 0 <= root < size:
        raise ArgumentError(f"root={root!r} is not a rank here. Give one from 0 to {size - 1}.")
    return operator.index(root)


def _contributors(form: ArrayType) -> list[int]:
    """One holder of each shard or addend that isn't empty, in mesh order."""
    layout, mesh = form.fitted, form.layout.mesh
    return [
        rank
        for position, rank in enumerate(mesh.ranks)
        if mesh.index_along(layout.replica_axes, position) == 0
        and 0 not in box_shape(layout.box(form.shape, rank) or ())
    ]


def _assemble(shards: Shards) -> NDArray:
    """The whole value of a simulated tensor. Addends combine in rank order, as they do in a job."""
    form = shards.type
    layout, mesh = form.fitted, form.layout.mesh
    whole = np.empty(form.shape, accumulator(form.dtype) if layout.partial else form.dtype)
    for rank in _contributors(form):
        box = layout.box(form.shape, rank) or ()
        part, place = shards.buffer(rank), part_of(whole, box)
        if mesh.index_along(layout.partial_axes, mesh.positions[rank]) == 0:
            place[...] = part
        else:
            UFUNCS.get(layout.partial[0][1], np.add)(place, part.astype(whole.dtype, copy=False), out=place)
    if (averaged := mesh.count(axis for axis, reduction in layout.partial if reduction == "avg")) > 1:
        whole /= averaged
    return whole.astype(form.dtype, copy=False)
