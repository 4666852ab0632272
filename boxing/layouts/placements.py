"""What one mesh axis does to a tensor: split it, copy it, or hold addends of it."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from dataclasses import dataclass

from boxing.errors import LayoutError

REDUCTIONS = ("sum", "avg", "max", "min", "prod")
PICK = "pick"
"""The compiler's own pending reduction of floats: one rank has each element, and the others have -0.0 there.

The parts combine bit for bit, and no arithmetic may come first. They are also addends, so users see a P().
"""


def commute(reductions: Iterable[str]) -> bool:
    """Whether these reductions give one value in any order."""
    kinds = set(reductions)
    return len(kinds) <= 1 or kinds == {"sum", "avg"}


@dataclass(frozen=True, init=False, repr=False)
class Split:
    """Split tensor dim `dim` as `np.array_split` does, or into `sizes`."""

    dim: int
    sizes: tuple[int, ...] | None

    def __init__(self, dim: int, sizes: Iterable[int] | None = None) -> None:
        try:
            object.__setattr__(self, "dim", operator.index(dim))
            object.__setattr__(self, "sizes", None if sizes is None else tuple(map(operator.index, sizes)))
        except TypeError:
            raise LayoutError(
                f"S takes a tensor dim and a list of sizes, all integers, not {dim!r} and {sizes!r}. "
                "Write S(0) or S(0, sizes=[3, 5])."
            ) from None
        if self.sizes is not None and any(size < 0 for size in self.sizes):
            raise LayoutError(f"the sizes {list(self.sizes)} include a negative one. Use 0 for an empty shard.")

    def __repr__(self) -> str:
        return f"S({self.dim})" if self.sizes is None else f"S({self.dim}, sizes={list(self.sizes)})"


@dataclass(frozen=True, repr=False)
class Broadcast:
    """Every rank along the mesh axis holds the same values."""

    def __call__(self) -> Broadcast:
        """`B()` is `B`, as `P()` and `S(0)` lead people to write it."""
        return self

    def __repr__(self) -> str:
        return "B"


@dataclass(frozen=True, init=False, repr=False)
class Partial:
    """The value is this reduction of the arrays that the ranks along the mesh axis hold."""

    reduction: str

    def __init__(self, reduction: str = "sum", *more: object) -> None:
        if more or reduction not in REDUCTIONS:
            written = ", ".join(map(repr, (reduction, *more)))
            raise LayoutError(
                f"P({written}) is not a reduction. P is a pending one of {', '.join(REDUCTIONS)}. "
                f"To split tensor dims by mesh axes as JAX's PartitionSpec does, write mesh.spec({written})."
            )
        object.__setattr__(self, "reduction", reduction)

    def __repr__(self) -> str:
        return "P()" if self.reduction == "sum" else f'P("{self.reduction}")'


Placement = Split | Broadcast | Partial
S = Split
B = Broadcast()
P = Partial
