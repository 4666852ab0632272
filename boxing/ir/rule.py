"""Sharding rules as data.

A rule labels each dim of an op's arguments and results, as einsum does. Dims with one label, a
*factor*, are split alike, and then the op runs on each rank's shards with no communication.
`None` labels a dim that every rank needs whole. `Window`, `Scaled` and `Ragged` label a dim that
follows a factor at other coordinates.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from boxing.ir.literal import Literal
from boxing.layouts import PICK, REDUCTIONS, Pieces

Factor = str | int
SUMS = ("sum", "avg")
ANY_PENDING = (*REDUCTIONS, PICK)
"""What passes through an op that only moves elements."""


@dataclass(frozen=True)
class Window:
    """Index j of this dim is index `start + j * step` of a factor of `length`. The step may be negative."""

    factor: Factor
    length: int
    start: int
    step: int = 1

    def factor_length(self, dim_length: int) -> int:
        return self.length

    def from_factor(self, pieces: Pieces, dim_length: int) -> Pieces:
        def cut(at: int) -> int:
            j = -((self.start - at) // self.step) if self.step > 0 else (self.start - at) // -self.step + 1
            return min(max(j, 0), dim_length)

        return tuple((cut(a), cut(b)) if self.step > 0 else (cut(b), cut(a)) for a, b in pieces)

    def to_factor(self, pieces: Pieces, dim_length: int) -> Pieces | None:
        """The end pieces stretch to cover the rest of the factor."""
        if dim_length == 0:
            return None
        forward = self.step > 0
        ends = {0: 0, dim_length: self.length} if forward else {0: self.length, dim_length: 0}

        def cut(j: int) -> int:
            return ends.get(j, self.start + j * self.step + (not forward))

        return tuple((cut(a), cut(b)) if forward else (cut(b), cut(a)) for a, b in pieces)


@dataclass(frozen=True)
class Scaled:
    """This dim has `scale` consecutive indices for each index of a factor."""

    factor: Factor
    scale: int

    def factor_length(self, dim_length: int) -> int:
        return dim_length // self.scale

    def from_factor(self, pieces: Pieces, dim_length: int) -> Pieces:
        return tuple((a * self.scale, b * self.scale) for a, b in pieces)

    def to_factor(self, pieces: Pieces, dim_length: int) -> Pieces | None:
        """Cuts that fall inside a run move up to its end."""
        return tuple((-(-a // self.scale), -(-b // self.scale)) for a, b in pieces)


@dataclass(frozen=True)
class Ragged:
    """This dim has the indices from `offsets[i]` up to `offsets[i + 1]` for index i of a factor."""

    factor: Factor
    offsets: Literal

    def factor_length(self, dim_length: int) -> int:
        return len(self.offsets.array) - 1

    def from_factor(self, pieces: Pieces, dim_length: int) -> Pieces:
        return tuple((int(self.offsets.array[a]), int(self.offsets.array[b])) for a, b in pieces)

    def to_factor(self, pieces: Pieces, dim_length: int) -> Pieces | None:
        """Cuts that fall inside a run move up to its end."""

        def cut(j: int) -> int:
            return self.factor_length(dim_length) if j == dim_length else int(self.offsets.array.searchsorted(j))

        return tuple((cut(a), cut(b)) for a, b in pieces) if dim_length else None


Follower = Window | Scaled | Ragged
Label = Factor | Follower | None


@dataclass(frozen=True)
class Linear:
    """The op commutes with these pending reductions when they are on all of `args` together.

    add has `Linear((0, 1))`; multiply has `Linear((0,))` and `Linear((1,))`. The compiler itself
    stops a pending reduction at a change of dtype, and at arithmetic on bools and half floats. It also
    stops a sum of floats where one of `args` has none pending.
    """

    args: tuple[int, ...]
    reductions: tuple[str, ...] = SUMS


class Rule:
    """How an op may be split.

    `reduced` gives, for a factor that the results lack, the reduction that is left pending when it
    is split. `across` lists the factors that a composite may split by communicating, with nothing
    left pending. Any other factor that the results lack is needed whole. `moves_only` marks an op that
    just copies, casts or repeats elements, which the compiler may therefore run on either side of
    a boxing.
    """

    def __init__(
        self,
        args: Iterable[Sequence[Label]],
        results: Iterable[Sequence[Label]],
        reduced: Mapping[Factor, str] | None = None,
        linear: Iterable[Linear] = (),
        moves_only: bool = False,
        across: Iterable[Factor] = (),
    ) -> None:
        self.args = tuple(map(tuple, args))
        self.results = tuple(map(tuple, results))
        self.reduced = dict(reduced or {})
        self.linear = tuple(linear)
        self.moves_only = moves_only
        self.across = tuple(across)

    @staticmethod
    def rearranging(args: Sequence[Sequence[Label]], result: Sequence[Label]) -> Rule:
        """For an op whose every result element is a copy of some argument's element."""
        return Rule(args, [result], linear=[Linear(tuple(range(len(args))), ANY_PENDING)], moves_only=True)


def factor_of(label: Label) -> Factor | None:
    return label.factor if isinstance(label, Follower) else label


def whole_along(ndim: int, axis: int) -> list[int | None]:
    """Labels that let every dim but one be split."""
    return [None if dim == axis else dim for dim in range(ndim)]


def broadcast_labels(shape: Sequence[int], result_shape: Sequence[int]) -> tuple[Label, ...]:
    """Labels for an argument that NumPy broadcasts to a result whose dims are labelled 0, 1, ..."""
    first = len(result_shape) - len(shape)
    return tuple(dim if length == result_shape[dim] else None for dim, length in enumerate(shape, first))
