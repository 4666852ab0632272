"""The functions of np.fft: their lengths, axes, norms and dtypes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from boxing.errors import ArgumentError, DTypeError
from boxing.ir.spec import accumulator
from boxing.ops.arguments import as_integer, as_integers, normalize_axis
from boxing.ops.fft.four_step import resized
from boxing.ops.fft.kernels import Transform
from boxing.ops.fft.transform import Fourier
from boxing.ops.reductions.reduce import mean_dtype
from boxing.recording import Tensor, apply, implements

_FORWARD_POWERS = {None: 0.0, "backward": 0.0, "ortho": 0.5, "forward": 1.0}


def _power(norm: Any, inverse: bool) -> float:
    if not isinstance(norm, str | None) or norm not in _FORWARD_POWERS:
        raise ArgumentError(f'norm={norm!r} is unknown. Use "backward", "ortho" or "forward".')
    return 1 - _FORWARD_POWERS[norm] if inverse else _FORWARD_POWERS[norm]


def _transformed(
    a: Tensor, lengths: Sequence[Any], axes: Sequence[int], inverse: bool, power: float, real: bool
) -> Any:
    """A length of None is the default for its axis."""
    dims = [normalize_axis(axis, a.ndim) for axis in axes]
    if len(set(dims)) < len(dims):
        # An axis that is named twice is transformed twice, in NumPy's order.
        for at in range(len(dims)) if real and inverse else reversed(range(len(dims))):
            a = _transformed(a, [lengths[at]], [dims[at]], inverse, power, real and at == len(dims) - 1)
        return a
    if real and not inverse and a.dtype.kind == "c":
        raise DTypeError(f"a real transform got {a.dtype}. Use np.fft.fft or fftn, or pass the tensor's .real.")
    final, points = mean_dtype(a, None), 0
    a = a.astype(accumulator(final))
    for dim, length in zip(dims, lengths):
        is_half_spectrum = real and inverse and dim == dims[-1]
        default = 2 * (a.shape[dim] - 1) if is_half_spectrum else a.shape[dim]
        points = default if length is None else as_integer(length, "the length of a transform")
        if points < 1:
            raise ArgumentError(f"a transform along axis {dim} would have {points} points. Give it 1 or more.")
        a = resized(a, dim, points // 2 + 1 if is_half_spectrum else points)
    if not real:
        return apply(Fourier(Transform(tuple(sorted(dims)), inverse, power)), a)
    op = Fourier(Transform((*sorted(dims[:-1]), dims[-1]), inverse, power, points))
    if not inverse:
        return apply(op, a)
    signal = apply(op, a.astype(np.promote_types(a.dtype, np.complex64)))
    return signal.astype(final) if final == np.float16 and len(dims) == 1 else signal


def _register(one: object, two: object, many: object, inverse: bool, real: bool) -> None:
    @implements(one)
    def along_one(a: Tensor, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
        return _transformed(a, [n], [axis], inverse, _power(norm, inverse), real)

    @implements(two)
    def along_two(a: Tensor, s: Any = None, axes: Any = (-2, -1), norm: Any = None) -> Any:
        return along_many(a, s, axes, norm)

    @implements(many)
    def along_many(a: Tensor, s: Any = None, axes: Any = None, norm: Any = None) -> Any:
        if not (s is None or np.iterable(s)):
            raise DTypeError(f"s is {s!r}. Give a sequence, with a length for each axis.")
        s = None if s is None else list(s)
        axes = range(-(a.ndim if s is None else len(s)), 0) if axes is None else as_integers(axes, "an axis")
        held = [a.shape[normalize_axis(axis, a.ndim)] for axis in axes]
        if s is not None and len(s) != len(axes):
            raise ArgumentError(f"s has {len(s)} lengths, for {len(axes)} axes. Give one for each.")
        if not axes and real:
            raise ArgumentError("a real transform has no axis to work along. Give it at least one.")
        lengths = [None] * len(axes) if s is None else [own if n == -1 else n for n, own in zip(s, held)]
        return _transformed(a, lengths, axes, inverse, _power(norm, inverse), real) if axes else a


_register(np.fft.fft, np.fft.fft2, np.fft.fftn, inverse=False, real=False)
_register(np.fft.ifft, np.fft.ifft2, np.fft.ifftn, inverse=True, real=False)
_register(np.fft.rfft, np.fft.rfft2, np.fft.rfftn, inverse=False, real=True)
_register(np.fft.irfft, np.fft.irfft2, np.fft.irfftn, inverse=True, real=True)


@implements(np.fft.hfft)
def hfft(a: Tensor, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
    return _transformed(a.conj() if a.dtype.kind == "c" else a, [n], [axis], True, _power(norm, False), real=True)


@implements(np.fft.ihfft)
def ihfft(a: Tensor, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
    return _transformed(a, [n], [axis], False, _power(norm, True), real=True).conj()


def _shift(sign: int) -> Callable[..., Any]:
    def shifted(x: Any, axes: Any = None) -> Any:
        dims = (
            range(x.ndim) if axes is None else [normalize_axis(axis, x.ndim) for axis in as_integers(axes, "an axis")]
        )
        return np.roll(x, [sign * (x.shape[dim] // 2) for dim in dims], tuple(dims)) if dims else x

    return shifted


implements(np.fft.fftshift)(_shift(1))
implements(np.fft.ifftshift)(_shift(-1))
