"""Sets of elements as blocks, and which elements of one tensor fill which places of another."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from boxing.ir.moves import Block, Indices, Move, whole_block


class Patch(NamedTuple):
    """`places` of some destination, and the elements of a tensor that go there, as in a `Move`."""

    places: Block
    follows: tuple[int | None, ...]
    indices: tuple[Indices, ...]

    @staticmethod
    def of(block: Block) -> Patch:
        """To a destination that has just this block."""
        return Patch(whole_block(map(len, block)), tuple(range(len(block))), block)

    @property
    def block(self) -> Block:
        """The elements that it reads."""
        return tuple(map(np.unique, self.indices))

    def split(self, block: Block) -> tuple[Patch | None, list[Patch]]:
        """The part that reads from `block`, with indices that count within the block, and the rest."""
        positions, masks = [], []
        for indices, members in zip(self.indices, block):
            if not members.size:
                return None, [self]
            positions.append(members.searchsorted(indices))
            masks.append(members.take(positions[-1], mode="clip") == indices)
            if not masks[-1].any():
                return None, [self]
        inside, rest = self, []
        for dim, mask in enumerate(masks):
            if not mask.all():
                rest.append(inside._only(dim, ~mask))
                inside = inside._only(dim, mask)
        return inside._replace(indices=tuple(at[mask] for at, mask in zip(positions, masks))), rest

    def through(self, move: Move) -> Patch:
        """The same elements in the move's argument, for indices that count within its block."""
        follows = tuple(None if dim is None else self.follows[dim] for dim in move.follows)
        indices = (each if dim is None else each[self.indices[dim]] for dim, each in zip(move.follows, move.indices))
        return Patch(self.places, follows, tuple(indices))

    def _only(self, dim: int, mask: np.ndarray[tuple[int], np.dtype[np.bool_]]) -> Patch:
        places = tuple(each[mask] if at == self.follows[dim] else each for at, each in enumerate(self.places))
        indices = tuple(each[mask] if at == dim else each for at, each in enumerate(self.indices))
        return Patch(places, self.follows, indices)


def disjoint(blocks: Sequence[Block]) -> list[Block]:
    """Blocks that cover the same elements, each once."""
    blocks = list({_key(block): block for block in blocks}.values())
    if len(blocks) < 2:
        return blocks
    rows = np.unique(np.concatenate([block[0] for block in blocks]))
    if len(blocks[0]) == 1:
        return [(rows,)]
    member = np.zeros((len(rows), len(blocks)), bool)
    for number, block in enumerate(blocks):
        member[rows.searchsorted(block[0]), number] = True
    packed = np.packbits(member, axis=1)
    _, firsts, kinds = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_index=True, return_inverse=True)
    rests: dict[tuple[bytes, ...], Block] = {}
    sharing = defaultdict(list)
    for kind, first in enumerate(firsts):
        for rest in disjoint([blocks[number][1:] for number in member[first].nonzero()[0]]):
            rests[_key(rest)] = rest
            sharing[_key(rest)].append(rows[kinds == kind])
    return [(np.sort(np.concatenate(sharing[key])), *rest) for key, rest in rests.items()]


def common(a: Block, b: Block) -> Block | None:
    both = tuple(np.intersect1d(x, y, assume_unique=True) for x, y in zip(a, b))
    return both if all(map(len, both)) else None


def _key(block: Block) -> tuple[bytes, ...]:
    return tuple([each.tobytes() for each in block])
