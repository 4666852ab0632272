"""Fixed offsets for buffers with known lifetimes, in as little memory as can quickly be found."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Sequence
from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np

from boxing.errors import VerificationError

CACHE_LINE = 64
_FULLY_ALIGNED_BYTES = 1024
_WORD = 16
_GOOD_ENOUGH = 1.02
_MAX_FITTED_PIECES = 2000
"""Fitting by size is quadratic, so only this many of the largest pieces get it."""


class Piece(NamedTuple):
    """Bytes at `offset` in a block, in use from node `start` to node `end`, both included."""

    offset: int
    size: int
    start: int
    end: int
    between_runs: bool = False
    """Also in use from the end of one run to the start of the next."""


Block = tuple[Piece, ...]
"""Pieces that stay side by side, in rising order. None is empty, and there is at least one."""


class Arena(NamedTuple):
    offsets: list[int]
    size: int


def aligned(size: int, alignment: int = CACHE_LINE) -> int:
    return -(-size // alignment) * alignment


def _length(block: Block) -> int:
    return block[-1].offset + block[-1].size


def _alignment(length: int) -> int:
    """Small buffers are aligned only as their elements may need, since padding would outweigh them."""
    return CACHE_LINE if length >= _FULLY_ALIGNED_BYTES else min(length & -length, _WORD)


def live_bytes(blocks: Sequence[Block], nodes: int) -> list[int]:
    """Bytes in use at each node."""
    changes = [0] * (nodes + 1)
    for block in blocks:
        for _, size, start, end, _ in block:
            changes[min(max(start, 0), nodes - 1)] += size
            changes[min(max(end, 0) + 1, nodes)] -= size
    total = 0
    return [total := total + change for change in changes[:nodes]]


def pack(blocks: Sequence[Block], nodes: int) -> Arena:
    """Place the blocks of a program of `nodes` nodes."""
    offsets = [0] * len(blocks)
    lasting: list[int] = []
    passing: list[int] = []
    for index, block in enumerate(blocks):
        whole_run = all(piece.start < 0 and piece.end >= nodes for piece in block)
        (lasting if whole_run else passing).append(index)
    reused = _pack_passing([blocks[index] for index in passing], nodes)
    top = 0
    for index in sorted(lasting, key=lambda index: -_alignment(_length(blocks[index]))):
        length = _length(blocks[index])
        offsets[index] = aligned(top, _alignment(length))
        top = offsets[index] + length
    if passing:
        top = aligned(top, max(_alignment(_length(blocks[index])) for index in passing))
    for index, offset in zip(passing, reused.offsets):
        offsets[index] = top + offset
    return Arena(offsets, top + reused.size)


def _pack_passing(blocks: list[Block], nodes: int) -> Arena:
    swept = _sweep(blocks)
    if not blocks or swept.size <= _GOOD_ENOUGH * max(live_bytes(blocks, nodes + 1)):
        return swept
    by_size = sorted(range(len(blocks)), key=lambda index: -_length(blocks[index]))
    pieces = np.cumsum([len(blocks[index]) for index in by_size])
    count = int(np.searchsorted(pieces, _MAX_FITTED_PIECES, side="right"))
    large = _fit_in_order([blocks[index] for index in by_size[:count]])
    small = _sweep([blocks[index] for index in by_size[count:]])
    base = aligned(large.size) if small.size else large.size
    if base + small.size >= swept.size:
        return swept
    placed = dict(zip(by_size, large.offsets + [base + offset for offset in small.offsets]))
    return Arena([placed[index] for index in range(len(blocks))], base + small.size)


def _fit_in_order(blocks: list[Block]) -> Arena:
    """Put each block at the lowest offset where none of its pieces meets one already placed."""
    placed = np.zeros((5, sum(map(len, blocks))), np.int64)
    offsets, count, top = [], 0, 0
    for block in blocks:
        low, high, start, end, between_runs = placed[:, :count]
        barred_from, barred_to = [], []
        for piece in block:
            meets = (start <= piece.end) & (end >= piece.start)
            if piece.between_runs:
                meets |= between_runs > 0
            barred_from.append(low[meets] - (piece.offset + piece.size))
            barred_to.append(high[meets] - piece.offset)
        starts, stops = np.concatenate(barred_from), np.concatenate(barred_to)
        order, alignment = starts.argsort(), _alignment(_length(block))
        tries = -(-np.maximum.accumulate(np.concatenate([[0], stops[order]])) // alignment) * alignment
        offset = int(tries[np.append(tries[:-1] <= starts[order], True).argmax()])
        for piece in block:
            placed[:, count] = offset + piece.offset, offset + piece.offset + piece.size, *piece[2:]
            count += 1
        offsets.append(offset)
        top = max(top, offset + _length(block))
    return Arena(offsets, top)


class _Holes:
    """A best-fit allocator."""

    def __init__(self) -> None:
        self.top = 0
        self.by_size: list[tuple[int, int]] = []
        self.stop_of: dict[int, int] = {}
        self.start_of: dict[int, int] = {}

    def _remove(self, start: int) -> int:
        stop = self.stop_of.pop(start)
        del self.start_of[stop], self.by_size[bisect_left(self.by_size, (stop - start, start))]
        return stop

    def give(self, start: int, stop: int) -> None:
        if start == stop:
            return
        if start in self.start_of:
            start = self.start_of[start]
            self._remove(start)
        if stop in self.stop_of:
            stop = self._remove(stop)
        self.stop_of[start], self.start_of[stop] = stop, start
        insort(self.by_size, (stop - start, start))

    def take(self, length: int) -> int:
        alignment = _alignment(length)
        for wanted in length, length + alignment:
            at = bisect_left(self.by_size, (wanted, 0))
            if at < len(self.by_size):
                size, start = self.by_size[at]
                if aligned(start, alignment) + length <= start + size:
                    break
        else:
            start = self.start_of.get(self.top, self.top)
        offset = aligned(start, alignment)
        stop = max(self._remove(start) if start in self.stop_of else 0, offset + length)
        self.top = max(self.top, stop)
        self.give(start, offset)
        self.give(offset + length, stop)
        return offset


def _sweep(blocks: list[Block]) -> Arena:
    """Allocate and free in program order, each block as a whole."""
    # A donated input and an output meet between runs, which a sweep sees only if both start there.
    wraps = any(piece.start < 0 for block in blocks for piece in block)
    lives = sorted(
        (
            min([-1 if wraps and piece.between_runs else piece.start for piece in block]),
            -max([piece.end for piece in block]),
            index,
        )
        for index, block in enumerate(blocks)
    )
    holes, offsets = _Holes(), [0] * len(blocks)
    in_use: list[tuple[int, int, int]] = []
    for start, negative_end, index in lives:
        while in_use and in_use[0][0] < start:
            holes.give(*heappop(in_use)[1:])
        length = _length(blocks[index])
        offsets[index] = offset = holes.take(length)
        heappush(in_use, (-negative_end, offset, offset + length))
    return Arena(offsets, holes.top)


def check_disjoint(blocks: Sequence[Block], arena: Arena) -> None:
    """Raise if two pieces that are in use together share a byte, or one lies outside the arena."""
    lives = []
    for block, base in zip(blocks, arena.offsets):
        for offset, size, start, end, between_runs in block:
            lives.append((start, end, base + offset, base + offset + size))
            if between_runs and start >= 0:
                lives.append((-1, -1, base + offset, base + offset + size))
    spans = [(-1, 0), (arena.size, arena.size + 1)]
    endings: list[tuple[int, int]] = []
    for start, end, low, high in sorted(lives):
        while endings and endings[0][0] < start:
            del spans[bisect_left(spans, (heappop(endings)[1], 0))]
        at = bisect_left(spans, (low, high))
        if not 0 < at < len(spans) or spans[at - 1][1] > low or spans[at][0] < high:
            raise VerificationError(
                f"bytes {low} to {high} of an arena are not free at node {start}. This is a bug in boxing."
            )
        spans.insert(at, (low, high))
        heappush(endings, (end, low))
