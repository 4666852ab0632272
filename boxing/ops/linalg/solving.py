"""Linear systems. One large matrix stays split. Others are needed whole, and stacks and targets may stay split."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from boxing.errors import ArgumentError, user_line
from boxing.ir import Array, Example, Rule, Shard, Spec, Strategy
from boxing.ir.rule import broadcast_labels
from boxing.ir.structure import To
from boxing.layouts import DimSplit, Layout
from boxing.ops.arguments import as_integer, common_shape, normalize_axes
from boxing.ops.composite import Composite
from boxing.ops.linalg.lapack import inv
from boxing.ops.linalg.matrices import (
    MatrixShapeError,
    in_lapack_dtype,
    reporting_failure,
    split_only_along,
    well_conditioned,
)
from boxing.ops.linalg.panels import (
    PANEL,
    Triangle,
    blocked_elimination,
    blocked_substitution,
    is_large,
    panels_of,
    substitute,
)
from boxing.recording import Tensor, apply, implements

_TRANSPOSED: dict[Triangle | None, Triangle | None] = {"lower": "upper", "upper": "lower", None: None}


@dataclass(frozen=True)
class Solve(Composite):
    triangle: Triangle | None
    """The only part of the matrix that is read, if the rest is known to be zero."""
    panel: int = field(default=PANEL, repr=False)
    source: str = field(default_factory=user_line, compare=False, repr=False)

    def infer(self, a: Spec, b: Spec) -> Spec:
        return Spec(common_shape([a.shape[:-2], b.shape[:-2]], "the stacks of matrices") + b.shape[-2:], a.dtype)

    def rule(self, a: Spec, b: Spec) -> Rule:
        batch = self.infer(a, b).shape[:-2]
        of_a, of_b = (broadcast_labels(each.shape[:-2], batch) for each in (a, b))
        return Rule([[*of_a, None, None], [*of_b, None, "column"]], [[*range(len(batch)), None, "column"]])

    def strategies(
        self, args: tuple[Spec, ...], given: tuple[Layout | None, ...], wish: Layout | None
    ) -> tuple[Strategy, ...]:
        """A large matrix that is split is never gathered, even where that would send less."""
        (a, b), layout = args, given[0]
        if not (layout and layout.splits and is_large(a.shape, self.panel) and b.ndim == 2):
            return super().strategies(args, given, wish)
        layout = layout.without_partial()
        if len(layout.splits) > 1:
            layout = split_only_along(layout, 0, 2)
        return (Strategy((layout.fit(a.shape), _as_rows(layout).fit(b.shape)), (_as_rows(layout).fit(b.shape),)),)

    def decomposes(self, layouts: Strategy, *args: Spec) -> bool:
        return args[0].ndim == 2 and bool(layouts.args[0].splits)

    def kernel(self, shard: Shard, a: Array, b: Array, out: Array) -> None:
        with reporting_failure("solve", self.source):
            out[...] = substitute(a, b, self.triangle) if self.triangle else np.linalg.solve(a, b)

    def decompose(self, layouts: Strategy, a: Any, b: Any) -> Tensor:
        (layout, by_rows), triangle = layouts.args, self.triangle or "upper"
        panels = panels_of(len(a), layout, self.panel)
        if not self.triangle:
            by_columns = Layout(layout.mesh, [DimSplit(1, layout.splits[0].axes)])
            joined: Any = np.concatenate([a, b], 1)
            system = blocked_elimination(joined.to(by_columns), by_columns, panels)
            a, b = system[:, : len(a)], system[:, len(a) :]
            by_rows = _as_rows(a.layout).fit(b.shape)
        solve_block = partial(apply, Solve(triangle, source=self.source))
        return blocked_substitution(a, b.to(by_rows), by_rows, panels, triangle, solve_block)

    def gradient(self, grad: Tensor, result: Tensor, a: Tensor, b: Tensor) -> Sequence[Any]:
        by_b = apply(replace(self, triangle=_TRANSPOSED[self.triangle]), a.mT, grad)
        return [lambda: -by_b @ result.mT, by_b]

    def flops(self, a: Spec, b: Spec) -> float:
        size = self.infer(a, b).size
        return float(a.shape[-1] * (size if self.triangle else 2 * a.size / 3 + 2 * size))

    @classmethod
    def examples(cls) -> Iterable[Example]:
        def in_panels(triangle: Triangle | None, part: Any) -> Example:
            return Example(
                lambda a, b: apply(cls(triangle, panel=1), part(well_conditioned(a)), np.tanh(np.nan_to_num(b))),
                [(4, 4), (4, 2)],
                ["float64"],
                lambda a, b: np.linalg.solve(part(well_conditioned(a)), np.tanh(np.nan_to_num(b))),
            )

        for shapes in ([(3, 3), (3,)], [(3, 3), (3, 4)], [(2, 1, 3, 3), (2, 3, 2)]):
            yield Example(lambda a, b: np.linalg.solve(well_conditioned(a), b), shapes, ["float64"])
        yield in_panels("lower", np.tril)
        yield in_panels(None, np.flipud)


def _as_rows(layout: Layout) -> Layout:
    """With the rows split as this layout's one split dim is."""
    return Layout(layout.mesh, [layout.splits[0]._replace(dim=0)])


def solve_triangular(a: Tensor, b: Tensor, triangle: Triangle) -> Any:
    return apply(Solve(triangle), a, b)


def _known_triangle(a: Tensor) -> Triangle | None:
    """Of a matrix that was recorded as a Cholesky factor, perhaps transposed, conjugated, converted or moved since."""
    value, triangle = a.value, _TRANSPOSED["upper"]
    for node in reversed(a.tape.nodes):
        if value not in node.results:
            continue
        if node.op.lower_triangular:
            return triangle
        if node.op.only_permutes:
            triangle = _TRANSPOSED[triangle]
        elif not (node.op.only_converts or node.op.only_conjugates() or isinstance(node.op, To)):
            break
        value = node.args[0]
    return None


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Tensor:
    a, b = in_lapack_dtype(a, b)
    columns = b.reshape(b.size, 1) if b.ndim == 1 else b
    if a.ndim < 2 or b.ndim < 1 or not a.shape[-2] == a.shape[-1] == columns.shape[-2]:
        raise MatrixShapeError(
            f"can't solve {a.shape} for {b.shape}. Give square matrices, with as many rows on both sides."
        )
    triangle = _known_triangle(a) if is_large(a.shape, PANEL) else None
    # Elimination has more to do for each panel.
    solutions = apply(Solve(triangle, PANEL if triangle else 2 * PANEL), a, columns)
    return solutions.squeeze(-1) if b.ndim == 1 else solutions


def _as_square(name: str, a: Tensor, leading: int) -> Tensor:
    rows, columns = math.prod(a.shape[:leading]), math.prod(a.shape[leading:])
    if rows != columns:
        raise MatrixShapeError(
            f"{name} reads {a.shape} as {rows} by {columns}. Make its first {leading} dims as large as the rest."
        )
    return a.reshape(rows, columns)


@implements(np.linalg.tensorsolve)
def tensorsolve(a: Any, b: Any, axes: Any = None) -> Tensor:
    a, b = in_lapack_dtype(a, b)
    last = () if axes is None else normalize_axes(axes, a.ndim)
    a = a.transpose([*(dim for dim in range(a.ndim) if dim not in last), *last])
    return solve(_as_square("tensorsolve", a, b.ndim), b.ravel()).reshape(a.shape[b.ndim :])


@implements(np.linalg.tensorinv)
def tensorinv(a: Tensor, ind: int = 2) -> Any:
    if as_integer(ind, "ind") < 1:
        raise ArgumentError(f"ind is {ind}. Give the number of leading dims that index the rows, 1 or more.")
    return inv(_as_square("tensorinv", a, ind)).reshape(a.shape[ind:] + a.shape[:ind])
