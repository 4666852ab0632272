"""The values that users give for jagged and sparse inputs."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from boxing.errors import ArgumentError, DTypeError, ShapeError
from boxing.ir import Array, DType, Shape
from boxing.sparse.extra import import_extra


class Bags:
    """A batch of lists: the length of each, and all their values end to end. The arrays are not copied."""

    def __init__(self, lengths: Any, values: Any) -> None:
        self.lengths: Array = _vector(lengths, "lengths")
        self.values: Array = _vector(values, "values")
        if self.lengths.size and self.lengths.dtype.kind not in "iu":
            raise DTypeError(f"the bags' lengths are {self.lengths.dtype}. Give integers.")
        _offsets(self)

    @property
    def shape(self) -> Shape:
        return (len(self.lengths),)

    @property
    def dtype(self) -> DType:
        dtype: DType = self.values.dtype
        return dtype

    def __repr__(self) -> str:
        return f"Bags({len(self.lengths)} bags of {len(self.values)} {self.dtype} values)"


def _offsets(bags: Bags) -> Array:
    """Where each bag starts, and where the last one stops."""
    offsets = np.zeros(len(bags.lengths) + 1, np.int64)
    np.cumsum(bags.lengths, dtype=np.int64, out=offsets[1:])
    if bags.lengths.size and not 0 <= bags.lengths.min() <= bags.lengths.max() <= len(bags.values):
        raise ShapeError(f"a bag's length is negative, or more than all {len(bags.values)} values. Mend lengths.")
    if offsets[-1] != len(bags.values):
        raise ShapeError(
            f"the bags' lengths add up to {offsets[-1]}, but there are {len(bags.values)} values. "
            "Give Bags(lengths, values) each bag's length, not its offset."
        )
    return offsets


def flat_numbers(value: Any) -> Array | None:
    try:
        array = np.asarray(value)
    except ValueError:
        return None
    return array if array.ndim == 1 and array.dtype.kind in "biuf" and not np.ma.is_masked(value) else None


def _vector(value: Any, what: str) -> Array:
    if (array := flat_numbers(value)) is None:
        raise ShapeError(f"the bags' {what} are not a flat array of numbers. Give one, or pass a list of lists.")
    return array


def is_sparse(value: Any) -> bool:
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(value))


def is_ragged(value: Any) -> bool:
    return isinstance(value, Bags) or is_sparse(value)


def stored_count(value: Any) -> int:
    return int(value.values.size if isinstance(value, Bags) else value.nnz)


def stand_in(value: Any) -> Any:
    """For a ragged value, an array of its shape that takes no memory."""
    return np.broadcast_to(False, value.shape) if is_ragged(value) else value


class Block(NamedTuple):
    """Consecutive rows. `offsets` start at 0, and `columns` is empty for bags."""

    offsets: Array
    values: Array
    columns: Array

    def only(self, kept: Array) -> Block:
        """Bags with just the values where `kept` is True."""
        return self._replace(offsets=np.concatenate([[0], kept.cumsum()])[self.offsets], values=self.values[kept])


class GivenBags:
    """A `Bags`, or a sequence of sequences, checked against the declared dtype."""

    def __init__(self, value: Any, dtype: DType, what: str) -> None:
        self._bags = value if isinstance(value, Bags) else _from_lists(value, dtype, what)
        self.shape = self._bags.shape
        if self._bags.values.size:
            _require_dtype(self._bags.dtype, dtype, what)

    @cached_property
    def _offsets(self) -> Array:
        return _offsets(self._bags)

    def block(self, start: int, stop: int) -> Block:
        offsets = self._offsets[start : stop + 1]
        return Block(offsets - offsets[0], self._bags.values[offsets[0] : offsets[-1]], np.empty(0, np.int32))


def _from_lists(value: Any, dtype: DType, what: str) -> Bags:
    remedy = "Pass a list with a list for each bag, or bx.sparse.Bags(lengths, values)."
    if isinstance(value, str | bytes) or not (isinstance(value, Sequence | np.ndarray) and np.iterable(value)):
        raise DTypeError(f"{what} is a {type(value).__name__}. {remedy}")
    if isinstance(value, np.ma.MaskedArray):
        raise DTypeError(f"{what} is a masked array, whose mask would be lost. {remedy}")
    if isinstance(value, np.ndarray) and value.ndim == 2:
        return Bags(np.full(len(value), value.shape[1]), value.ravel())
    try:
        lengths = [len(bag) for bag in value]
        values = np.array([item for bag in value for item in bag])
    except (TypeError, ValueError):
        raise ShapeError(f"{what} is not a list of flat lists. {remedy}") from None
    if values.size and values.dtype.kind not in ("iuf" if dtype.kind == "f" else "iu"):
        raise DTypeError(f"{what} must hold {dtype}, but holds {values.dtype}. Convert its values.")
    typed = values.astype(dtype)
    if dtype.kind != "f" and (typed != values).any():
        raise DTypeError(
            f"{what} holds {values[typed != values][0]}, which doesn't fit {dtype}. Declare a wider dtype."
        )
    return Bags(np.array(lengths, np.int64), typed)


class GivenMatrix:
    """A scipy sparse matrix or array in any format. It is never changed."""

    def __init__(self, value: Any, dtype: DType, what: str) -> None:
        self._scipy, self._what = import_extra("scipy.sparse", "a csr_input"), what
        if not is_sparse(value):
            raise DTypeError(f"{what} is a {type(value).__name__}. Pass a sparse matrix: scipy.sparse.csr_array(x).")
        self._value, self.shape = value, value.shape
        if value.nnz:
            _require_dtype(value.dtype, dtype, what)

    @cached_property
    def _csr(self) -> Any:
        # scipy trusts these arrays, and its loops would write out of bounds.
        if self._value.format == "csc":
            self._require_wellformed(self._value.indptr, self._value.indices, self._value.data, self.shape[0])
        elif self._value.format == "coo":
            self._require_within(self._value.row, self.shape[0])
        return self._value.tocsr()

    def block(self, start: int, stop: int) -> Block:
        """With duplicates summed."""
        csr = self._csr
        offsets = csr.indptr[start : stop + 1]
        self._require_wellformed(offsets, csr.indices, csr.data, self.shape[1])
        stored = slice(offsets[0], offsets[-1])
        parts = csr.data[stored], csr.indices[stored], offsets - offsets[0]
        rows = self._scipy.csr_array(parts, (stop - start, self.shape[1]))
        if not rows.has_canonical_format:
            rows = rows.copy()
            rows.sum_duplicates()
        return Block(rows.indptr, rows.data, rows.indices)

    def _require_wellformed(self, offsets: Array, indices: Array, data: Array, length: int) -> None:
        if (np.diff(offsets, prepend=0, append=min(len(indices), len(data))) < 0).any():
            raise ArgumentError(f"{self._what} is malformed: its indptr doesn't rise within its data. Build it again.")
        self._require_within(indices[offsets[0] : offsets[-1]], length)

    def _require_within(self, indices: Array, length: int) -> None:
        if indices.size and not 0 <= indices.min() <= indices.max() < length:
            raise ArgumentError(f"{self._what} is malformed: it has an index outside {self.shape}. Build it again.")


def _require_dtype(given: DType, declared: DType, what: str) -> None:
    if given != declared:
        raise DTypeError(f'{what} must be {declared}, but is {given}. Convert it with .astype("{declared}").')


def shard_for(shards: Mapping[int, Any], rank: int, what: str, needed: Iterable[int]) -> Any:
    if shards.get(rank) is None:
        raise ArgumentError(
            f"{what} has no shard for rank {rank}. Give the whole value, or a dict with a shard for each of the "
            f"ranks {list(needed)}, even if that is empty."
        )
    return shards[rank]
