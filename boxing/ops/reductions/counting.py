"""bincount, for which each rank counts its own shard, and the check on class numbers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from boxing.errors import ArgumentError, BoundsError, DTypeError, ShapeError, user_line
from boxing.ir import Array, Example, Linear, Op, Rule, Shard, Spec
from boxing.ops.arguments import as_integer
from boxing.ops.elementwise.operands import broadcast_rule
from boxing.recording import Tensor, apply, implements, tape_of


@dataclass(frozen=True)
class CheckedClasses(Op):
    """The same numbers as indices. A run raises if one is negative, or `count` or more."""

    count: int
    what: str = field(repr=False)
    remedy: str = field(repr=False)
    source: str = field(default_factory=user_line, compare=False, repr=False)

    elementwise: ClassVar[bool] = True

    def infer(self, x: Spec) -> Spec:
        if x.dtype.kind not in "iub":
            raise DTypeError(f"{self.what} is {x.dtype}, but must be an integer. Convert it with .astype(int).")
        return Spec(x.shape, np.dtype(np.intp))

    def rule(self, x: Spec) -> Rule:
        return broadcast_rule([x])

    def kernel(self, shard: Shard, x: Array, out: Array) -> None:
        out[...] = x
        # Seen as unsigned, negative numbers are the largest.
        unsigned = out.view(np.uintp)
        if unsigned.max(initial=0) >= self.count:
            wrong = x.flat[unsigned.argmax()]
            raise BoundsError(f"{self.what} is {wrong}, not from 0 to {self.count - 1}. {self.remedy}", self.source)

    @classmethod
    def examples(cls) -> Iterable[Example]:
        check = cls(4, "a class", "")
        yield Example(lambda x: apply(check, x % 4), [(5, 3)], ["int8", "int64"], lambda x: (x % 4).astype(np.intp))


@dataclass(frozen=True)
class Bincount(Op):
    """A run raises if a value is negative, or `length` or more."""

    length: int
    source: str = field(default_factory=user_line, compare=False, repr=False)

    @property
    def _check(self) -> CheckedClasses:
        remedy = "A lazy bincount's length is fixed at minlength, so raise that, or clip the values."
        return CheckedClasses(self.length, "a value given to bincount", remedy, self.source)

    def infer(self, x: Spec, *weights: Spec) -> Spec:
        self._check.infer(x)
        return Spec((self.length,), np.dtype(float if weights else np.intp))

    def rule(self, x: Spec, *weights: Spec) -> Rule:
        dims = range(x.ndim)
        return Rule([dims] * (1 + len(weights)), [[None]], dict.fromkeys(dims, "sum"), [Linear((1,))] * len(weights))

    def kernel(self, shard: Shard, x: Array, *weights: Array, out: Array) -> None:
        self._check.kernel(shard, x, classes := np.empty(x.shape, np.intp))
        out[...] = np.bincount(classes.ravel(), weights[0].ravel() if weights else None, self.length)

    def gradient(self, grad: Tensor, result: Tensor, x: Tensor, weights: Tensor) -> Sequence[Any]:
        return [None, grad[x.astype(np.intp)]]

    @classmethod
    def examples(cls) -> Iterable[Example]:
        yield Example(lambda x: np.bincount(x % 4, minlength=5), [(7,)], ["int8", "uint8", "int64"])
        yield Example(lambda x, w: np.bincount(x % 4, w, 4), [(2,), (2,)], [("int8", "float64"), ("int8", "int8")])
        yield Example(lambda x: np.histogram(x, 4, (-2, 2)), [(5, 3)], ["float32", "int8"])


@implements(np.bincount)
def bincount(x: Any, weights: Any = None, minlength: int = 0) -> Tensor:
    tape = tape_of([x, weights])
    x, length = tape.tensor(x), as_integer(minlength, "minlength")
    if length < 1:
        raise ArgumentError("the length of a lazy bincount can't depend on the data. Give it as minlength=.")
    given = [] if weights is None else [tape.tensor(weights)]
    if x.ndim != 1 or any(each.shape != x.shape for each in given):
        shapes = " and ".join(str(each.shape) for each in [x, *given])
        raise ShapeError(f"bincount takes a vector, and weights of the same length, not {shapes}. Use .ravel().")
    if any(not np.can_cast(each.dtype, float) for each in given):
        raise DTypeError(f"bincount sums its weights as float64, which can't hold {given[0].dtype}. Convert them.")
    return apply(Bincount(length), x, *given)
