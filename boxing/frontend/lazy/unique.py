"""`np.unique` and its kin. Each rank finds its own distinct values, and only those are merged."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from boxing.frontend.lazy.computing import whole_value
from boxing.frontend.lazy.handles import Handle, local
from boxing.frontend.lazy.rows import Rows
from boxing.frontend.lazy.selections import at_once
from boxing.frontend.traces.versions import SMALL

_INDEX = np.dtype(np.intp)


def _unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    if not isinstance(ar, Handle) or not ar.ndim or (axis is not None and ar.ndim > 1):
        return NotImplemented
    rows, flags = Rows.of(ar, 0), (return_index, return_inverse, return_counts)
    found: dict[int, list[Any]] = {}
    for rank, shard in rows.shards((ar, 0))[0].items():
        own: Any = np.unique(shard, *flags, equal_nan=equal_nan)  # type: ignore[call-overload]
        rest = iter(own if any(flags) else [own])
        found[rank] = [next(rest) if flag else None for flag in (True, *flags)]
        if return_index:
            found[rank][1] += rows.pieces[rows.piece_of(rank)][0] * math.prod(ar.shape[1:])
    cut = rows.recut({rank: len(each[0]) for rank, each in found.items()})

    def joined(number: int, dtype: Any = _INDEX) -> Any:
        array = cut.array({rank: each[number] for rank, each in found.items()}, (cut.length,), dtype)
        return local(np.array(whole_value(array)), ar.session) if cut.length <= SMALL else array

    candidates = joined(0, ar.dtype)
    order = np.argsort(candidates, kind="stable") if any(flags) else None
    ranked = np.sort(candidates) if order is None else candidates[order]
    is_first = np.ones_like(ranked, bool)
    is_first[1:] = ranked[1:] != ranked[:-1]
    if equal_nan and ar.dtype.kind not in "biu":
        is_first[1:] &= ~np.isnan(ranked[:-1])
    results = [ranked[is_first]]
    if return_index:
        results.append(joined(1)[order][is_first])
    if return_inverse:
        groups = np.zeros_like(order)
        groups[order] = np.cumsum(is_first) - 1
        (own,) = cut.shards((groups, 0))
        inverse = {rank: own[rank][each[2]] for rank, each in found.items()}
        results.append(rows.array(inverse, ar.shape, _INDEX))
    if return_counts:
        counts = joined(3)[order]
        results.append(np.diff((np.cumsum(counts) - counts)[is_first], append=ar.size))
    return tuple(results) if any(flags) else results[0]


def _named(function: Any, **flags: bool) -> None:
    kind = type(function(np.zeros(1)))
    at_once(function, lambda x: kind(*np.unique(x, **flags, equal_nan=False)))  # type: ignore[call-overload]


at_once(np.unique, _unique)
at_once(np.unique_values, lambda x: np.unique(x, equal_nan=False))
_named(np.unique_counts, return_counts=True)
_named(np.unique_inverse, return_inverse=True)
_named(np.unique_all, return_index=True, return_inverse=True, return_counts=True)
at_once(np.union1d, lambda ar1, ar2: np.unique(np.concatenate([np.unique(ar1), np.unique(ar2)])))


def _filtered(first: Any, second: Any, invert: bool, assume_unique: bool) -> Any:
    values = np.ravel(first) if assume_unique else np.unique(first)
    return np.compress(np.isin(values, np.unique(second), invert=invert), values)


at_once(np.setdiff1d, lambda ar1, ar2, assume_unique=False: _filtered(ar1, ar2, True, assume_unique))
at_once(
    np.intersect1d,
    lambda ar1, ar2, assume_unique=False, return_indices=False: (
        NotImplemented if return_indices else _filtered(ar1, ar2, False, False).astype(np.result_type(ar1, ar2))
    ),
)
