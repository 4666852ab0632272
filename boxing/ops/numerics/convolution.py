"""convolve and correlate. A split signal stays where it is, and neighbours exchange their halos."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from boxing.errors import ArgumentError, ShapeError
from boxing.ir import Array, Example, Rule, Shard, Spec, Strategy
from boxing.ir.spec import accumulator
from boxing.layouts import Layout, Pieces
from boxing.layouts.boxes import divide, pieces_of_sizes
from boxing.ops.composite import Composite
from boxing.ops.local import per_shard
from boxing.ops.shape.reshaping import with_ndim
from boxing.recording import Tensor, apply, implements, tape_of

_CHUNK = 2**15


@dataclass(frozen=True)
class Correlate(Composite):
    """`out[i]` is the sum of `signal[i + j - before] * taps[j]` over each j that falls within the signal.

    i and j play the same part. The longer of them is cut as the signal is, and the shorter is the halos' width.
    """

    before: int
    length: int

    def infer(self, signal: Spec, taps: Spec) -> Spec:
        return Spec((self.length,), signal.dtype)

    def rule(self, signal: Spec, taps: Spec) -> Rule:
        return Rule([["signal"], [None]], [[None]], across=["signal"])

    def strategies(
        self, args: tuple[Spec, ...], given: tuple[Layout | None, ...], wish: Layout | None
    ) -> tuple[Strategy, ...]:
        """Long taps are split too, and leave a sum pending."""
        (signal, taps), layout = args, given[0]
        if not layout or not layout.splits:
            return super().strategies(args, given, wish)
        layout = layout.without_partial()
        halo = max(self._halos(taps))
        if any(0 < stop - start < halo for start, stop in layout.pieces_along(0, signal.size)):
            shards = layout.mesh.count(layout.split_axes)
            used = max(min(signal.size // halo, shards), 1)
            layout = layout.recut(0, divide((0, signal.size), used) + ((signal.size,) * 2,) * (shards - used))
        if self.length >= taps.size:
            of_taps, of_result = Layout(layout.mesh), _cut_alike(layout, signal.size, self.length)
        else:
            pending = [(axis, "max" if signal.dtype.kind == "b" else "sum") for axis in layout.split_axes]
            of_taps, of_result = _cut_alike(layout, signal.size, taps.size), Layout(layout.mesh, partial=pending)
        return (Strategy((layout.fit(signal.shape), of_taps), (of_result,)),)

    def _halos(self, taps: Spec | Tensor) -> tuple[int, int]:
        return max(self.before, 0), max(min(taps.size, self.length) - 1 - self.before, 0)

    def kernel(self, shard: Shard, signal: Array, taps: Array, out: Array) -> None:
        _correlate_parts([signal], taps, -self.before, out)

    def decompose(self, layouts: Strategy, signal: Tensor, taps: Tensor) -> Any:
        left, right = (_halo(signal, layouts.args[0], *each) for each in zip(self._halos(taps), (-1, 1)))
        spec = Spec((self.length,), signal.dtype)
        return per_shard(_correlate_shard, [signal, taps, left, right], spec, layouts.results, before=self.before)

    def gradient(self, grad: Tensor, result: Tensor, signal: Tensor, taps: Tensor) -> Sequence[Any]:
        return [
            lambda: _correlation(grad, taps[::-1], len(taps) - 1 - self.before, len(signal)),
            lambda: _correlation(signal, grad, self.before, len(taps)),
        ]

    def flops(self, signal: Spec, taps: Spec) -> float:
        return 2.0 * self.length * taps.size

    @classmethod
    def examples(cls) -> Iterable[Example]:
        def every_mode(a: Any, v: Any) -> Any:
            return [each(a, v, mode) for each in (np.convolve, np.correlate) for mode in ("full", "same", "valid")]

        yield Example(every_mode, [(13,), (4,)], ["float64", "int8"])
        yield Example(every_mode, [(6,), (7,)], ["float64", "bool", "complex64"])


def _cut_alike(layout: Layout, old: int, new: int) -> Layout:
    """For a vector of another length, whose end goes with the last elements of this one."""
    pieces = layout.pieces_along(0, old)
    return layout.recut(0, tuple((_moved(a, old, new), _moved(b, old, new)) for a, b in pieces)).fit((new,))


def _moved(cut: int, old: int, new: int) -> int:
    return new if cut == old else min(cut, new)


def _halo(signal: Tensor, layout: Layout, width: int, side: int) -> Any:
    """The `width` elements before each shard, or after it. A shard that has any elements has at least as many."""
    length, pieces = len(signal), layout.pieces_along(0, len(signal))
    order = sorted(range(len(pieces)), key=pieces.__getitem__)

    def cuts(skipped: int) -> Pieces:
        """One halo for each shard with elements, but for the one at that end of the signal."""
        sizes = [0 if pieces[at][0] == pieces[at][1] or skipped in pieces[at] else width for at in order]
        return tuple(piece for _, piece in sorted(zip(order, pieces_of_sizes(sizes))))

    senders, receivers = (cuts(end) for end in (length, 0)[::-side])
    spec = Spec((max(stop for _, stop in senders),), signal.dtype)
    return per_shard(_edge, [signal], spec, layout.recut(0, senders), side=side).to(layout.recut(0, receivers))


def _edge(shard: Shard, signal: Array, out: Array, side: int) -> None:
    out[...] = signal[: len(out)] if side > 0 else signal[len(signal) - len(out) :]


def _correlate_shard(
    shard: Shard, signal: Array, taps: Array, left: Array, right: Array, out: Array, before: int
) -> None:
    signal_start, taps_start, out_start = (box[0][0] for box in (*shard.args[:2], shard.results[0]))
    _correlate_parts([left, signal, right], taps, out_start + taps_start - before - signal_start + len(left), out)


def _correlate_parts(parts: list[Array], taps: Array, first: int, out: Array) -> None:
    """The signal is the parts joined, and the first window starts at its index `first`, which may be negative."""
    spans, reach = pieces_of_sizes(map(len, parts)), len(taps) - 1
    step, backwards = max(_CHUNK, 8 * reach), np.ascontiguousarray(taps[::-1])
    for start in range(0, len(out), step):
        target = out[start : start + step]
        low, high = first + start, first + start + len(target) + reach
        window = np.concatenate([part[max(low - at, 0) : max(high - at, 0)] for part, (at, _) in zip(parts, spans)])
        lacking = max(-low, 0)
        if not len(window) or not len(taps):
            target[...] = 0
        elif len(window) == high - low:
            target[...] = np.convolve(window, backwards, "valid")
        elif len(target) < len(taps) and np.isfinite(taps).all():
            target[...] = np.convolve(np.pad(window, (lacking, high - low - lacking - len(window))), backwards, "valid")
        else:
            # Past the ends there is no term at all, where a zero times an infinite tap would be NaN.
            full = np.pad(np.convolve(window, backwards), (lacking, len(target)))
            target[...] = full[reach : reach + len(target)]


def _correlation(signal: Tensor, taps: Tensor, before: int, length: int) -> Tensor:
    """A `Correlate` whose signal is the longer operand."""
    if len(signal) < len(taps):
        signal, taps, before = taps[::-1], signal[::-1], before + len(signal) - len(taps)
    return apply(Correlate(before, length), signal, taps)


def _sliding(name: str, a: Any, v: Any, mode: Any) -> Tensor:
    a, v = (with_ndim(tape_of([a, v]).tensor(each), 1) for each in (a, v))
    if a.ndim > 1 or v.ndim > 1 or not a.size or not v.size:
        raise ShapeError(f"{name} got {a.shape} and {v.shape}. Give two vectors, neither empty.")
    if mode not in ("full", "same", "valid"):
        raise ArgumentError(f'mode={mode!r} is unknown. Use "full", "same" or "valid".')
    final, (short, long) = np.result_type(a.dtype, v.dtype), sorted([len(a), len(v)])
    a, v = a.astype(accumulator(final)), v.astype(accumulator(final))
    taps = v[::-1] if name == "convolve" else v.conj() if final.kind == "c" else v
    # Of the full result, NumPy's correlate drops the odd element at the other end when it swaps its operands.
    dropped = short // 2 if name == "correlate" and len(a) < len(v) else (short - 1) // 2
    start, length = {"full": (0, long + short - 1), "same": (dropped, long), "valid": (short - 1, long - short + 1)}[
        mode
    ]
    return _correlation(a, taps, len(v) - 1 - start, length).astype(final)


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: str = "full") -> Tensor:
    return _sliding("convolve", a, v, mode)


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: str = "valid") -> Tensor:
    return _sliding("correlate", a, v, mode)
