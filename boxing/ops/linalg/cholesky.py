"""The Cholesky factorisation. One large matrix stays split, and a stack is split between its matrices."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from boxing.errors import user_line
from boxing.ir import Array, Example, Rule, Shard, Spec, Strategy
from boxing.ops.composite import Composite
from boxing.ops.linalg.matrices import (
    as_matrices,
    halved_triangle,
    refuse_complex_gradient,
    reporting_failure,
    split_only_along,
    well_conditioned,
)
from boxing.ops.linalg.panels import PANEL, blocked_cholesky, is_large, panels_of
from boxing.ops.linalg.solving import solve_triangular
from boxing.recording import Tensor, apply, implements


@dataclass(frozen=True)
class Cholesky(Composite):
    panel: int = field(default=PANEL, repr=False)
    source: str = field(default_factory=user_line, compare=False, repr=False)

    lower_triangular: ClassVar[bool] = True

    def infer(self, a: Spec) -> Spec:
        return a

    def rule(self, a: Spec) -> Rule:
        stack, across = range(a.ndim - 2), ["row", "column"] if is_large(a.shape, self.panel) else []
        return Rule([[*stack, "row", "column"]], [[*stack, None, None]], across=across)

    def kernel(self, shard: Shard, a: Array, out: Array) -> None:
        with reporting_failure("cholesky", self.source):
            out[...] = np.linalg.cholesky(a)

    def decompose(self, layouts: Strategy, a: Tensor) -> Tensor:
        by_rows = split_only_along(layouts.args[0], 0, 2).fit(a.shape)
        panels = panels_of(len(a), by_rows, self.panel)
        return blocked_cholesky(a.to(by_rows), by_rows, panels, partial(apply, replace(self, panel=PANEL)))

    def gradient(self, grad: Any, result: Any, a: Tensor) -> Sequence[Any]:
        """The upper triangle is never read, and so gets none."""
        refuse_complex_gradient("cholesky", a)
        half = solve_triangular(result.mT, halved_triangle(result.mT @ grad), "upper")
        whole = solve_triangular(result.mT, half.mT, "upper")
        return [halved_triangle(whole + whole.mT)]

    def flops(self, a: Spec) -> float:
        return a.size * a.shape[-1] / 3

    @classmethod
    def examples(cls) -> Iterable[Example]:
        yield Example(lambda a: np.linalg.cholesky(well_conditioned(a), upper=True), [(2, 3, 3)], ["float64"])
        yield Example(
            lambda a: apply(cls(panel=1), well_conditioned(a)),
            [(5, 5)],
            ["float64"],
            lambda a: np.linalg.cholesky(well_conditioned(a)),
        )


@implements(np.linalg.cholesky)
def cholesky(a: Any, *, upper: bool = False) -> Any:
    a = as_matrices("cholesky", a, square=True)
    return apply(Cholesky(), a.mT).mT if upper else apply(Cholesky(), a)
