"""Finding where given places fall in the merge of all ranks' sorted rows, while only counts travel.

Each round settles a few more bits of the key that stands at each place: ranks count their elements below some pivots,
and an all-reduce adds the counts. So neither the rounds nor their bytes depend on the data.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from boxing.ir import Array, DType, Shard, Spec
from boxing.layouts import DimSplit, Layout
from boxing.ops.local import per_shard
from boxing.ops.sorting.keys import Word, decode, words_of
from boxing.recording import Tensor

INT64 = np.dtype(np.int64)


class _Round(NamedTuple):
    """It settles `width` bits of a word's code, from `shift` up."""

    word: Word
    shift: int
    width: int


class Bisection(NamedTuple):
    """Each round settles `width` bits, and its counts travel as `counter`."""

    width: int
    counter: DType

    def rounds(self, dtypes: Sequence[DType]) -> list[_Round]:
        return [
            _Round(word, max(top - self.width, 0), min(top, self.width))
            for word in words_of(dtypes)
            for top in range(word.bits, 0, -self.width)
        ]

    def bytes_received(self, dtypes: Sequence[DType], places: int, ranks: int) -> int:
        pivots = sum(2**each.width - 1 for each in self.rounds(dtypes))
        return 2 * (ranks - 1) * places * pivots * self.counter.itemsize

    def record(self, keys: Sequence[Tensor], places: Tensor, layout: Layout, ranges: Tensor | None = None) -> Tensor:
        """A tensor (..., shard, place, 3): where the shard's equals of the key at a place start and stop, and its code.

        The keys lie as `layout`, and are sorted along their split last dim within each shard. With `ranges`, a tensor
        like the result, they need be sorted only within those.
        """
        *rows, _ = keys[0].shape
        split, count = layout.split_of(len(rows)), places.shape[-1]
        assert split is not None
        by_shard, whole = by_shards(layout, len(rows)), layout.whole_along(len(rows))
        pending = Layout(layout.mesh, whole.splits, [(axis, "sum") for axis in split.axes])
        leading = (*rows, layout.mesh.count(split.axes), count)
        carried: list[Any] = [] if ranges is None else [ranges]
        for each in self.rounds([key.dtype for key in keys]):
            specs = Spec((*leading, 2**each.width + 2), INT64), Spec((*rows, count, 2**each.width - 1), self.counter)
            state, counts = per_shard(_bisect, [keys[each.word.key], *carried], specs, [by_shard, pending], step=each)
            carried = [state, counts.to(whole), (places, whole)]
        found: Tensor = per_shard(_last_choice, carried, Spec((*leading, 3), INT64), by_shard)
        return found


def by_shards(layout: Layout, dim: int) -> Layout:
    """For a tensor that has, at `dim`, one index for each piece of that dim."""
    return Layout(layout.mesh, [DimSplit(dim, s.axes) if s.dim == dim else s for s in layout.splits])


def _chosen(state: Array, totals: Array | None = None, places: Array | None = None) -> tuple[Array, Array, Array]:
    """A state has the bounds between a round's pivots, and then the code so far. Gives the part with each place."""
    bounds, code = state[..., 0, :, :-1], state[..., 0, :, -1]
    if totals is None or places is None:
        return bounds[..., 0], bounds[..., 1], code
    digit = (totals <= places[..., None]).sum(-1, keepdims=True)
    start, stop = (np.take_along_axis(bounds, digit + end, -1)[..., 0] for end in (0, 1))
    return start, stop, code * (totals.shape[-1] + 1) + digit[..., 0]


def _last_choice(shard: Shard, *carried: Array, out: Array) -> None:
    out[..., 0, :, :] = np.stack(_chosen(*carried), -1)


def _bisect(shard: Shard, key: Array, *carried: Array, out: tuple[Array, Array], step: _Round) -> None:
    state, counts = out[0][..., 0, :, :], out[1]
    start, stop, code = _chosen(*carried) if carried else (0, key.shape[-1], 0)
    state[..., 0], state[..., -2] = start, stop
    state[..., -1] = 0 if step.shift + step.width == step.word.bits else code
    digits = np.arange(1, 2**step.width, dtype=np.uint64)
    pivots = decode(((state[..., -1:].astype(np.uint64) << step.width) | digits) << step.shift, step.word.dtype)
    state[..., 1:-2] = counts[...] = _first_not_below(key, step.word, pivots, state[..., :1], state[..., -2:-1])


def _first_not_below(key: Array, word: Word, pivots: Array, start: Array, stop: Array) -> Array:
    """A binary search for every pivot at once, each in its own range of its own row."""
    found = np.broadcast_to(start, pivots.shape)
    rows = [index[..., None, None] for index in np.indices(key.shape[:-1], sparse=True)]
    for power in range(int((stop - start).max(initial=0)).bit_length() - 1, -1, -1):
        further = np.minimum(found + (1 << power), stop)
        last = word.of(key[*rows, further - 1])
        with np.errstate(invalid="ignore"):
            found = np.where(~(last >= pivots) & (last == last), further, found)
    return found
