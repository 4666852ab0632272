"""Transforms of one rank's shard, a few planes at a time, so that all the passes over a plane find it in cache."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from boxing.ir import Array

_CHUNK_BYTES = 2**19


class Transform(NamedTuple):
    axes: tuple[int, ...]
    inverse: bool
    power: float
    """The result is divided by the number of points to this power: 0, 1/2 or 1."""
    real_length: int | None = None
    """Of the last of `axes`, if the signal is real. The spectrum then has only its non-negative frequencies there."""

    def along(self, *axes: int) -> Transform:
        """The part of this transform that works along some of its axes."""
        real_length = self.real_length if self.axes[-1] in axes else None
        return self._replace(axes=tuple(axis for axis in self.axes if axis in axes), real_length=real_length)

    def __str__(self) -> str:
        return f"axes={self.axes}" + (f", over n**{self.power:g}" if self.power else "")


def transform_into(transform: Transform, x: Array, out: Array) -> None:
    (*others, last), inverse, power, real_length = transform
    # Unscaled, NumPy converts single precision to double and back, which takes three times as long.
    rescaled = power == 0 and out.real.dtype == np.float32
    norm: Any = "ortho" if power == 0.5 else "forward" if (power == 1 or rescaled) != inverse else "backward"
    points = math.prod(x.shape[axis] for axis in others) * (real_length or x.shape[last])
    complex_pass = np.fft.ifft if inverse else np.fft.fft
    for chunk in _chunks(out, transform.axes):
        source, target = x[chunk], out[chunk]
        if real_length and inverse:
            scratch: Any = np.empty(source.shape, source.dtype) if others else None
            for axis in others:
                source = complex_pass(source, None, axis, norm, scratch)
            np.fft.irfft(source, real_length, last, norm, target)
        else:
            (np.fft.rfft if real_length else complex_pass)(source, None, last, norm, target)
            for axis in others[::-1]:
                complex_pass(target, None, axis, norm, target)
        if rescaled:
            parts = target.view(np.float32)
            parts *= points


def _chunks(out: Array, axes: tuple[int, ...]) -> Iterator[tuple[slice, ...]]:
    """Cuts of the longest dim that is not transformed. Rows stay whole, as NumPy works on neighbours together."""
    dim = max((dim for dim in range(out.ndim - 1) if dim not in axes), key=out.shape.__getitem__, default=None)
    if dim is None:
        yield (slice(None),)
        return
    step = max(out.shape[dim] * _CHUNK_BYTES // out.nbytes, 1)
    for start in range(0, out.shape[dim], step):
        yield (*[slice(None)] * dim, slice(start, start + step))
