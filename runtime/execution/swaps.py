"""The messages of an `Exchange`, for any transport."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from boxing.ir import Array
from boxing.ir.exchange import Exchange
from boxing.runtime.execution.memory import Memory
from boxing.schedule.steps import Compute

Parcels = list[tuple[int, Array]]
"""Bytes, each with its peer's place in the group."""


class Messages(NamedTuple):
    sends: Parcels
    receives: Parcels


def bind_swaps(step: Compute, memory: Memory) -> Callable[[], Iterator[Messages]]:
    """Each call starts the op's kernel, which yields what goes to other ranks. What a rank keeps is copied here."""
    op, args, outs = step.op, [memory[ref] for ref in step.args], [memory[ref] for ref in step.outs]
    assert isinstance(op, Exchange)
    own = op.group.place_of(step.shard.rank)

    def rounds() -> Iterator[Messages]:
        for swap in op.swaps(step.shard, *args, out=outs[0] if len(outs) == 1 else tuple(outs)):
            sides = [[(peer, _bytes_of(array)) for peer, array in side if array.size] for side in swap]
            for source, target in zip(*([data for peer, data in side if peer == own] for side in sides), strict=True):
                target[:] = source
            yield Messages(*([parcel for parcel in side if parcel[0] != own] for side in sides))

    return rounds


def _bytes_of(array: Array) -> Array:
    return np.reshape(array, -1, copy=False).view(np.uint8)
