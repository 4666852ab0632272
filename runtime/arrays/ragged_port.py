"""Feeding a ragged or sparse input."""

from __future__ import annotations

from typing import Any

from boxing.ir.packets import Packer
from boxing.runtime.arrays.array import Form
from boxing.runtime.arrays.ports import Port
from boxing.runtime.execution.bound_plan import Shards


class PacketPort(Port):
    """A ragged or sparse input. Its shards are live words."""

    def __init__(self, name: str, form: Form, views: Shards, packer: Packer) -> None:
        super().__init__("input", name, form, views)
        self._packer = packer
        self._words = {rank: view[0] for rank, view in views.items()}

    def shards_of(self, value: Any) -> Shards:
        return self._packer.pack(value, self.views) if self.views else {}

    def write(self, shards: Shards) -> None:
        for rank, packet in self._words.items():
            packet[: len(shards[rank])] = shards[rank]

    def snapshot(self) -> Shards:
        return {rank: packet[: packet[0]].copy() for rank, packet in self._words.items()}
