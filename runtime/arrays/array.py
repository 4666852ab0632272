"""`bx.Array`: a tensor's value, as the shards that this process holds."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from boxing.errors import ArgumentError, RunError, ShapeError
from boxing.ir import Array as NDArray
from boxing.ir import DType, Shape
from boxing.ir.spec import accumulator
from boxing.layouts import Layout, box_shape, part_of
from boxing.runtime.execution.binding import UFUNCS
from boxing.runtime.execution.bound_plan import Shards
from boxing.runtime.job.team import group_ranks, mpi_team
from boxing.runtime.job.world import Comm, name_ranks


class Form(NamedTuple):
    """All about an Array but its data."""

    shape: Shape
    dtype: DType
    layout: Layout
    """As the user spelt it."""
    comm: Comm | None
    """None where this process holds every shard."""
    rank: int
    timeout: float | None = None
    offered: Mapping[Any, NDArray] | None = None
    """All that the user gave, under None if they named no rank. A plan on another communicator picks from it."""
    name: str = ""
    """Of the output or variable that it is a copy of."""

    @property
    def fitted(self) -> Layout:
        return self.layout.fit(self.shape)

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)} as {self.fitted!r}"


def _comparison(compare: Callable[[Any, Any], Any], symbol: str) -> Callable[[Array, Any], Any]:
    def method(self: Array, other: Any) -> Any:
        if other is None or isinstance(other, str):
            return NotImplemented
        action = f"comparing with {symbol}"
        return compare(self._whole(action), other._whole(action) if isinstance(other, Array) else other)

    return method


class Array:
    """A whole tensor that lies across ranks. Runs give these, as do `from_shards`, `from_local` and `from_root`."""

    __slots__ = ("_form", "_run", "_shards")

    def __init__(self, form: Form, shards: Shards) -> None:
        self._form = form
        self._shards = shards
        self._run = 0

    @property
    def shape(self) -> Shape:
        return self._form.shape

    @property
    def dtype(self) -> DType:
        return self._form.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def layout(self) -> Layout:
        return self._form.layout

    @property
    def local(self) -> NDArray | None:
        """This rank's shard, or None outside the mesh."""
        shard = self._shards.get(self._form.rank)
        # Always a view, so that what the caller does to its shape or flags stays with the caller.
        return None if shard is None else shard[...]

    @property
    def shards(self) -> Shards:
        """The shards of the ranks in this process."""
        return {rank: shard[...] for rank, shard in self._shards.items()}

    @property
    def _comm(self) -> Comm | None:
        return self._form.comm

    def numpy(self) -> NDArray:
        """A copy of the whole value. Collective, unless every rank already has all of it."""
        if self._comm is None or self._is_everywhere():
            if self._is_whole():
                return np.array(self._shard(self._form.rank if self._comm else self.layout.mesh.ranks[0]), order="C")
            return _assemble(self._form, lambda rank, _: self._shard(rank))
        team = mpi_team(self._comm, self._form.timeout)

        def fetch(rank: int, shape: Shape) -> NDArray:
            part = np.asarray(self._shard(rank), order="C") if rank == team.rank else np.empty(shape, form.dtype)
            team.broadcast(part, rank)
            return part

        with team.exclusive():
            form = self._agreed("gathering an array")
            return _assemble(form, fetch)

    def gather(self, root: int = 0) -> NDArray | None:
        """Collective: the whole value on `root`, and None on the other ranks."""
        if self._comm is None:
            return self.numpy()
        root = checked_root(root, self._comm.size)
        team = mpi_team(self._comm, self._form.timeout)

        def fetch(rank: int, shape: Shape) -> NDArray:
            if rank == root:
                return self._shard(rank)
            team.receive(part := np.empty(shape, form.dtype), rank)
            return part

        with team.exclusive():
            form = self._agreed(f"gathering an array to rank {root}")
            if team.rank == root:
                return _assemble(form, fetch)
            if team.rank in _contributors(form):
                team.send(np.asarray(self._shard(team.rank), order="C"), root)
        return None

    def item(self) -> Any:
        return self._only_element("item()").item()

    def __float__(self) -> float:
        return float(self._only_element("float()"))

    def __int__(self) -> int:
        return int(self._only_element("int()"))

    def __complex__(self) -> complex:
        return complex(self._only_element("complex()"))

    def __bool__(self) -> bool:
        return bool(self._only_element("bool()"))

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    __eq__, __ne__ = _comparison(operator.eq, "=="), _comparison(operator.ne, "!=")
    __lt__, __le__ = _comparison(operator.lt, "<"), _comparison(operator.le, "<=")
    __gt__, __ge__ = _comparison(operator.gt, ">"), _comparison(operator.ge, ">=")
    __hash__ = object.__hash__

    def __str__(self) -> str:
        """The values where this process has them all. It never communicates."""
        return str(next(iter(self._shards.values()))) if self._shards and self._is_whole() else repr(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        return np.array(self._whole("converting to a NumPy array"), dtype=dtype, copy=copy)

    def __repr__(self) -> str:
        return f"Array({self.dtype}{list(self.shape)}, {self.layout!r})"

    def _is_whole(self) -> bool:
        fitted = self._form.fitted
        return not (fitted.splits or fitted.partial)

    def _is_everywhere(self) -> bool:
        return self._is_whole() and (self._comm is None or self.layout.mesh.size == self._comm.size)

    def _whole(self, action: str) -> NDArray:
        if not self._is_everywhere():
            raise RunError(
                f"{action} needs the whole value on every rank, but this array is {self._form}. Call .numpy() on "
                "all ranks to gather it, read .local for this rank's shard, or give the output a B layout."
            )
        return self._shard(self._form.rank if self._comm else self.layout.mesh.ranks[0])

    def _only_element(self, action: str) -> NDArray:
        whole = self._whole(action)
        if whole.size != 1:
            raise ShapeError(f"{action} needs an array of one element, but this one is {self.shape}. Use .numpy().")
        return whole.reshape(())

    def _shard(self, rank: int) -> NDArray:
        if rank not in self._shards:
            raise ArgumentError(f"this array was given no shard for rank {rank}. Give one for each rank of its mesh.")
        return self._shards[rank][...]

    def _agreed(self, what: str) -> Form:
        """The form that the mesh's ranks have, as the others may not know its shape and dtype."""
        form, mesh = self._form, self.layout.mesh
        require_ranks(self.layout, form.comm)
        team = mpi_team(form.comm, form.timeout)
        origin = form.name + f" in run {self._run}" * bool(self._run)
        seen = team.allgather(what, (form.shape, form.dtype, form.fitted, origin), form.timeout)
        shape, dtype, layout, _ = seen[mesh.ranks[0]]
        if any(other[2] != layout for other in seen) or len({seen[rank] for rank in mesh.ranks}) > 1:
            described = group_ranks([f"{other[3]} {Form(*other[:3], None, 0)}".lstrip() for other in seen])
            listed = "; ".join(f"{name_ranks(ranks)}: {text}" for text, ranks in described.items())
            raise RunError(
                f"the ranks are gathering different arrays: {listed}. Gather them in one order on all ranks."
            )
        return form._replace(shape=shape, dtype=dtype)


def checked_root(root: int, size: int) -> int:
    if not isinstance(root, int | np.integer) or not 0 <= root < size:
        raise ArgumentError(f"root={root!r} is not a rank here. Give one from 0 to {size - 1}.")
    return operator.index(root)


def require_ranks(layout: Layout, comm: Comm | None) -> None:
    size = 1 if comm is None else comm.size
    if (needed := max(layout.mesh.ranks) + 1) > size:
        raise RunError(
            f"{layout.mesh!r} needs {needed} ranks, but there {'is' if size == 1 else 'are'} {size}. Launch with "
            f"mpirun -n {needed}, or for a simulation give every rank's shard to bx.from_shards."
        )


def _contributors(form: Form) -> list[int]:
    """One holder of each shard or addend that isn't empty, in mesh order."""
    layout, mesh = form.fitted, form.layout.mesh
    return [
        rank
        for position, rank in enumerate(mesh.ranks)
        if mesh.index_along(layout.replica_axes, position) == 0
        and 0 not in box_shape(layout.box(form.shape, rank) or ())
    ]


def _assemble(form: Form, fetch: Callable[[int, Shape], NDArray]) -> NDArray:
    """The whole value, from one shard at a time. Every rank adds in the same order, and so gets the same bits."""
    layout, mesh = form.fitted, form.layout.mesh
    whole = np.empty(form.shape, accumulator(form.dtype) if layout.partial else form.dtype)
    for rank in _contributors(form):
        box = layout.box(form.shape, rank) or ()
        part, place = fetch(rank, box_shape(box)), part_of(whole, box)
        if mesh.index_along(layout.partial_axes, mesh.positions[rank]) == 0:
            place[...] = part
        else:
            UFUNCS.get(layout.partial[0][1], np.add)(place, part.astype(whole.dtype, copy=False), out=place)
    if (averaged := mesh.count(axis for axis, reduction in layout.partial if reduction == "avg")) > 1:
        whole /= averaged
    return whole.astype(form.dtype, copy=False)
