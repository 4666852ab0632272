"""Attention on one rank's shards, a block of scores at a time, with a running softmax as in FlashAttention."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np

from boxing.ir import Array, DType, Shape, Shard

BLOCK_ROWS = 192
BLOCK_BYTES = 384 << 10
"""Of one block of scores. The backward pass keeps two in the second-level cache."""
_CACHE_LINE = 64


class Arithmetic:
    """What is done to a block. Scores are contiguous, and the other arrays have one number for each of their rows."""

    def matmul(self, left: Array, right: Array, out: Array) -> None:
        np.matmul(left, right, out)

    def exponentiate(self, scores: Array, peaks: Array, sums: Array) -> None:
        """Raise `peaks` to the rows' maxima, turn `scores` into `exp(scores - peaks)`, and sum those."""
        np.maximum(peaks, scores.max(-1, keepdims=True), out=peaks)
        np.exp(np.subtract(scores, peaks, scores), scores)
        scores.sum(-1, keepdims=True, out=sums)

    def differentiate(self, scores: Array, grads: Array, log_sums: Array, means: Array) -> None:
        """Turn `scores` into weights, and the weights' gradients into the scores'."""
        np.exp(np.subtract(scores, log_sums, scores), scores)
        np.multiply(np.subtract(grads, means, grads), scores, grads)


class Scoring(NamedTuple):
    scale: float
    group: int
    """Query heads for each key head."""
    lookahead: int | None
    """Under a causal mask, query i sees the keys up to i + lookahead."""
    masked: bool


class _Band(NamedTuple):
    """Some queries of some heads, and all the keys that they may read."""

    by_query: list[Array]
    """Each is (..., key heads, group, queries, width)."""
    by_key: list[Array]
    """Each is (..., key heads, keys, width)."""
    mask: Array | None
    last_key: int | None
    """The last that the first query sees."""
    columns: int


def forward(scoring: Scoring, steps: Arithmetic, shard: Shard, args: Sequence[Array], outs: Sequence[Array]) -> None:
    """From q, k, v and perhaps a mask: the result, and the log of each row's sum of weights."""
    (q, k, v, *mask), (out, log_sums) = args, outs
    dtype, scratch = log_sums.dtype, _Scratch(log_sums.dtype)
    for band in _bands(scoring, shard, [q, out, log_sums[..., None]], [k, v], mask, dtype):
        queries, results, logs = band.by_query
        queries = _stacked(queries, dtype, scoring.scale)
        rows = queries.shape[:-1]
        # An imaginary key with the lowest score and a value of 0 vanishes beside any other. It keeps NaN out of rows
        # that see no key.
        peaks, totals = np.full((*rows, 1), np.finfo(dtype).min, dtype), np.ones((*rows, 1), dtype)
        mixed = np.zeros((*rows, v.shape[-1]), dtype)
        sums, part = np.empty_like(totals), np.empty_like(mixed)
        for span, _, scores in _scores(band, queries, steps, scratch):
            shrink = peaks.copy()
            steps.exponentiate(scores, peaks, sums)
            with np.errstate(over="ignore"):
                np.exp(np.subtract(shrink, peaks, shrink), shrink)
            steps.matmul(scores, _matrices(band.by_key[1][..., span, :], dtype), part)
            for running, new in (totals, sums), (mixed, part):
                running *= shrink
                running += new
        results[...] = np.divide(mixed, totals, mixed).reshape(results.shape)
        logs[...] = (np.log(totals) + peaks).reshape(logs.shape)


def backward(scoring: Scoring, steps: Arithmetic, shard: Shard, args: Sequence[Array], outs: Sequence[Array]) -> None:
    """The gradients of q, k and v. `means` is each row's dot product of the result with its gradient."""
    (q, k, v, grad, log_sums, means, *mask), (dq, dk, dv) = args, outs
    dtype = dq.dtype
    scratch, grad_scratch, key_scratch = _Scratch(dtype), _Scratch(dtype), _Scratch(dtype)
    dk.fill(0)
    dv.fill(0)
    by_query = [q, grad, log_sums[..., None], means[..., None], dq]
    for band in _bands(scoring, shard, by_query, [k, v, dk, dv], mask, dtype):
        queries = _stacked(band.by_query[0], dtype, scoring.scale)
        grads, logs, row_means = (_stacked(each, dtype) for each in band.by_query[1:4])
        total, part = np.zeros_like(queries), np.empty_like(queries)
        for span, keys, weights in _scores(band, queries, steps, scratch):
            values, key_grads, value_grads = (each[..., span, :] for each in band.by_key[1:])
            score_grads = grad_scratch.shaped(weights.shape)
            steps.matmul(grads, _matrices(values, dtype).mT, score_grads)
            steps.differentiate(weights, score_grads, logs, row_means)
            for left, right, target in (weights, grads, value_grads), (score_grads, queries, key_grads):
                steps.matmul(left.mT, right, term := key_scratch.shaped(target.shape))
                target += term
            steps.matmul(score_grads, keys, part)
            total += part
        np.multiply(total.reshape(band.by_query[4].shape), scoring.scale, band.by_query[4])


class _Scratch:
    """Memory that the blocks share, so that it stays in the cache."""

    def __init__(self, dtype: DType) -> None:
        self._memory = np.empty(0, dtype)

    def shaped(self, shape: Shape) -> Array:
        size = math.prod(shape)
        if size > self._memory.size:
            memory = np.empty(size + _CACHE_LINE, self._memory.dtype)
            self._memory = memory[-memory.ctypes.data % _CACHE_LINE // memory.itemsize :]
        return self._memory[:size].reshape(shape)


def _stacked(x: Array, dtype: DType, scale: float = 1.0) -> Array:
    """A contiguous copy, with the heads of a group one below the other so that they share each product."""
    *stack, group, rows, width = x.shape
    return np.multiply(x, scale, dtype=dtype, order="C").reshape(*stack, group * rows, width)


def _suits_products(x: Array, dtype: DType) -> bool:
    return bool(x.dtype == dtype and x.strides[-1] == x.itemsize and x.strides[-2] >= x.shape[-1] * x.itemsize)


def _matrices(x: Array, dtype: DType) -> Array:
    return x if _suits_products(x, dtype) else x.astype(dtype, order="C")


def _scores(band: _Band, queries: Array, steps: Arithmetic, scratch: _Scratch) -> Iterator[tuple[slice, Array, Array]]:
    """For each block of keys that some query sees: its span, the keys, and scores that are -inf where masked."""
    grouped, count = band.by_query[0].shape[:-1], band.by_key[0].shape[-2]
    if band.last_key is not None:
        count = min(count, band.last_key + grouped[-1])
    for start in range(0, count, band.columns):
        span = slice(start, min(start + band.columns, count))
        seen = None if band.mask is None else _unrepeated(band.mask[..., span])
        if seen is not None and not seen.any():
            continue
        keys, width = _matrices(band.by_key[0][..., span, :], queries.dtype), span.stop - start
        scores = scratch.shaped((*queries.shape[:-1], width))
        steps.matmul(queries, keys.mT, scores)
        if seen is not None and not seen.all():
            np.copyto(scores.reshape(*grouped, width), -np.inf, where=~seen)
        if band.last_key is not None and (first := max(band.last_key + 1 - start, 0)) < width:
            later = _later(grouped[-1], width - first, band.last_key - start - first)
            np.copyto(scores.reshape(*grouped, width)[..., first:], -np.inf, where=later)
        yield span, keys, scores


@lru_cache(maxsize=32)
def _later(rows: int, columns: int, diagonal: int) -> Array:
    return ~np.tri(rows, columns, diagonal, bool)


def _unrepeated(x: Array) -> Array:
    return x[tuple(slice(None if stride else 1) for stride in x.strides)]


def _bands(
    scoring: Scoring, shard: Shard, by_query: list[Array], by_key: list[Array], mask: list[Array], dtype: DType
) -> Iterator[_Band]:
    query_box, key_box = shard.args[:2]
    (queries, keys), (first_key, end_key) = (by_query[0].shape[-2], by_key[0].shape[-2]), key_box[-2]
    if not math.prod(by_query[0].shape[:-1]):
        return
    if mask:
        # In a ring, a rank has its queries' mask for all the keys.
        own = mask[0] if mask[0].shape[-1] in (1, keys) else mask[0][..., first_key:end_key]
        mask = [np.broadcast_to(own, (*by_query[0].shape[:-1], keys))]
    # Keys that need converting are copied a block at a time, so they count towards its size.
    copied = max((x.shape[-1] for x in by_key[:2] if not _suits_products(x, dtype)), default=0)
    block = BLOCK_BYTES // dtype.itemsize
    for heads, key_heads, group in _head_runs(query_box[-3], key_box[-3][0], scoring.group):
        grouped = [_grouped(each[..., heads, :, :], group) for each in by_query + mask]
        shared = [each[..., key_heads, :, :] for each in by_key]
        rows = min(queries, max(BLOCK_ROWS // group, 1))
        height = max(group * rows, copied, *(x.shape[-1] for x in by_key[2:]))
        columns = max(min(keys, block // height), 1)
        for stack in _stacks(shared[0].shape[:-2], block // (height * max(columns, by_query[0].shape[-1]))):
            for top in range(0, queries, rows):
                parts = [each[stack][..., top : top + rows, :] for each in grouped]
                last = None if scoring.lookahead is None else query_box[-2][0] + top + scoring.lookahead - first_key
                seen = parts.pop() if mask else None
                yield _Band(parts, [each[stack] for each in shared], seen, last, columns)


def _head_runs(heads: tuple[int, int], first_key_head: int, group: int) -> Iterator[tuple[slice, slice, int]]:
    """Local query heads, their key heads, and how many share each. A shard may begin or end inside a group."""
    first, end = heads
    cuts = {first, min(-(-first // group) * group, end), max(end // group * group, first), end}
    for start, stop in pairwise(sorted(cuts)):
        key_heads = slice(start // group - first_key_head, -(-stop // group) - first_key_head)
        yield slice(start - first, stop - first), key_heads, min(group, stop - start)


def _grouped(x: Array, group: int) -> Array:
    return x.reshape(*x.shape[:-3], x.shape[-3] // group, group, *x.shape[-2:])


def _stacks(shape: Shape, limit: int) -> Iterator[Any]:
    """Indices that cover `shape` with at most `limit` elements each, and at least one."""
    cuts = []
    for length in reversed(shape):
        step = min(max(limit, 1), length)
        cuts.append([slice(start, start + step) for start in range(0, length, step)])
        limit //= length
    return product(*reversed(cuts))
