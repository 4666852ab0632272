"""Column means and standard deviations in one collective.

Each rank finds its own rows' means, and their squared distances from those, in float64. One all-gather shares them,
and every rank merges them alike. Sums of squares would fit an all-reduce, but lose a small spread about a large mean.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from boxing.errors import ArgumentError, DTypeError, GraphError, ShapeError
from boxing.ir import Array, Shard, Spec
from boxing.ir.spec import is_inexact
from boxing.layouts import Layout
from boxing.ops.local import Local
from boxing.recording import Tensor
from boxing.recording.overloading import overloaded
from boxing.sparse.csr import CSR
from boxing.sparse.faults import DIGIT, Overflow
from boxing.sparse.inputs import OnRows, loops
from boxing.sparse.placed import axes_splitting, cuts_of, moved, settled, stacked

_WIDE = np.dtype(np.float64)
_BLOCK = 1 << 15
"""Elements of a dense shard that are widened at a time."""


def _store(count: int, centres: Array, distances: Array, squares: Array, out: Array) -> None:
    """Store the means and the sums of squared deviations, corrected for the rounding error in `centres`."""
    shift = np.where(np.isfinite(centres), distances / max(count, 1), 0)
    out[0], out[1] = centres + shift, np.maximum(squares - shift * distances, 0)


class ColumnMoments(Local):
    @np.errstate(invalid="ignore")
    def kernel(self, shard: Shard, x: Array, out: Array) -> None:
        centres = x.sum(0, np.float64) / max(len(x), 1)
        distances, squares = np.zeros((2, x.shape[1]))
        step = max(_BLOCK // x.shape[1], 1)
        for start in range(0, len(x), step):
            block = x[start : start + step].astype(np.float64)
            block -= centres
            distances += block.sum(0)
            squares += np.einsum("ij,ij->j", block, block)
        _store(len(x), centres, distances, squares, out[0])


class SparseColumnMoments(OnRows):
    """A sparse shard's moments. One more column reports the capacity that the shard needs, if it overflowed."""

    @np.errstate(invalid="ignore")
    def kernel(self, shard: Shard, packets: Array, out: Array) -> None:
        offsets, values, columns = self.block(shard, packets)
        count, width = len(offsets) - 1, self.rows.shape[1]
        sums = np.zeros((width, 3))
        loops().deviations(values, columns, np.zeros(width), sums)
        centres = sums[:, 1] / max(count, 1)
        sums.fill(0)
        loops().deviations(values, columns, centres, sums)
        zeros = count - sums[:, 0]
        _store(count, centres, sums[:, 1] - zeros * centres, sums[:, 2] + zeros * centres**2, out[0, :, :-1])
        out[0, :, -1] = divmod(self.rows.excess(packets[0]), DIGIT)


@dataclass(frozen=True)
class MergeMoments(Local):
    """The means above the standard deviations. A dense matrix is a second argument, for its gradient's sake."""

    cuts: tuple[int, ...] = field(repr=False)
    ddof: float

    @np.errstate(invalid="ignore", divide="ignore")
    def kernel(self, shard: Shard, moments: Array, *_: Array, out: Array) -> None:
        counts, total = np.diff(self.cuts), np.float64(self.cuts[-1])
        means, squares = moments[counts > 0, :, : out.shape[1]].transpose(1, 0, 2)
        # Means are taken relative to one shard's, so that equal means merge with no rounding.
        origin = np.nan_to_num(moments[counts.argmax(), 0, : out.shape[1]], posinf=0, neginf=0)
        counts, means = counts[counts > 0, None], means - origin
        shift = (counts * means).sum(0) / total
        total_squares = squares.sum(0) + (counts * (means - shift) ** 2).sum(0)
        out[0], out[1] = origin + shift, np.sqrt(total_squares / max(total - self.ddof, 0))

    def gradient(self, grad: Tensor, result: Tensor, moments: Tensor, x: Tensor) -> Sequence[Any]:
        slope: Any = np.where(result[1] > 0, grad[1], 0) / np.where(result[1] > 0, result[1], 1)
        return [None, grad[0] / len(x) + (x - result[0]) * (slope / (len(x) - self.ddof))]


@overloaded
def mean_stddev(x: Tensor | CSR, ddof: float = 0) -> tuple[Tensor, Tensor]:
    """The mean and the standard deviation of each column of a dense or sparse matrix, as `np.mean` and `np.std`."""
    if not isinstance(x, Tensor | CSR):
        raise GraphError(f"mean_stddev got a {type(x).__name__}. Pass a lazy tensor, or what g.csr_input returned.")
    if x.ndim != 2:
        raise ShapeError(f"mean_stddev takes a matrix, but got a tensor that is {x.shape}. Reshape it to two dims.")
    if x.dtype.kind == "c":
        raise DTypeError(f"mean_stddev takes real numbers, but got {x.dtype}. Use np.mean and np.std.")
    if not isinstance(ddof, Real):
        raise ArgumentError(f"ddof is {ddof!r}. Give a number: 0 for a population, or 1 for a sample.")
    dtype, (length, width) = x.dtype if is_inexact(x.dtype) else _WIDE, x.shape
    if isinstance(x, CSR):
        rows, whole = x.rows, Layout(x.layout.mesh)
        moments = SparseColumnMoments.record([x.operand], Spec((rows.shards, 2, width + 1), _WIDE), rows.by_shard, rows)
        moments = moved(moments, whole, "mean_stddev")
        moments.tape.check(moments[:, :, -1], Overflow(rows), whole)
        both = MergeMoments.record([(moments, whole)], Spec((2, width), dtype), whole, rows.cuts, float(ddof))
    elif x.layout is None:
        return x.mean(0), x.std(0, ddof=ddof)
    else:
        layout = settled(x, x.layout.mesh)
        cuts, columns = cuts_of(layout, 0, length), [split for split in layout.splits if split.dim == 1]
        whole = Layout(layout.mesh, [split._replace(dim=2) for split in columns])
        own = Layout(layout.mesh, whole.splits + stacked(layout.mesh, axes_splitting(layout, 0)).splits)
        moments = ColumnMoments.record([(x, layout)], Spec((len(cuts) - 1, 2, width), _WIDE), own)
        operands = [(moved(moments, whole, "mean_stddev"), whole), (x, layout)]
        both = MergeMoments.record(operands, Spec((2, width), dtype), Layout(layout.mesh, columns), cuts, float(ddof))
    return both[0], both[1]
