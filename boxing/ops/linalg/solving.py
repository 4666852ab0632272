"""Linear systems. Each matrix is needed whole; a batch of them, and the right-hand sides, may be split."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from boxing.errors import ArgumentError, DTypeError, ShapeError, user_line
from boxing.ir import Array, Example, Op, Rule, Shard, Spec
from boxing.ir.rule import broadcast_labels
from boxing.ir.spec import is_half
from boxing.ops.arguments import common_shape
from boxing.ops.reductions.reduce import mean_dtype
from boxing.recording import Tensor, apply, implements, tape_of


class SingularError(ArgumentError, np.linalg.LinAlgError):
    """A matrix has no inverse."""


@dataclass(frozen=True)
class Solve(Op):
    source: str = field(default_factory=user_line, compare=False, repr=False)

    def infer(self, a: Spec, b: Spec) -> Spec:
        return Spec(common_shape([a.shape[:-2], b.shape[:-2]], "the stacks of matrices") + b.shape[-2:], a.dtype)

    def rule(self, a: Spec, b: Spec) -> Rule:
        batch = self.infer(a, b).shape[:-2]
        of_a, of_b = (broadcast_labels(each.shape[:-2], batch) for each in (a, b))
        return Rule([[*of_a, None, None], [*of_b, None, "column"]], [[*range(len(batch)), None, "column"]])

    def kernel(self, shard: Shard, a: Array, b: Array, out: Array) -> None:
        try:
            out[...] = np.linalg.solve(a, b)
        except np.linalg.LinAlgError:
            raise SingularError(
                "the matrix is singular. Regularise it by adding to its diagonal.", self.source
            ) from None

    def gradient(self, grad: Tensor, result: Tensor, a: Tensor, b: Tensor) -> Sequence[Any]:
        by_b = apply(self, a.mT, grad)
        return [lambda: -by_b @ result.mT, by_b]

    def flops(self, a: Spec, b: Spec) -> float:
        return 2.0 * a.shape[-1] * (a.size / 3 + self.infer(a, b).size)

    @classmethod
    def examples(cls) -> Iterable[Example]:
        def regular(a: Any) -> Any:
            return np.tanh(np.nan_to_num(a / 4)) + 4 * np.eye(3)

        for shapes in ([(3, 3), (3,)], [(3, 3), (3, 4)], [(2, 1, 3, 3), (2, 3, 2)]):
            yield Example(lambda a, b: np.linalg.solve(regular(a), b), shapes, ["float64"])
        yield Example(lambda a: np.linalg.inv(regular(a)), [(2, 3, 3)], ["float64"])


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Tensor:
    a, b = map(tape_of([a, b]).tensor, (a, b))
    columns = b.reshape(b.size, 1) if b.ndim == 1 else b
    if a.ndim < 2 or b.ndim < 1 or not a.shape[-2] == a.shape[-1] == columns.shape[-2]:
        raise ShapeError(f"can't solve {a.shape} for {b.shape}. Give square matrices, with as many rows on both sides.")
    dtypes = [mean_dtype(each, None) for each in (a, b)]
    if any(is_half(dtype) or dtype.char in "gG" for dtype in dtypes):
        raise DTypeError(f"np.linalg can't take {a.dtype} and {b.dtype}. Convert them to float32 or float64.")
    dtype = np.result_type(*dtypes)
    solutions = apply(Solve(), a.astype(dtype), columns.astype(dtype))
    return solutions.squeeze(-1) if b.ndim == 1 else solutions


@implements(np.linalg.inv)
def inv(a: Tensor) -> Tensor:
    return solve(a, np.eye(a.shape[-1] if a.ndim else 0, dtype=a.dtype))
