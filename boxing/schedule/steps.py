"""A lowered plan: for each rank, a flat list of steps on memory at fixed offsets."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple, TypeGuard

from boxing.ir import DType, Node, Op, Shard
from boxing.ir.exchange import Exchange
from boxing.layouts.strided import Strided

PRIVATE = "private"
SHARED = "shared"
VARIABLE = "variable"
INPUT = "input"
OUTPUT = "output"


class Space(NamedTuple):
    """A block of memory: a rank's private arena, a host's shared arena, or one rank's shard of a variable."""

    kind: str
    """PRIVATE, SHARED or VARIABLE; in `RankSteps.borrowing`, INPUT or OUTPUT too."""
    owner: int
    """The rank; for SHARED, the lowest rank of the host."""
    name: str = ""


class Ref(NamedTuple):
    """An array that starts `base` bytes into a space, seen through `view`."""

    space: Space
    base: int
    dtype: DType
    view: Strided


class Compute(NamedTuple):
    """One op on one shard, which a backend binds to a kernel. An `Exchange` is bound by the transport."""

    op: Op
    shard: Shard
    args: tuple[Ref, ...]
    outs: tuple[Ref, ...]


class Copy(NamedTuple):
    """Between arrays of one shape and dtype."""

    source: Ref
    target: Ref
    varlen: bool = False
    """The arrays are one packet each, and only its live part is copied."""


class Reduce(NamedTuple):
    """`target` = the reduction of `sources` in their order, in float32 for half types. It may be the first source."""

    reduction: str
    """sum, max, min, prod or pick."""
    sources: tuple[Ref, ...]
    target: Ref
    scale_each: int = 1
    """Each source is first multiplied by 1/this."""
    divide_after: int = 1


class Signal(NamedTuple):
    """Tell the host's other ranks that this rank has passed `mark`. A rank's marks rise through a run, from 1."""

    mark: int


class Await(NamedTuple):
    """Wait until `peer` has passed `mark` in this run, or with `previous_run`, in the run before if there was one."""

    peer: int
    mark: int
    previous_run: bool = False


class Send(NamedTuple):
    """Start sending the bytes of a contiguous array. Messages between two ranks match in the order posted."""

    request: int
    peer: int
    source: Ref
    varlen: bool = False
    """The array is a packet, and only its live part is sent."""


class Receive(NamedTuple):
    request: int
    peer: int
    target: Ref


class Call(NamedTuple):
    """Start one of MPI's named collectives on contiguous, one-dimensional buffers.

    Counts are in elements of the buffers' dtype, which is uint8 unless there is a reduction. Each
    rank's part follows the one before with no gap.
    """

    request: int
    kind: str
    """all_reduce, reduce_scatter, reduce, all_gather, all_to_all or broadcast."""
    group: tuple[int, ...]
    source: Ref | None
    """None for an all_reduce in place, and for a broadcast, which uses `target` on all its ranks."""
    target: Ref | None
    """None for a reduce on ranks other than the root."""
    send_counts: tuple[int, ...] = ()
    """For all_to_all."""
    receive_counts: tuple[int, ...] = ()
    """For all_to_all, all_gather and reduce_scatter."""
    reduction: str | None = None
    root: int | None = None
    """A rank of `group`, not an index into it."""


class Finish(NamedTuple):
    """Wait for these requests. Several steps may share a request number."""

    requests: tuple[int, ...]


class Poll(NamedTuple):
    """Let MPI work on these unfinished requests, without waiting."""

    requests: tuple[int, ...]


Step = Compute | Copy | Reduce | Signal | Await | Send | Receive | Call | Finish | Poll


def is_exchange(step: Step) -> TypeGuard[Compute]:
    return isinstance(step, Compute) and isinstance(step.op, Exchange)


def refs_of(step: Step) -> list[Ref]:
    groups = [part if type(part) is tuple else (part,) for part in step]
    return [ref for group in groups for ref in group if isinstance(ref, Ref)]


@dataclass
class RankSteps:
    """One rank's part. Between runs its user writes `inputs` and variables, and reads `outputs`."""

    steps: list[Step] = field(default_factory=list)
    origins: list[Node | None] = field(default_factory=list)
    """For each step, the node of the compiled program that it serves."""
    setup: list[Compute] = field(default_factory=list)
    """Run once, at load: the constants."""
    inputs: dict[str, Ref] = field(default_factory=dict)
    outputs: dict[str, Ref] = field(default_factory=dict)
    """With the checks. Neither dict has the names of tensors on meshes that this rank is outside."""
    borrowable: list[Space] = field(default_factory=list)
    """The inputs and outputs that may lie outside the arena."""
    borrowing: dict[int, Step] = field(default_factory=dict)
    """By position, the steps to run in place of those that touch them, if they do."""


@dataclass
class Lowered:
    hosts: tuple[tuple[int, ...], ...]
    """The plan's ranks, in sets that share memory. With the mpi transport each is alone."""
    ranks: dict[int, RankSteps]
    """For the ranks that were asked for: always whole hosts."""
    sizes: dict[Space, int]
    """Bytes of each arena of those ranks. A variable's space is just its dense shard."""
    groups: tuple[tuple[int, ...], ...]
    """The groups of those ranks' `Call`s and exchanges, sorted, so that all make their communicators in one order."""
