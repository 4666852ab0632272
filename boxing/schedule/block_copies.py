"""A local step that fills its result from blocks of its arguments, with a list of copies for each rank."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from boxing.ir import Array, Shape, Shard
from boxing.ops.local import Local


class Place(NamedTuple):
    """Some elements of a shard."""

    offset: int | None
    """Where an array of `shape` starts in a flat shard. With None, the shard is that array."""
    shape: Shape
    indices: tuple[range | tuple[int, ...], ...]

    def array(self, shard: Array) -> Array:
        return shard if self.offset is None else shard[self.offset :][: math.prod(self.shape)].reshape(self.shape)

    def slices(self) -> tuple[Any, ...] | None:
        """As a basic index, if there is one."""
        ranges = [each for each in self.indices if isinstance(each, range)]
        if len(ranges) < len(self.indices):
            return None
        return *(slice(each.start, each.stop if each.stop >= 0 else None, each.step) for each in ranges), ...


class BlockCopy(NamedTuple):
    arg: int
    source: Place
    target: Place
    follows: tuple[int | None, ...]
    """For each of the source's dims, the target's dim that it runs along. The others have one index."""

    def bind(self, arg: Array, out: Array) -> Callable[[], object]:
        source, target = self.source.array(arg), self.target.array(out)
        read, written = self.source.slices(), self.target.slices()
        if read is not None and written is not None:
            kept = [dim for dim in self.follows if dim is not None]
            view = source[read].squeeze(tuple(at for at, dim in enumerate(self.follows) if dim is None))
            repeated = [dim for dim in range(target.ndim) if dim not in kept]
            return partial(np.copyto, target[written], np.expand_dims(view.transpose(np.argsort(kept)), repeated))
        places = np.ix_(*self.target.indices)
        picks = tuple(
            each[0] if dim is None else np.reshape(each, places[dim].shape)
            for dim, each in zip(self.follows, self.source.indices)
        )
        return lambda: target.__setitem__(places, source[picks])


@dataclass(frozen=True)
class CopyBlocks(Local):
    copies: tuple[tuple[BlockCopy, ...], ...] = field(repr=False)
    """For each position in the mesh."""

    def bind(self, shard: Shard, args: Sequence[Array], outs: Sequence[Array]) -> Callable[[], object]:
        own = self.copies[self.layouts.results[0].mesh.positions[shard.rank]]
        calls = [copy.bind(args[copy.arg], outs[0]) for copy in own]

        def run() -> None:
            for call in calls:
                call()

        return run

    def kernel(self, shard: Shard, *arrays: Array, out: Array) -> None:
        self.bind(shard, arrays, [out])()
