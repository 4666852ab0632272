"""Copying and sending only the live words of packets."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from boxing.ir import Array
from boxing.ir.packets import words


def live_bytes(packet: Array) -> Array:
    """Of a flat packet. MPI lets a message be shorter than the buffer that receives it."""
    return packet[: words(packet)[0]].view(np.uint8)


def bind_packet_copy(source: Array, target: Array) -> Callable[[], None]:
    pairs = [(words(source)[index], words(target)[index]) for index in np.ndindex(source.shape[:-1])]

    def copy() -> None:
        for old, new in pairs:
            new[: old[0]] = old[: old[0]]

    return copy
