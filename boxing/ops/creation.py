"""Tensors made from nothing, of which each rank builds only its own shard."""

from __future__ import annotations

from boxing.recording import Tape


class Constructors:
    """The methods of `bx.Graph` that make tensors."""

    _tape: Tape
