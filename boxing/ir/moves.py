"""Where an op that only rearranges puts each element. A pass can follow elements through such ops."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from boxing.ir.literal import Literal

Indices = np.ndarray[Any, np.dtype[np.intp]]
Block = tuple[Indices, ...]
"""Distinct, ascending indices for each dim. It has every combination of them, as with `np.ix_`."""


class Move(NamedTuple):
    """A block of the result, taken from one argument. Where moves overlap, the later one counts."""

    arg: int | Literal
    """The argument's position, or a scalar."""
    block: Block
    follows: tuple[int | None, ...]
    """For each of the argument's dims, the result's dim that it runs along, if any."""
    indices: tuple[Indices, ...]
    """For each of the argument's dims, an index for each one of the dim that it follows, or else a single one."""
    adds: bool = False

    @staticmethod
    def reading(arg: int, indices: Iterable[Indices]) -> Move:
        """All of the result, from these places of the argument."""
        indices = tuple(indices)
        return Move(arg, whole_block(map(len, indices)), tuple(range(len(indices))), indices)

    @staticmethod
    def writing(arg: int, places: Sequence[Indices], adds: bool = False) -> Move:
        """All of the argument, to these places of the result. Of a repeated place, the last stays."""
        distinct = [np.unique(each[::-1], return_index=True) for each in places]
        indices = tuple(len(each) - 1 - last for each, (_, last) in zip(places, distinct))
        return Move(arg, tuple(block for block, _ in distinct), tuple(range(len(places))), indices, adds)

    @staticmethod
    def matching(arg: int | Literal, shape: Sequence[int], follows: Iterable[int | None], into: Sequence[int]) -> Move:
        """All of the argument, to all of a result of shape `into`, with a dim of length 1 repeated."""
        kept = tuple(dim if length != 1 else None for dim, length in zip(follows, shape))
        return Move(arg, whole_block(into), kept, whole_block(shape))

    @staticmethod
    def broadcasting(arg: int | Literal, shape: Sequence[int], into: Sequence[int]) -> Move:
        return Move.matching(arg, shape, range(len(into) - len(shape), len(into)), into)


def whole_block(shape: Iterable[int]) -> Block:
    return tuple(np.arange(length) for length in shape)
