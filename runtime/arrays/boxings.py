"""Boxings of arrays that lie whole in shared memory. With nothing to reduce, one is a wait and a view."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from boxing.ir import Array, Spec
from boxing.layouts import Layout, box_shape, box_slices, intersect
from boxing.layouts.boxes import divide
from boxing.layouts.strided import Strided
from boxing.layouts.volumes import all_dense
from boxing.runtime.arrays.pool import Pool
from boxing.runtime.arrays.shards import ArrayType, Shards
from boxing.runtime.arrays.shared_pool import BOXING, Claim, SharedPool
from boxing.runtime.execution.binding import Reducer
from boxing.schedule.collective import Hop
from boxing.schedule.steps import Reduce

WISH_RUNS = 4
"""After a result is boxed, so many more runs of its function make theirs in shared memory."""


class Housing:
    """Where one rank's shard of a tensor lies in a claim."""

    def __init__(self, spec: Spec, layout: Layout, rank: int) -> None:
        mesh, self.rank, self.box = layout.mesh, rank, layout.box(spec.shape, rank)
        self.addends, self.dtype = mesh.count(layout.partial_axes), spec.dtype
        self.shape = (self.addends, *spec.shape) if layout.partial else spec.shape
        self.size = math.prod(self.shape) * spec.dtype.itemsize
        self.is_dense = all_dense(layout, spec.shape)
        self.is_writable = self.is_dense and not layout.replica_axes
        """Whether a plan can make the tensor there."""
        self.addend, self.is_first = 0, False
        self.index: Any = None
        if self.box is not None:
            self.addend = int(mesh.index_along(layout.partial_axes, mesh.positions[rank]))
            self.is_first = not mesh.index_along(layout.replica_axes, mesh.positions[rank])
            self.index = (*[self.addend][: len(layout.partial)], *box_slices(self.box))
            view = Strided.dense(spec.shape, self.addend * spec.size).slice(box_slices(self.box))
            self.span = view.offset * spec.dtype.itemsize, (view.offset + view.size) * spec.dtype.itemsize
            """Its bytes, if it is dense."""

    def show(self, shards: Shards, claim: Claim) -> Shards:
        """Make `shards` a view. It is read-only, which keeps a plan from writing there unless the pool allows it."""
        shards.claim = claim
        if self.index is not None:
            view = claim.whole[self.index]
            view.setflags(write=False)
            shards.buffers = {self.rank: view}
        return shards


class SharedBoxing:
    """One rank's part in a hop whose target has nothing pending."""

    def __init__(self, hop: Hop, name: str, result: ArrayType) -> None:
        """Boxings of one source have one `name`."""
        spec, rank = hop.spec, result.rank
        self.name, self.type, self.hop = name, result, Hop(spec, hop.source, result.fitted)
        self.source, self.target = Housing(spec, hop.source, rank), Housing(spec, result.fitted, rank)
        self.step = None
        if not hop.source.partial:
            return
        self.step = Reduce(hop.source.partial[0][1], (), None)  # type: ignore[arg-type]
        self.scatters = _only_scatters(self.hop)
        """Whether each rank reduces just what it is to hold, which then needs no shared memory."""
        self.share = self.target.box if self.scatters else None
        if not self.scatters and self.source.is_first:
            self.share = _share_of(self.source)

    def reduce(self, reducer: Reducer, stack: Array, target: Array) -> None:
        assert self.step is not None and self.share is not None
        reducer.bind(self.step, list(stack[(slice(None), *box_slices(self.share))]), target)()


def _only_scatters(hop: Hop) -> bool:
    spec, source, target = hop
    boxes = [(source.box(spec.shape, rank), target.box(spec.shape, rank)) for rank in target.mesh.ranks]
    return not target.replica_axes and all(
        new is not None and old is not None and (0 in box_shape(new) or intersect(old, new) == new)
        for old, new in boxes
    )


def _share_of(source: Housing) -> Any:
    """A part of the rank's box, cut along the first dim that is long enough to cut evenly."""
    assert source.box is not None
    lengths = box_shape(source.box)
    even = [dim for dim, length in enumerate(lengths) if length % source.addends == 0 or length > 16 * source.addends]
    dim = even[0] if even else lengths.index(max(lengths))
    return (*source.box[:dim], divide(source.box[dim], source.addends)[source.addend], *source.box[dim + 1 :])


class Boxer:
    def __init__(self, pool: SharedPool, private: Pool, timeout: float | None) -> None:
        self._pool, self._private, self._timeout, self._reducer = pool, private, timeout, Reducer()

    def run(self, boxings: Sequence[SharedBoxing], values: Sequence[Shards]) -> list[Shards] | None:
        """Collective: each value in its new layout, or None on every rank if there is no room."""
        pool = self._pool
        serials = pool.meet([0 if value.claim is None else value.claim.serial for value in values], self._timeout)
        try:
            claims = [value.claim for value in values] if all(serials) else self._publish(boxings, values, serials)
            return self._results(boxings, values, claims) if claims else None
        except BaseException as error:
            pool.team.abandon_call(error)
            raise

    def house(self, housing: Housing, value: Shards) -> Claim | None:
        """Collective: see that the value lies in shared memory, in which all its writes so far can be seen."""
        pool = self._pool
        if pool.meet([0 if value.claim is None else value.claim.serial], self._timeout)[0]:
            return value.claim
        if (claim := pool.take(housing.shape, housing.dtype, housing.size)) is not None:
            if housing.is_first:
                claim.whole[housing.index] = value.buffer(housing.rank)
            housing.show(value, claim)
            pool.team.agrees(BOXING, 0, self._timeout)
        return claim

    def _publish(self, boxings: Sequence[SharedBoxing], values: Sequence[Shards], serials: Sequence[int]) -> Any:
        """Copy into shared memory the values that aren't there, and keep them there if plans can read them so."""
        claims: dict[str, Claim | None] = {}
        for boxing, value, serial in zip(boxings, values, serials):
            source = boxing.source
            if serial or boxing.name in claims:
                claims.setdefault(boxing.name, value.claim)
                continue
            claim = claims[boxing.name] = self._pool.take(source.shape, source.dtype, source.size)
            if claim is None:
                return None
            if source.is_first:
                claim.whole[source.index] = value.buffer(source.rank)
            if source.is_dense:
                source.show(value, claim)
        self._pool.team.agrees(BOXING, 0, self._timeout)
        return [claims[boxing.name] for boxing in boxings]

    def _results(self, boxings: Sequence[SharedBoxing], values: Sequence[Shards], claims: Any) -> list[Shards] | None:
        pool, results, must_wait = self._pool, [], False
        for boxing, value, claim in zip(boxings, values, claims):
            target, result = boxing.target, Shards(boxing.type, {})
            if value.wish is not None:
                value.wish.runs = WISH_RUNS
            if boxing.step is None:
                results.append(target.show(result, pool.claim(claim.block, target.shape, target.dtype)))
                continue
            claim.block.read_in = pool.meetings
            if boxing.scatters:
                if boxing.share is not None:
                    shape = box_shape(boxing.share)
                    buffer = self._private.take(shape, target.dtype, math.prod(shape) * target.dtype.itemsize)
                    boxing.reduce(self._reducer, claim.whole, buffer)
                    result.buffers[target.rank] = buffer
                results.append(result)
                continue
            if (total := pool.take(target.shape, target.dtype, target.size)) is None:
                return None
            if boxing.share is not None:
                boxing.reduce(self._reducer, claim.whole, total.whole[box_slices(boxing.share)])
            results.append(target.show(result, total))
            must_wait = True
        if must_wait:
            pool.team.agrees(BOXING, 0, self._timeout)
        return results
