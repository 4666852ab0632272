"""From a value that the user gives for an input or a variable, to the shards of this process's ranks."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any

import numpy as np

from boxing.errors import ArgumentError, DTypeError, LayoutError, ShapeError, UnknownNameError
from boxing.frontend.array import Array
from boxing.frontend.deferred import DeferredArray
from boxing.ir import Array as NDArray
from boxing.ir import DType
from boxing.ir.spec import BFLOAT16, as_dtype
from boxing.layouts import box_shape, box_slices
from boxing.runtime.arrays.datasets import is_dataset
from boxing.runtime.arrays.shards import ArrayType, Shards
from boxing.runtime.execution.bound_plan import Buffers
from boxing.runtime.execution.memory import as_bytes
from boxing.runtime.job.team import Team
from boxing.runtime.job.world import name_ranks, same_ranks

_PYTHON_VALUES = (bool, int, float, complex, list, tuple)


class Port:
    """An input or a variable, with the memory of its shards in this process."""

    def __init__(self, kind: str, name: str, array_type: ArrayType, views: Buffers) -> None:
        self.type, self.views = array_type, views
        self.layout = array_type.fitted
        self.title = f'{kind} "{name}"'
        self._what = self.title if array_type.comm is None else f"{self.title} on rank {array_type.rank}"
        self.indices: dict[int, Any] = {
            rank: (*box_slices(self.layout.box(array_type.shape, rank) or ()), ...) for rank in views
        }

    def shards_of(self, value: Any) -> Buffers:
        """The parts of `value` that go into `views`. It checks the value, and copies and changes nothing."""
        if isinstance(value, DeferredArray) and self.type.comm is None:
            value = value.simulated
        if isinstance(value, Array):
            return self._from_storage(value.storage)
        if value is None and not self.views:
            return {}
        if self.layout.partial:
            raise LayoutError(
                f"{self._what} is {self.layout}, so a bare array could be the value or this rank's addend. "
                "Pass bx.from_local(addend, layout) or bx.from_shards(...)."
            )
        if type(value) in _PYTHON_VALUES:
            whole = self._typed(value)
        else:
            whole = value if is_dataset(value) and value.shape else _plain_array(value, self._what)
        if whole.shape != self.type.shape:
            is_shard = any(whole.shape == view.shape for view in self.views.values())
            raise ShapeError(
                f"{self._what} must be {self.type.shape}, but is {whole.shape}. "
                + (
                    "For this rank's shard, pass bx.from_local(shard, layout, shape)."
                    if is_shard
                    else "Pass the whole tensor."
                )
            )
        self._check_dtype(whole.dtype)
        return {rank: np.asarray(whole[index]) for rank, index in self.indices.items()}

    def write(self, shards: Buffers) -> None:
        for rank, shard in shards.items():
            self.views[rank][...] = shard

    def snapshot(self) -> Buffers:
        return {rank: view.copy() for rank, view in self.views.items()}

    def _from_storage(self, storage: Shards) -> Buffers:
        if not self.views:
            return {}
        given, array_type = storage.type, self.type
        if given[:4] == array_type[:4] and storage.buffers.keys() == self.views.keys():
            return storage.buffers
        if given.shape != array_type.shape:
            raise ShapeError(
                f"{self._what} must be {array_type.shape}, but is {given.shape}. Pass an array of that shape."
            )
        if given.layout is not array_type.layout and given.fitted != self.layout:
            raise LayoutError(
                f"{self._what} must lie as {self.layout!r}, but lies as {given.fitted!r}. "
                "Move it with bx.reshard(array, layout), or declare it with the array's .layout."
            )
        if given.comm is None or same_ranks(given.comm, array_type.comm):
            shards = {rank: storage.buffer(rank) for rank in self.views}
        else:
            shards = {rank: self._offered(given.offered or {}, rank) for rank in self.views}
        for shard in shards.values():
            self._check_dtype(shard.dtype)
        return shards

    def _offered(self, offered: Mapping[int | None, NDArray], rank: int) -> NDArray:
        shard = offered.get(rank, offered.get(None) if len(self.views) == 1 else None)
        if shard is None or shard.shape != box_shape(self.layout.box(self.type.shape, rank) or ()):
            raise ArgumentError(
                f"{self._what} needs the shard of rank {rank}, but the array lies on another communicator. "
                "Make it with the plan's comm=, or for a simulation pass its .numpy()."
            )
        return shard

    def _check_dtype(self, dtype: DType) -> None:
        expected = self.type.dtype
        if dtype != expected and (dtype.isnative or dtype.newbyteorder() != expected):
            raise DTypeError(f'{self._what} must be {expected}, but is {dtype}. Convert it with .astype("{expected}").')

    def _typed(self, value: Any) -> NDArray:
        """Python's numbers have no width, so they take the declared dtype if they are of its kind and fit."""
        dtype, natural = self.type.dtype, _plain_array(value, self._what)
        kinds, kind = "biufc", "f" if dtype == BFLOAT16 else dtype.kind.replace("i", "u")
        if natural.size and natural.dtype.kind not in kinds[: kinds.index(kind) + 1]:
            self._check_dtype(natural.dtype)
        try:
            return np.array(value, dtype)
        except OverflowError as error:
            raise DTypeError(f"{self._what} doesn't fit its dtype: {error}. Declare a wider one.") from None


def _plain_array(value: Any, what: str) -> NDArray:
    if isinstance(value, np.ma.MaskedArray):
        raise DTypeError(f"{what} is a masked array, whose mask would be lost. Pass its .filled(value).")
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ShapeError(f"{what} is not an array: {error}") from None
    if array.dtype == object and not array.ndim:
        raise DTypeError(f"{what} is {'None' if value is None else f'a {type(value).__name__}'}. Pass a NumPy array.")
    return array


def as_ndarray(value: Any, what: str) -> NDArray:
    """With a dtype that tensors can have. It is a copy only if the byte order was foreign."""
    array = _plain_array(value, what)
    return array.astype(as_dtype(array.dtype), copy=False)


def unknown_name(kind: str, name: object, known: Iterable[str]) -> UnknownNameError:
    names = list(known)
    shown = ", ".join(f'"{other}"' for other in get_close_matches(str(name), names) or names[:12])
    return UnknownNameError(
        f'the plan has no {kind} "{name}". ' + (f"Did you mean {shown}?" if names else "It has none.")
    )


def check_replicas(port: Port, shards: Buffers, team: Team) -> None:
    """Collective if the layout has replicas: raise on every rank unless they hold the same bits."""
    layout, mesh = port.layout, port.layout.mesh
    if not layout.replica_axes:
        return
    mine = {rank: _digest(shard, port.type.dtype) for rank, shard in shards.items()}
    digests = {
        rank: digest
        for found in team.allgather(f"comparing the copies of {port.title}", mine, port.type.timeout)
        for rank, digest in found.items()
    }
    for first, *others in mesh.groups(layout.replica_axes):
        if differing := [rank for rank in others if digests[rank] != digests[first]]:
            axes = ", ".join(mesh.names[axis] for axis in layout.replica_axes)
            raise ArgumentError(
                f"{port.title} is B along {axes}, but its value on {name_ranks(differing)} differs from that on rank "
                f"{first}. Give every rank the same value: use one seed, or bx.from_root."
            )


def _digest(shard: NDArray, dtype: DType) -> bytes:
    dense = np.asarray(shard, dtype, order="C")
    # The padding bytes of long doubles are arbitrary.
    return hashlib.sha256(as_bytes(dense.astype(str) if dtype.char in "gG" else dense).data).digest()
