"""Copying and sending only the live elements of packets."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from boxing.ir import Array
from boxing.ir.packets import header


def live_bytes(packet: Array) -> Array:
    """Of a flat packet. MPI lets a message be shorter than the buffer that receives it."""
    return packet[: header(packet)[0]].view(np.uint8)


def bind_packet_copy(source: Array, target: Array) -> Callable[[], None]:
    count = header(source)

    def copy() -> None:
        target[: count[0]] = source[: count[0]]

    return copy
