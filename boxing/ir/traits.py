"""What a pass may ask of an op. Each default is the answer that stops the pass from touching it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

from boxing.ir.literal import Literal
from boxing.ir.moves import Move


class Term(NamedTuple):
    """One side of an addition or a subtraction."""

    negated: bool
    constant: Literal | None
    """None stands for the op's next argument."""


class Traits:
    elementwise: ClassVar[bool] = False
    """Each result element needs only the same element of each broadcast argument, so the
    kernel may be run block by block, and `out` may be one of the arguments."""
    only_converts: ClassVar[bool] = False
    """The result is its one argument in another dtype."""
    only_permutes: ClassVar[bool] = False
    """The result is its one argument with the dims in another order, which is free in any layout."""
    only_broadcasts: ClassVar[bool] = False
    """The result repeats its one argument, as an elementwise op would by itself."""
    runs_user_code: ClassVar[bool] = False
    """Its kernel may take far longer than its operands' sizes suggest."""
    indexes_first: ClassVar[bool] = False
    """It reads or writes only some elements of its first argument: as many as it gives, or is given to write."""
    lower_triangular: ClassVar[bool] = False
    """The result has only zeros above its diagonal."""

    def only_conjugates(self) -> bool:
        """Whether the result is the complex conjugate of its one argument."""
        return False

    def only_scales(self) -> bool:
        """Whether the result is its one argument times a finite constant that is not zero."""
        return False

    def added_terms(self) -> tuple[Term, Term] | None:
        """The two terms, if the result is their sum. Only the second may be negated."""
        return None

    def blockwise_axes(self) -> tuple[int, ...] | None:
        """The axes of a reduction that may be done block by block. Such an op has a `keepdims` field."""
        return None

    def moves(self, *args: Any, **kwargs: Any) -> Sequence[Move] | None:
        """Given the arguments' specs, where each element of the result comes from, if that is known when compiling."""
        return None

    def slice_read(self) -> tuple[tuple[int, int, int], ...] | None:
        """A start, a length and a step for each dim, if the result is that slice of the argument."""
        return None

    def slice_written(self) -> tuple[tuple[int, int, int], ...] | None:
        """The same, if the result is the first argument with the second set into that slice."""
        return None
