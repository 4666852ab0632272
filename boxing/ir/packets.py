"""Packets: the rows of a `VarlenSpec`, which have a fixed capacity and a length that is known only at run time.

A packet's first 8 bytes are a header: an int64 that counts its live elements, those of the header included.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np

from boxing.ir.op import Array
from boxing.ir.spec import DType, Shape, Spec, VarlenSpec
from boxing.layouts import Layout


def packets(grid: Shape, capacity: int, dtype: Any) -> VarlenSpec:
    """A packet for each index of `grid`, with room for `capacity` elements."""
    return VarlenSpec((*grid, _header_length(np.dtype(dtype)) + capacity), np.dtype(dtype))


def header(packet: Array) -> Array:
    """A view of the count, as an array of one element."""
    return packet.view(np.uint8)[:8].view(np.int64)


def contents(packet: Array) -> Array:
    """The live elements after the header."""
    return packet[_header_length(packet.dtype) : header(packet)[0]]


def fill(packet: Array, values: Array) -> None:
    """Make `values` the packet's contents. If they don't fit, NumPy raises."""
    start = _header_length(packet.dtype)
    packet[start:][: len(values)].reshape(len(values))[...] = values
    header(packet)[0] = start + len(values)


def _header_length(dtype: DType) -> int:
    return -(-8 // dtype.itemsize)


class Packer(Protocol):
    """Converts what the user gives for an input that is one packet on each rank. Zeros must be a valid packet."""

    @property
    def whole(self) -> tuple[Spec, Layout]:
        """The input as the user declared it."""

    def pack(self, value: Any, ranks: Iterable[int]) -> dict[int, Array]:
        """Each rank's live words."""
