"""Faults in ragged data. Ranks learn of them from a tensor that is all zeros in a good run, and then all raise."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from boxing.errors import BoundsError, LimitError, ShapeError
from boxing.ir import Array
from boxing.sparse.formats import Faults, Rows

DIGIT = 2**24


class Verdict:
    """The verdict of a check that, when it fails, keeps the run from changing any variable."""

    def __call__(self, status: Array) -> None:
        if np.count_nonzero(status):
            self.fail(status)

    def fail(self, status: Array) -> None:
        raise NotImplementedError


def _require_room(rows: Rows, needed: Array) -> None:
    """`needed` has each shard's number of values, or 0 if they fit."""
    if most := int(needed.max()):
        raise LimitError(
            f'input "{rows.name}" has {most} stored values on rank {rows.holder(int(needed.argmax()))}, but its '
            f"capacity is {rows.capacity} a rank. Declare it with capacity={most} or more."
        )


@dataclass(frozen=True)
class Overflow(Verdict):
    """Its status has a row for each shard: the two digits of the capacity that it needs."""

    rows: Rows

    def fail(self, status: Array) -> None:
        _require_room(self.rows, status.astype(np.int64) @ [DIGIT, 1])


@dataclass(frozen=True)
class BadBags(Verdict):
    """Its status has the `Faults` of each shard."""

    bags: Rows
    weights: Rows | None
    table: str
    table_rows: int

    def fail(self, status: Array) -> None:
        by_shard, bags = Faults(*status.T), f'input "{self.bags.name}"'
        _require_room(self.bags, np.asarray(by_shard.ids_needed))
        if self.weights:
            _require_room(self.weights, np.asarray(by_shard.weights_needed))
        shard = int(status.any(axis=1).argmax())
        faults = Faults(*status[shard].tolist())
        if faults.has_stray:
            raise BoundsError(
                f"{bags} has the id {faults.stray_id} on rank {self.bags.holder(shard)}, but the table "
                f'"{self.table}" has {self.table_rows} rows. Keep ids from 0 to {self.table_rows - 1}.'
            )
        if self.weights and faults.unlike_weights:
            raise ShapeError(
                f'bag {faults.unlike_weights - 1} has different lengths in {bags} and in "{self.weights.name}". '
                "Give one weight for each id."
            )
        longest = int(np.max(by_shard.length_needed))
        raise LimitError(f"{bags} has a bag of {longest} ids, which is too long. Give max_length={longest} or more.")
