"""Boxes, the rectangular parts of a tensor that ranks hold, and the cuts that make them."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any

from numpy.typing import NDArray

Span = tuple[int, int]
Box = tuple[Span, ...]
"""A (start, stop) for each dim."""
Pieces = tuple[Span, ...]
"""A (start, stop) along one dim for each coordinate of the mesh axes that split it, in row-major order."""


def pieces_of_sizes(sizes: Iterable[int], start: int = 0) -> Pieces:
    return tuple(pairwise(accumulate(sizes, initial=start)))


def divide(span: Span, count: int) -> Pieces:
    """Cut a span as `np.array_split` does."""
    size, longer = divmod(span[1] - span[0], count)
    return pieces_of_sizes([size + 1] * longer + [size] * (count - longer), span[0])


def subdivide(pieces: Pieces, counts: Iterable[int]) -> Pieces:
    """Cut each piece by the first count, each result by the second, and so on."""
    for count in counts:
        pieces = tuple(part for piece in pieces for part in divide(piece, count))
    return pieces


@lru_cache(maxsize=4096)
def even_pieces(length: int, counts: tuple[int, ...]) -> Pieces:
    return subdivide(((0, length),), counts)


def intersect(a: Box, b: Box) -> Box | None:
    """The elements in both, or None if there are none."""
    common = tuple((max(x[0], y[0]), min(x[1], y[1])) for x, y in zip(a, b))
    return common if all(start < stop for start, stop in common) else None


def box_shape(box: Box) -> tuple[int, ...]:
    return tuple([stop - start for start, stop in box])


def box_slices(box: Box, within: Box | None = None) -> tuple[slice, ...]:
    """Index of `box` in the whole tensor, or in an array that holds `within`."""
    if within is None:
        return tuple([slice(start, stop) for start, stop in box])
    return tuple(slice(start - base, stop - base) for (start, stop), (base, _) in zip(box, within))


def part_of(array: NDArray[Any], box: Box, within: Box | None = None) -> NDArray[Any]:
    """A view of `box`, also in a 0-d array."""
    index: Any = (*box_slices(box, within), ...)
    view: NDArray[Any] = array[index]
    return view
