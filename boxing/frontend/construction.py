"""Making a `bx.Array` from data that ranks already have."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from boxing.errors import ArgumentError, BoxingError, DTypeError, LayoutError, ShapeError
from boxing.frontend.array import Array
from boxing.frontend.deferred import DeferredArray
from boxing.frontend.functions import require_ranks
from boxing.frontend.moves import moved_once
from boxing.frontend.ports import as_ndarray
from boxing.frontend.ragged_array import RaggedArray
from boxing.frontend.reading import checked_root
from boxing.ir import Array as NDArray
from boxing.ir import DType, Shape, Spec
from boxing.ir.spec import as_dtype, as_shape, fitted
from boxing.layouts import DimSplit, Layout, Mesh, box_shape, part_of
from boxing.layouts.boxes import pieces_of_sizes
from boxing.runtime.arrays.shards import ArrayType, Shards, addend_of
from boxing.runtime.job.team import mpi_team
from boxing.runtime.job.world import Comm, communicator, name_ranks, would_start_mpi
from boxing.sparse.values import is_ragged, stand_in

# Stands in on a rank outside the mesh that gave no array.
_UNKNOWN = Spec((), np.dtype(float))


def from_shards(shards: Mapping[int, Any], layout: Layout, shape: Any, *, comm: Comm | None = None) -> Array:
    """An Array from the shards that this process holds, which are not copied. It doesn't communicate."""
    if not isinstance(shards, Mapping):
        raise DTypeError(f"the shards are a {type(shards).__name__}. Give a dict from each rank to its array.")
    if any(map(is_ragged, shards.values())):
        like = from_shards({r: stand_in(shard) for r, shard in shards.items()}, layout, shape, comm=comm)
        return RaggedArray(shards, like)
    shards, shape = dict(shards), as_shape(shape)
    if comm is None and would_start_mpi():
        # Only a full set of good shards can be for a simulation.
        with suppress(BoxingError):
            simulated = _from_shards(shards, layout, shape, None)
            return DeferredArray(simulated, partial(_in_job, shards, layout, shape))
    return _from_shards(shards, layout, shape, communicator(comm))


def _in_job(shards: Mapping[int, Any], layout: Layout, shape: Shape) -> Array:
    return _from_shards(shards, layout, shape, communicator())


def _from_shards(shards: Mapping[int, Any], layout: Layout, shape: Shape, comm: Comm | None) -> Array:
    rank = 0 if comm is None else comm.rank
    mesh = _checked_layout(layout).mesh
    given = {r: as_ndarray(shard, f"the shard of rank {r}") for r, shard in shards.items() if shard is not None}
    if comm is None and set(given) != set(mesh.ranks):
        raise ArgumentError(
            f"there are shards for ranks {list(given)}, but the mesh has {name_ranks(mesh.ranks)}. "
            "Give one for each of those, and no other."
        )
    held = {r: given[r] for r in (mesh.ranks if comm is None else [rank]) if r in given and r in mesh.positions}
    dtype = _common_dtype({r: shard.dtype for r, shard in (held or given).items()})
    _check_shapes({r: shard.shape for r, shard in held.items()}, fitted(layout, Spec(shape, dtype), "the array"), shape)
    return Array(Shards(ArrayType(shape, dtype, layout, comm, rank, offered=given), held))


def from_local(array: Any, layout: Layout, shape: Any = None, *, comm: Comm | None = None) -> Array:
    """An Array from this rank's shard or addend, which is not copied.

    With something split and no `shape` it is collective, and the result's layout has the sizes that the ranks gave.
    """
    if is_ragged(array):
        like = from_local(stand_in(array), layout, shape, comm=comm)
        return RaggedArray(dict.fromkeys(like.shards, array), like)
    comm, mesh = communicator(comm), _checked_layout(layout).mesh
    rank = 0 if comm is None else comm.rank
    is_copied = not (layout.splits or layout.partial)
    if comm is not None or not is_copied:
        require_ranks(layout, comm)
    if array is None and (comm is None or rank in mesh.positions):
        raise ArgumentError(f"rank {rank} is in the mesh, but gave None. Give its shard, even if that is empty.")
    shard = None if array is None else as_ndarray(array, f"the shard of rank {rank}")
    spec = _UNKNOWN if shard is None else Spec(shard.shape, shard.dtype)
    if shape is not None:
        spec = Spec(as_shape(shape), spec.dtype)
    elif comm is not None and any(mesh.shape[axis] > 1 for axis in layout.split_axes):
        specs = mpi_team(comm).allgather("bx.from_local", spec)
        layout, spec = _join({r: specs[r] for r in mesh.ranks}, layout)
    held = {} if shard is None else {r: shard for r in (mesh.ranks if comm is None else [rank]) if r in mesh.positions}
    _check_shapes({r: s.shape for r, s in held.items()}, fitted(layout, spec, "the array"), spec.shape)
    return Array(Shards(ArrayType(*spec, layout, comm, rank, offered=None if shard is None else {None: shard}), held))


def from_root(array: Any, layout: Layout, root: int = 0, *, comm: Comm | None = None) -> Array:
    """Collective: an Array from the whole value on `root`. What the other ranks pass is ignored."""
    comm, mesh = communicator(comm), _checked_layout(layout).mesh
    if comm is None:
        whole = as_ndarray(array, "the root's array")
        fit = fitted(layout, Spec(whole.shape, whole.dtype), "the array")
        shards = {rank: np.array(_part(whole, fit, rank), order="C") for rank in mesh.ranks}
        return Array(Shards(ArrayType(whole.shape, whole.dtype, layout, None, 0), shards))
    require_ranks(layout, comm)
    team, root = mpi_team(comm), checked_root(root, comm.size)
    with team.exclusive():
        return _scattered(array, layout, root, comm)


def _scattered(array: Any, layout: Layout, root: int, comm: Comm) -> Array:
    team, whole = mpi_team(comm), None
    found: Spec | BoxingError | None = None
    if team.rank == root:
        try:
            whole = as_ndarray(array, f"the array on rank {root}, the root,")
            found = Spec(whole.shape, whole.dtype)
        except BoxingError as error:
            found = error
    spec = team.allgather(f"bx.from_root to {layout!r} from rank {root}", found)[root]
    if isinstance(spec, BoxingError):
        raise spec
    assert spec is not None
    fit = fitted(layout, spec, "the array")
    move = spec, Mesh(x=1, ranks=[root]).layout(), Layout(fit.mesh, fit.splits)
    held = {r: addend_of(part, fit, r) for r, part in moved_once(whole, move, team, team.timeout).buffers.items()}
    return Array(Shards(ArrayType(spec.shape, spec.dtype, layout, team.comm, team.rank), held))


def _part(whole: NDArray, layout: Layout, rank: int) -> NDArray:
    return addend_of(part_of(whole, layout.box(whole.shape, rank) or ()), layout, rank)


def _checked_layout(layout: object) -> Layout:
    if not isinstance(layout, Layout):
        raise LayoutError(f"{layout!r} is not a layout. Make one with mesh.layout(...) or mesh.spec(...).")
    return layout


def _common_dtype(dtypes: Mapping[int, DType]) -> DType:
    holders = {dtype: rank for rank, dtype in reversed(list(dtypes.items()))}
    if len(holders) > 1:
        listed = " and ".join(f"{dtype} on rank {rank}" for dtype, rank in holders.items())
        raise DTypeError(f"the shards are {listed}. Give them one dtype with .astype.")
    return as_dtype(next(iter(holders), _UNKNOWN.dtype))


def _check_shapes(shapes: Mapping[int, Shape], layout: Layout, shape: Shape) -> None:
    for rank, found in shapes.items():
        if found != (expected := box_shape(layout.box(shape, rank) or ())):
            raise ShapeError(
                f"the shard of rank {rank} is {found}, but its part of {shape} as {layout} is {expected}. "
                "Cut it with layout.slices(shape, rank), or state the sizes with S(dim, sizes=...)."
            )


def _join(specs: Mapping[int, Spec], layout: Layout) -> tuple[Layout, Spec]:
    """The whole tensor whose shards have these specs, and its layout with their sizes."""
    mesh, first = layout.mesh, specs[layout.mesh.ranks[0]]
    dtype, shape = _common_dtype({rank: spec.dtype for rank, spec in specs.items()}), list(first.shape)
    for rank, spec in specs.items():
        if spec.ndim != first.ndim:
            raise ShapeError(
                f"the shard of rank {rank} is {spec.shape}, but that of rank {mesh.ranks[0]} is {first.shape}. "
                "Give all the same number of dims, even if they are empty."
            )
    splits = []
    for dim, axes, _ in Layout(mesh, [DimSplit(*split[:2]) for split in layout.splits]).fit(first.shape).splits:
        lengths = {mesh.index_along(axes, mesh.positions[rank]): spec.shape[dim] for rank, spec in specs.items()}
        splits.append(DimSplit(dim, axes, pieces_of_sizes(lengths[index] for index in sorted(lengths))))
        shape[dim] = sum(lengths.values())
    spec, sized = Spec(tuple(shape), dtype), Layout(mesh, splits, layout.partial).fit(tuple(shape))
    if any(split.pieces for split in layout.splits) or sized == layout.fit(spec.shape):
        sized = layout
    _check_shapes({rank: spec.shape for rank, spec in specs.items()}, sized.fit(spec.shape), spec.shape)
    return sized, spec
