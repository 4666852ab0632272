"""FBGEMM's block_bucketize_sparse_features on NumPy arrays: the argument checks and routing tables."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from boxing.errors import ArgumentError, DTypeError, ShapeError
from boxing.sparse.extra import import_extra

Array = NDArray[Any]

MAX_BUCKETS = 2**24


class Bucketized(NamedTuple):
    new_lengths: Array
    new_indices: Array
    new_weights: Array | None
    new_pos: Array | None
    unbucketize_permute: Array | None


class Routing(NamedTuple):
    """Per feature: an id below `limit` is local to its bucket's edge, and any other is divided by `cycle`."""

    edges: Array
    limits: Array
    cycles: Array


def block_bucketize_sparse_features(
    lengths: ArrayLike,
    indices: ArrayLike,
    bucketize_pos: bool,
    sequence: bool,
    block_sizes: ArrayLike,
    my_size: int,
    weights: ArrayLike | None = None,
    batch_size_per_feature: ArrayLike | None = None,
    max_B: int = -1,
    block_bucketize_pos: Sequence[ArrayLike] | Array | None = None,
    keep_orig_idx: bool = False,
    total_num_blocks: ArrayLike | None = None,
    keep_orig_idx_per_feature: ArrayLike | None = None,
) -> Bucketized:
    """Regroup bags of ids by the bucket that owns each id, as FBGEMM's CPU operator of this name does.

    Args:
        lengths: int32 or int64 size of every bag, feature by feature.
        indices: int32 or int64 ids of all bags, end to end.
        bucketize_pos: Whether to return `new_pos`.
        sequence: Whether to return `unbucketize_permute`.
        block_sizes: Ids per block, for each feature. 0 means raw ids, which are dealt out by remainder.
        my_size: The number of buckets, at most 2**24.
        weights: One float32 or float64 for each id.
        batch_size_per_feature: Each feature's number of bags, where they differ.
        max_B: Ignored: only FBGEMM's CUDA kernel needs it.
        block_bucketize_pos: For uneven buckets, each feature's `my_size + 1` boundaries, rising from 0.
        keep_orig_idx: Whether ids keep their values, instead of becoming local to their bucket.
        total_num_blocks: Each feature's number of blocks, where a bucket owns several.
        keep_orig_idx_per_feature: `keep_orig_idx` for each feature, in its place.

    Returns:
        `new_lengths` (the bags' sizes in bucket 0, then in bucket 1, ...), `new_indices`, `new_weights`,
        `new_pos` (where each id stood in its bag) and `unbucketize_permute` (where each input id went).
        Those not asked for are None. Ids keep their order within a bucket.

    An id that is negative or past the last block is no error. It is read as unsigned and dealt out by
    remainder, so its local id may lie outside its bucket's rows.
    """
    kernels = import_extra("boxing.sparse.bucketize_kernels", "block_bucketize_sparse_features")
    lengths = _vector("lengths", lengths, ("int32", "int64"))
    indices = _vector("indices", indices, ("int32", "int64"))
    size = _bucket_count(my_size)
    blocks = _counts("block_sizes", block_sizes, None)
    bags = _offsets("lengths", lengths, len(indices), "ids in indices")
    features = _feature_offsets(batch_size_per_feature, len(blocks), len(lengths))
    keep = _kept(keep_orig_idx, keep_orig_idx_per_feature, len(blocks))
    if weights is not None:
        weights = _vector("weights", weights, ("float32", "float64"))
        if len(weights) != len(indices):
            raise ShapeError(f"there are {len(weights)} weights for {len(indices)} ids. Give one for each.")
    if (sequence or bucketize_pos) and len(indices) - 1 > np.iinfo(indices.dtype).max:
        raise ArgumentError(f"positions among {len(indices)} ids overflow int32. Make indices int64.")

    cycles: Array = np.full(len(blocks), size, np.int64)
    if total_num_blocks is not None:
        cycles = _counts("total_num_blocks", total_num_blocks, len(blocks), least=1)
    boundaries = _boundaries(block_bucketize_pos, len(blocks), size)
    if boundaries is None:
        routing = _even_routing(blocks, cycles, size, indices.dtype)
    else:
        routing = _uneven_routing(blocks, cycles, boundaries, indices.dtype)
    edges, limits, cycles = (table.view(np.uint64) for table in routing)

    ids = indices.view(f"u{indices.itemsize}")
    buckets = np.empty(len(ids), np.uint8 if size <= 256 else np.uint32)
    if boundaries is None:
        kernels.route_even(ids, bags[features], limits, cycles, np.uint64(size), buckets)
    else:
        kernels.route_uneven(ids, bags[features], limits, cycles, edges, buckets)
    slots = kernels.first_slots(buckets, size)

    new_ids = np.empty_like(ids)
    new_lengths = np.zeros((size, len(lengths)), lengths.dtype)
    kernels.deal_ids(ids, buckets, features, bags, limits, cycles, edges, keep, slots.copy(), new_ids, new_lengths)
    new_weights = new_pos = permute = None
    if weights is not None:
        kernels.deal(weights, buckets, slots.copy(), new_weights := np.empty_like(weights))
    if bucketize_pos:
        kernels.deal_positions(bags, buckets, slots.copy(), new_pos := np.empty_like(indices))
    if sequence:
        kernels.list_slots(buckets, slots.copy(), permute := np.empty_like(indices))
    return Bucketized(new_lengths.ravel(), new_ids.view(indices.dtype), new_weights, new_pos, permute)


def _even_routing(blocks: Array, cycles: Array, size: int, dtype: np.dtype[Any]) -> Routing:
    if (feature := _first(cycles % size != 0)) is not None:
        raise ArgumentError(
            f"total_num_blocks[{feature}] is {cycles[feature]}, but must be a multiple of my_size ({size}). "
            "Round it up, or give block_bucketize_pos."
        )
    _check_product(np.maximum(blocks, 1), cycles, dtype, "block size times its number of blocks")
    limits = blocks * cycles
    return Routing(np.outer(limits // size, np.arange(size + 1)), limits, cycles)


def _uneven_routing(blocks: Array, cycles: Array, edges: Array, dtype: np.dtype[Any]) -> Routing:
    raw, ends = blocks == 0, edges[:, -1]
    if (feature := _first(raw & (ends == 0))) is not None:
        raise ArgumentError(
            f"block_bucketize_pos[{feature}] is all zeros, so no bucket can take that feature's raw ids "
            "(its block size is 0). Make the last boundary positive."
        )
    _check_product(ends, np.where(raw, cycles, 1), dtype, "last boundary (times its blocks, for raw ids)")
    return Routing(edges, np.where(raw, 0, ends), np.where(raw, cycles, edges.shape[1] - 1))


def _check_product(values: Array, factors: Array, dtype: np.dtype[Any], what: str) -> None:
    if (feature := _first(values > np.iinfo(dtype).max // factors)) is not None:
        remedy = "Make indices int64." if dtype == np.int32 else "Use smaller blocks."
        raise ArgumentError(
            f"feature {feature}'s {what} is {int(values[feature]) * int(factors[feature])}, "
            f"which overflows {dtype}, the dtype of indices. {remedy}"
        )


def _boundaries(rows: Sequence[ArrayLike] | Array | None, features: int, size: int) -> Array | None:
    name = "block_bucketize_pos"
    if rows is None or (np.iterable(rows) and len(rows) == 0):
        return None
    edges = _array(name, rows)
    if edges.shape != (features, size + 1):
        raise ShapeError(
            f"{name} has shape {edges.shape}. Give my_size + 1 = {size + 1} boundaries "
            f"for each of the {features} features in block_sizes."
        )
    edges = _integers(name, edges)
    if (feature := _first(edges[:, 0] != 0)) is not None:
        raise ArgumentError(f"{name}[{feature}] starts at {edges[feature, 0]}. Start it at 0.")
    if (fall := _first(edges[:, 1:] < edges[:, :-1])) is not None:
        feature, at = divmod(fall, size)
        raise ArgumentError(
            f"{name}[{feature}] falls from {edges[feature, at]} to {edges[feature, at + 1]}. Sort the boundaries."
        )
    return edges


def _bucket_count(my_size: int) -> int:
    try:
        size = operator.index(my_size)
    except TypeError:
        raise DTypeError(f"my_size is {my_size!r}. Give the number of buckets as an integer.") from None
    if not 1 <= size <= MAX_BUCKETS:
        raise ArgumentError(f"my_size is {size}. Give a number of buckets from 1 to {MAX_BUCKETS}.")
    return size


def _feature_offsets(batch_sizes: ArrayLike | None, features: int, bags: int) -> Array:
    name = "batch_size_per_feature"
    if batch_sizes is not None:
        return _offsets(name, _counts(name, batch_sizes, features), bags, "bags in lengths")
    batch = bags // max(features, 1)
    if batch * features != bags:
        raise ShapeError(
            f"the {bags} bags in lengths don't divide among the {features} features in block_sizes. "
            f"Give each feature as many bags, or give {name}."
        )
    return np.arange(features + 1) * batch


def _offsets(name: str, counts: Array, total: int, of_what: str) -> Array:
    _check_at_least(name, counts, 0)
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, dtype=np.int64, out=offsets[1:])
    # A sum that wraps round passes through a negative offset.
    if offsets[-1] != total or offsets.min() < 0:
        raise ShapeError(f"{name} sums to {sum(counts.tolist())}, but there are {total} {of_what}. Make them agree.")
    return offsets


def _kept(everywhere: bool, per_feature: ArrayLike | None, features: int) -> Array:
    if per_feature is None:
        return np.full(features, bool(everywhere))
    keep = _vector("keep_orig_idx_per_feature", per_feature, ("bool",))
    _check_per_feature("keep_orig_idx_per_feature", keep, features)
    return keep.copy()


def _counts(name: str, value: ArrayLike, features: int | None, least: int = 0) -> Array:
    """One int64 for each feature, from integers of any dtype."""
    counts = _array(name, value)
    _check_per_feature(name, counts, counts.size if features is None else features)
    counts = _integers(name, counts)
    _check_at_least(name, counts, least)
    return counts


def _vector(name: str, value: ArrayLike, dtypes: tuple[str, ...]) -> Array:
    array = _array(name, value)
    if array.ndim != 1:
        raise ShapeError(f"{name} has shape {array.shape}. Give a flat array.")
    # An empty list has no dtype of its own.
    dtype = dtypes[-1] if array.size == 0 and isinstance(value, Sequence) else array.dtype.name
    if dtype not in dtypes:
        raise DTypeError(f"{name} is {array.dtype}. Convert it to {' or '.join(dtypes)} with astype.")
    # numba compiles writable and read-only arguments separately; this way one version serves both.
    array = np.require(array, dtype, ["C", "A"]).view()
    array.flags.writeable = False
    return array


def _array(name: str, value: Any) -> Array:
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ShapeError(f"{name} is ragged. Give all its rows one length.") from error


def _integers(name: str, array: Array) -> Array:
    if array.size and (array.dtype.kind not in "iu" or array.max() > np.iinfo(np.int64).max):
        raise DTypeError(f"{name} is {array.dtype}. Give integers that fit int64.")
    return array.astype(np.int64, order="C")


def _check_per_feature(name: str, array: Array, features: int) -> None:
    if array.shape != (features,):
        raise ShapeError(f"{name} has shape {array.shape}. Give one value per feature: shape ({features},).")


def _check_at_least(name: str, array: Array, least: int) -> None:
    if (at := _first(array < least)) is not None:
        raise ArgumentError(f"{name}[{at}] is {array[at]}. It must be at least {least}.")


def _first(mask: Array) -> int | None:
    return int(mask.argmax()) if mask.any() else None
