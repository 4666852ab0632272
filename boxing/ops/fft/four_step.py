"""The transform of one long dim that stays split.

Bailey's four-step form folds the dim into a matrix, and transforms that along both dims. A length with no two large
factors is first made into a convolution of a length that has them, by Bluestein's chirps.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from boxing.ir import Array, Shard
from boxing.layouts import DimSplit, Layout, even_pieces
from boxing.ops.creation import arange
from boxing.ops.fft.kernels import Transform
from boxing.ops.local import in_place
from boxing.ops.shape.padding import pad
from boxing.ops.shape.slicing import slice_along
from boxing.recording import Tensor

Record = Callable[[Transform, Tensor], Tensor]
"""Records a transform along a dim that is whole."""

_TWIDDLE_ROWS = 32


def resized(x: Tensor, dim: int, length: int) -> Any:
    """Cut short, or padded with zeros, at the end of a dim."""
    if length <= x.shape[dim]:
        return slice_along(x, dim, 0, length)
    return pad(x, [(0, length - old if each == dim else 0) for each, old in enumerate(x.shape)])


def along_dim(vector: Any, dim: int, ndim: int) -> Any:
    """Shaped to broadcast along one dim of a tensor."""
    return vector.reshape(len(vector), *[1] * (ndim - 1 - dim))


def long_transform(x: Tensor, layout: Layout, transform: Transform, record: Record) -> Any:
    """A complex transform along one dim, which is split by the same mesh axes as in `layout`."""
    (dim,) = transform.axes
    (axes,) = [split.axes for split in layout.splits if split.dim == dim]
    if rows := _rows(x.shape[dim], layout.mesh.count(axes)):
        return _four_steps(x, layout, axes, rows, transform, record)
    return _by_chirps(x, layout.recut(dim), axes, transform, record)


def _rows(length: int, shards: int) -> int | None:
    """The factor that folds a length most evenly. Where the shards divide both, the cuts fall between rows."""
    divisors = np.arange(shards, math.isqrt(length) + 1)
    divisors = divisors[length % divisors == 0]
    aligned = divisors[(divisors % shards == 0) & (length // divisors % shards == 0)]
    return int(max(aligned if len(aligned) else divisors)) if len(divisors) else None


def _four_steps(
    x: Tensor, layout: Layout, axes: tuple[int, ...], rows: int, transform: Transform, record: Record
) -> Any:
    (dim,), mesh = transform.axes, layout.mesh
    length, columns = x.shape[dim], x.shape[dim] // rows
    others = [split._replace(dim=split.dim + (split.dim > dim)) for split in layout.whole_along(dim).splits]
    by_rows, by_columns = (Layout(mesh, [*others, DimSplit(each, axes)]) for each in (dim, dim + 1))
    whole_rows = tuple((start * columns, stop * columns) for start, stop in even_pieces(rows, mesh.sizes(axes)))
    folded = x.to(layout.recut(dim, whole_rows)).reshape(*x.shape[:dim], rows, columns, *x.shape[dim + 1 :])
    folded = record(transform, folded.to(by_columns))
    folded = in_place(_twiddle, [folded], by_columns, dim=dim, length=length, inverse=transform.inverse)
    folded = record(transform._replace(axes=(dim + 1,)), folded.to(by_rows))
    return folded.swapaxes(dim, dim + 1).to(by_rows).reshape(x.shape)


def _twiddle(shard: Shard, x: Array, out: Array, dim: int, length: int, inverse: bool) -> None:
    """Multiply by w ** (row * column). Each block of rows scales one table, as exponentials cost more than the FFT."""
    source, target = (np.moveaxis(each, (dim, dim + 1), (-2, -1)) for each in (x, out))
    angles = np.arange(*shard.results[0][dim + 1]) * ((2j if inverse else -2j) * np.pi / length)
    rows = target.shape[-2]
    table = np.exp(np.arange(min(rows, _TWIDDLE_ROWS))[:, None] * angles)
    for start in range(0, rows, _TWIDDLE_ROWS):
        block = np.s_[..., start : start + _TWIDDLE_ROWS, :]
        factors = table[: rows - start] * np.exp(start * angles)
        np.multiply(source[block], factors.astype(out.dtype, copy=False), out=target[block])


def _by_chirps(x: Any, layout: Layout, axes: tuple[int, ...], transform: Transform, record: Record) -> Any:
    (dim,), dtype = transform.axes, np.promote_types(x.dtype, np.complex64)
    length, unit = x.shape[dim], layout.mesh.count(axes) ** 2
    least = -(-(2 * length - 1) // unit)
    padded = unit * min(odd << (-(-least // odd) - 1).bit_length() for odd in (1, 3, 5, 9, 15))

    def chirp(k: Any) -> Any:
        # Whole turns are taken off in integers, which is exact even where the squares wrap around.
        turns = (k.astype(float) ** 2 / (2 * length)).astype(np.int64)
        angles = (k * k - turns * (2 * length)) * (np.pi / length)
        return np.exp(angles * (1j if transform.inverse else -1j)).astype(dtype)

    places: Any = arange(x.tape, padded)
    line, forward = Layout(layout.mesh, [DimSplit(0, axes)]), Transform((dim,), False, 0)
    taps = chirp(np.minimum(places, padded - places)).conj().to(line)
    response = along_dim(long_transform(taps, line, forward._replace(axes=(0,)), record), dim, x.ndim)
    chirps = along_dim(chirp(arange(x.tape, length)), dim, x.ndim)
    spectrum = long_transform(resized(x * chirps, dim, padded), layout, forward, record)
    convolved = long_transform(spectrum * response, layout, Transform((dim,), True, 1), record)
    return resized(convolved, dim, length).to(layout) * (chirps * length**-transform.power)
