"""The one op behind np.fft. It transforms the dims that are whole, and moves each split onto a dim that is done."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from boxing.ir import Array, Example, Rule, Shape, Shard, Spec, Strategy
from boxing.layouts import Layout
from boxing.layouts.volumes import largest_shard
from boxing.ops.composite import Composite
from boxing.ops.creation import arange
from boxing.ops.fft.four_step import along_dim, long_transform, resized
from boxing.ops.fft.kernels import Transform, transform_into
from boxing.recording import Tensor, apply

_IMBALANCE = 2
"""A split is moved onto a dim only if no shard is then more than this many times as large as it need be."""


@dataclass(frozen=True)
class Fourier(Composite):
    transform: Transform
    long: int = field(default=4096, repr=False)
    """From this length, a split that has no other dim to go to stays on its own. Below it, the dim is gathered."""

    @property
    def name(self) -> str:
        axes, inverse, _, real_length = self.transform
        return ("i" if inverse else "") + ("rfft" if real_length else "fft") + ("n" if len(axes) > 1 else "")

    def describe(self) -> str:
        return f"{self.name}[{self.transform}]"

    def infer(self, x: Spec) -> Spec:
        axes, inverse, _, real_length = self.transform
        if real_length and inverse:
            return Spec(x.shape, np.finfo(x.dtype).dtype).with_length(axes[-1], real_length)
        spectrum = Spec(x.shape, np.promote_types(x.dtype, np.complex64))
        return spectrum.with_length(axes[-1], real_length // 2 + 1) if real_length else spectrum

    def rule(self, x: Spec) -> Rule:
        axes = self.transform.axes
        return Rule([range(x.ndim)], [[None if dim in axes else dim for dim in range(x.ndim)]], across=axes)

    def strategies(
        self, args: tuple[Spec, ...], given: tuple[Layout | None, ...], wish: Layout | None
    ) -> tuple[Strategy, ...]:
        """Where splits move anyway, they may as well go where the result is wanted."""
        found = super().strategies(args, given, wish)
        if wish is None or not wish.splits:
            return found
        wanted = (wish.without_partial(),)
        return (*found, *(Strategy(each.args, wanted) for each in found if self.decomposes(each, *args)))

    def overwritable(self, count: int) -> Sequence[int]:
        return () if self.transform.real_length else (0,)

    def kernel(self, shard: Shard, x: Array, out: Array) -> None:
        transform_into(self.transform, x, out)

    def decompose(self, layouts: Strategy, x: Any) -> Any:
        transform, (layout,), (wanted,) = self.transform, layouts.args, layouts.results
        left, latest = list(transform.axes), transform.axes[-1]
        while left:
            stage = self._ready(left, [dim for dim in left if not layout.split_of(dim)])
            if stage:
                x = apply(replace(self, transform=transform.along(*stage)), x)
                left, latest = [dim for dim in left if dim not in stage], stage[0]
                continue
            # Taking the neighbour next lets an inverse retrace a forward transform's pencils.
            dim = min((dim for dim in left if self._ready(left, [dim])), key=lambda dim: abs(dim - latest))
            moved = self._vacated(layout, dim, x.shape, left, wanted)
            if moved:
                x, layout = x.to(moved), moved
            else:
                x = self._while_split(x, layout, dim)
                left, layout = [other for other in left if other != dim], x.layout
        return x

    def _ready(self, left: list[int], whole: list[int]) -> list[int]:
        """Those of the whole dims that may be transformed now. A real dim goes first, or last in an inverse."""
        axes, inverse, _, real_length = self.transform
        if not real_length or axes[-1] not in left or whole == left:
            return whole
        if inverse:
            return [dim for dim in whole if dim != axes[-1]]
        return whole if axes[-1] in whole else []

    def _vacated(self, layout: Layout, dim: int, shape: Shape, left: list[int], wanted: Layout) -> Layout | None:
        """A layout in which `dim` is whole, or None if it is better left split."""
        (split,), gathered = [each for each in layout.splits if each.dim == dim], layout.whole_along(dim)
        homes = {
            home: gathered.split_further(home, split.axes, length).fit(shape)
            for home, length in enumerate(shape)
            if home != dim
        }
        wished = [each for each in wanted.splits if each.axes == split.axes and each.dim not in left]
        if wished and not layout.split_of(wished[0].dim):
            return Layout(layout.mesh, [*gathered.splits, *wished])
        sizes = {home: largest_shard(moved, shape) for home, moved in homes.items()}
        least, even = min(sizes.values(), default=math.inf), math.prod(shape) / layout.mesh.count(layout.split_axes)
        if least >= _IMBALANCE * even > 0 and shape[dim] >= max(self.long, layout.mesh.count(split.axes) ** 2):
            return None

        def preference(home: int) -> tuple[int, ...]:
            in_batch = home not in self.transform.axes
            return home in left, bool(layout.split_of(home)), in_batch, sizes[home] if in_batch else 0

        balanced = [home for home in homes if sizes[home] <= _IMBALANCE * least and shape[home] > 1]
        return homes[min(balanced, key=preference)] if balanced else gathered

    def _while_split(self, x: Any, layout: Layout, dim: int) -> Any:
        """A real transform is a part of the complex one."""
        transform = self.transform.along(dim)
        length, as_complex, even = transform.real_length, transform._replace(real_length=None), layout.recut(dim)
        if not length:
            return long_transform(x, layout, transform, _record)
        if transform.inverse:
            spectrum = resized(x * _multiplicities(x, dim, length), dim, length)
            return long_transform(spectrum, even, as_complex, _record).real
        return resized(long_transform(x, layout, as_complex, _record), dim, length // 2 + 1).to(even)

    def gradient(self, grad: Any, result: Tensor, x: Tensor) -> Sequence[Any]:
        """The Fourier matrix is symmetric."""
        axes, inverse, _, real_length = self.transform
        if not real_length:
            return [apply(self, grad)]
        opposite = replace(self, transform=self.transform._replace(inverse=not inverse))
        counts = _multiplicities(x if inverse else result, axes[-1], real_length)
        return [apply(opposite, grad).conj() * counts if inverse else apply(opposite, grad.conj() / counts)]

    def flops(self, x: Spec) -> float:
        shape = self.infer(x).shape if self.transform.inverse else x.shape
        points = math.prod(shape[axis] for axis in self.transform.axes)
        return (2.5 if self.transform.real_length else 5.0) * math.prod(shape) * math.log2(points)

    @classmethod
    def examples(cls) -> Iterable[Example]:
        def finite(x: Any) -> Any:
            return np.tanh(np.nan_to_num(x.real / 4))

        def parts(*spectra: Any) -> list[Any]:
            return [part for spectrum in spectra for part in (spectrum.real, spectrum.imag)]

        def there_and_back(x: Any) -> Any:
            spectrum = np.fft.rfftn(finite(x))
            return abs(spectrum + 9), np.fft.irfftn(spectrum * (1 + 2j), x.shape, (0, 1, 2), "ortho")

        def long(transform: Transform, length: int, reference: Any) -> Example:
            return Example(
                lambda x: parts(apply(cls(transform, long=1), finite(x))),
                [(length,)],
                ["float64"],
                lambda x: parts(reference(finite(x))),
            )

        yield Example(there_and_back, [(3, 2, 5)], ["float64", "float32"])
        yield Example(lambda x: parts(np.fft.fft(finite(x), 7, 0), np.fft.ifft2(finite(x))), [(5, 3)], ["float64"])
        yield Example(lambda x: parts(np.fft.ihfft(finite(x)), np.fft.hfft(finite(x) * 1j)), [(2, 4)], ["float64"])
        yield long(Transform((0,), False, 0, 42), 42, np.fft.rfft)
        yield long(Transform((0,), True, 1), 37, np.fft.ifft)


def _record(transform: Transform, x: Tensor) -> Tensor:
    return apply(Fourier(transform), x)


def _multiplicities(spectrum: Tensor, dim: int, real_length: int) -> Any:
    """How many frequencies of the whole spectrum each one of a real signal's half stands for."""
    frequencies: Any = arange(spectrum.tape, spectrum.shape[dim])
    counts = np.where(2 * frequencies % real_length == 0, 1, 2).astype(np.finfo(spectrum.dtype).dtype)
    return along_dim(counts, dim, spectrum.ndim)
