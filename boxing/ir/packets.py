"""Packets: buffers of a fixed size, of which only a part that is known at run time is in use."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np

from boxing.ir.op import Array
from boxing.ir.spec import DType, Spec
from boxing.layouts import Layout

PACKET: DType = np.dtype([("packet", np.int64)])
"""Each row along the last dim of such a tensor is a packet, whose first word counts its live words, itself included.

That dim is never split. Copies and messages may leave out the rest of a packet, so a kernel must not read it.
"""


def words(packets: Array) -> Array:
    return packets.view(np.int64)


class Packer(Protocol):
    """Converts what the user gives for an input that is one packet on each rank. Zeros must be a valid packet."""

    @property
    def whole(self) -> tuple[Spec, Layout]:
        """The input as the user declared it."""

    def pack(self, value: Any, ranks: Iterable[int]) -> dict[int, Array]:
        """Each rank's live words."""
