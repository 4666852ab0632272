"""Feeding a ragged or sparse input."""

from __future__ import annotations

from typing import Any

from boxing.frontend.ports import Port
from boxing.ir.packets import Packer
from boxing.runtime.arrays.shards import ArrayType
from boxing.runtime.execution.bound_plan import Buffers


class PacketPort(Port):
    """A ragged or sparse input. Its shards are live words."""

    def __init__(self, name: str, array_type: ArrayType, views: Buffers, packer: Packer) -> None:
        super().__init__("input", name, array_type, views)
        self._packer = packer
        self._words = {rank: view[0] for rank, view in views.items()}

    def shards_of(self, value: Any) -> Buffers:
        return self._packer.pack(value, self.views) if self.views else {}

    def write(self, shards: Buffers) -> None:
        for rank, shard in shards.items():
            self._words[rank][: len(shard)] = shard

    def snapshot(self) -> Buffers:
        return {rank: packet[: packet[0]].copy() for rank, packet in self._words.items()}
