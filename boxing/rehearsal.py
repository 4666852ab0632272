"""What `boxing explain` changes while it runs a script: one process simulates every rank, and plans are noted."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Protocol


class Rehearsal(Protocol):
    ranks: int
    """What `bx.world_size()` gives."""
    options: Mapping[str, Any]
    """Of `bx.compile`. They override the script's own."""

    def note_plan(self, plan: Any) -> None:
        """The script asked for this plan."""

    def note_start(self, program: Any) -> None:
        """An executable is about to run this compiled program."""


current: Rehearsal | None = None
