"""A compiled program: what `bx.compile` hands to lowering and to the reports."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple

from boxing.ir import Program
from boxing.ir.digest import Digest, digest


class Identity(NamedTuple):
    hex: str
    is_foreign: bool
    """Whether it has an op or a callable of the user's, whose behaviour `hex` can't tell."""


@dataclass(frozen=True)
class Compiled:
    program: Program
    """Every value has a layout. The nodes, in the order in which every rank runs them, are:

    - `Input`, `Variable` and `Constant`, with no arguments;
    - `Collective`, each followed at some point by its `Wait`;
    - `Output`, `Check` and `Assign`, whose argument is in the fitted form of `op.layout`, which is never None;
    - any other op, which each rank of its results' mesh runs on its own shards. Only `Keep`
      may go to another mesh, all of whose ranks are then in its argument's.
    """
    reduce_avg: bool = True
    reproducible: bool = False
    in_place: bool = True
    """Whether a result may overwrite an argument that is not needed again."""
    tiles: bool = False
    """Whether a backend may run matrix products with its own kernel, whose rounding depends on the hosts."""

    def digest(self) -> Digest:
        return digest(self.program, {each.name: getattr(self, each.name) for each in fields(self)[1:]})

    @cached_property
    def identity(self) -> Identity:
        found = self.digest()
        return Identity(found.hex, bool(found.foreign))
