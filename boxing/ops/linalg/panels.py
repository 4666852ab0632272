"""Blocked algorithms for one large matrix that is split. At each step a panel travels, and each rank updates its part.

What can fail is done by every rank, so that all of them raise.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from boxing.ir import Array, Shape, Shard, Spec
from boxing.layouts import Layout
from boxing.layouts.boxes import Pieces, Span, divide
from boxing.ops.linalg.matrices import adjoint
from boxing.ops.local import in_place, per_shard
from boxing.recording import Tensor

Triangle = Literal["lower", "upper"]

PANEL = 128
"""The least width of a panel."""
_LEAST_PANELS = 4
_MOST_PANELS = 16, 128
"""On few ranks, and on many. Each panel is a few steps of the plan."""
_BLOCK = 64
_UPDATE_ELEMENTS = 2**20


def is_large(shape: Shape, panel: int) -> bool:
    """Whether it is one matrix, of enough panels to be worth leaving split."""
    return len(shape) == 2 and shape[0] >= _LEAST_PANELS * panel


def panels_of(length: int, layout: Layout, panel: int) -> Pieces:
    most = int(np.clip(2 * layout.mesh.count(layout.split_axes), *_MOST_PANELS))
    return divide((0, length), min(length // panel, most))


def substitute(a: Array, b: Array, triangle: Triangle) -> Array:
    """Solve with one triangle of `a`, and read no other element."""
    if a.shape[-1] <= _BLOCK:
        # LAPACK's pivoting leaves an upper triangle as it is.
        if triangle == "upper":
            return np.linalg.solve(np.triu(a), b)
        return np.linalg.solve(np.triu(a[..., ::-1, ::-1]), b[..., ::-1, :])[..., ::-1, :].copy()
    order = 1 if triangle == "lower" else -1
    first, second = [slice(a.shape[-1] // 2), slice(a.shape[-1] // 2, None)][::order]
    known = substitute(a[..., first, first], b[..., first, :], triangle)
    rest = substitute(a[..., second, second], b[..., second, :] - a[..., second, first] @ known, triangle)
    return np.concatenate([known, rest][::order], -2)


def _overlap(own: Span, span: Span) -> tuple[slice, slice]:
    """Where the indices in both lie, counted from the start of each."""
    start = max(own[0], span[0])
    stop = max(min(own[1], span[1]), start)
    return slice(start - own[0], stop - own[0]), slice(start - span[0], stop - span[0])


def _subtract_product(target: Array, left: Array, right: Array) -> None:
    step = max(_UPDATE_ELEMENTS // max(target.shape[1], 1), _BLOCK)
    for start in range(0, len(target), step):
        target[start : start + step] -= left[start : start + step] @ right


def blocked_cholesky(a: Tensor, by_rows: Layout, panels: Pieces, factor: Callable[[Any], Tensor]) -> Tensor:
    """Left-looking: a panel of rows travels, and each rank finishes that panel's columns in its own rows."""
    for start, stop in panels:
        rows = a[start:stop, :stop].to(Layout(by_rows.mesh))
        done, corner = rows[:, :start], rows[:, start:]
        corner = factor(corner - done @ adjoint(done) if start else corner)
        a = in_place(_cholesky_columns, [(a, by_rows), rows, corner], by_rows, span=(start, stop))
    return a


def _cholesky_columns(shard: Shard, a: Array, rows: Array, corner: Array, out: Array, span: Span) -> None:
    out[...] = a
    (own, (_, length)), (start, stop) = shard.results[0], span
    columns, (inside, of_corner) = out[:, start:stop], _overlap(own, span)
    above, below = _overlap(own, (0, start))[0], _overlap(own, (stop, length))[0]
    columns[above], columns[inside] = 0, corner[of_corner]
    remainder = columns[below] - out[below, :start] @ adjoint(rows[:, :start])
    columns[below] = substitute(corner.conj(), remainder.T, "lower").T


def blocked_substitution(
    a: Tensor, b: Tensor, by_rows: Layout, panels: Pieces, triangle: Triangle, solve: Callable[[Any, Any], Tensor]
) -> Tensor:
    """The rows of `b` are split as one dim of `a` is. Of `a`, only the blocks on the diagonal travel."""
    whole, (split,) = Layout(by_rows.mesh), by_rows.splits
    pending = Layout(by_rows.mesh, partial=[(axis, "sum") for axis in split.axes])
    rows_are_split = a.layout == by_rows
    for span in panels if triangle == "lower" else panels[::-1]:
        part, sides = slice(*span), [(0, span[0]), (span[1], len(a))]
        known, unknown = sides if triangle == "lower" else sides[::-1]
        if rows_are_split:
            targets = b[part]
        else:
            spec = Spec((span[1] - span[0], b.shape[1]), b.dtype)
            targets = per_shard(_remainders, [(b, by_rows), a], spec, pending, span=span, known=known)
        x = solve(a[part, part].to(whole), targets.to(whole))
        b = in_place(
            _substituted, [(b, by_rows), a, x], by_rows, span=span, unknown=unknown if rows_are_split else None
        )
    return b


def _remainders(shard: Shard, b: Array, a: Array, out: Array, span: Span, known: Span) -> None:
    """This rank's addend of a panel's targets, less the terms of the unknowns that have been found."""
    found, (own, within) = _overlap(shard.args[0][0], known)[0], _overlap(shard.args[0][0], span)
    out[...] = -(a[slice(*span), found] @ b[found])
    out[within] += b[own]


def _substituted(shard: Shard, b: Array, a: Array, x: Array, out: Array, span: Span, unknown: Span | None) -> None:
    out[...] = b
    own, within = _overlap(shard.results[0][0], span)
    out[own] = x[within]
    if unknown:
        rows = _overlap(shard.results[0][0], unknown)[0]
        _subtract_product(out[rows], a[rows, slice(*span)], x)


def blocked_elimination(system: Tensor, by_columns: Layout, panels: Pieces) -> Tensor:
    """Gaussian elimination with partial pivoting, which leaves an equivalent system in the upper triangle."""
    whole = Layout(by_columns.mesh)
    for start, stop in panels:
        panel = system[start:, start:stop].to(whole)
        factors = per_shard(_panel_lu, [panel], [panel.value.spec, Spec((len(panel),), np.dtype(np.intp))], whole)
        system = in_place(_eliminated, [(system, by_columns), *factors], by_columns, span=(start, stop))
    return system


def _panel_lu(shard: Shard, panel: Array, out: tuple[Array, Array]) -> None:
    lu, order = np.array(panel, order="F"), out[1]
    order[...] = np.arange(len(order))
    _factor_columns(lu, order, 0, lu.shape[1])
    out[0][...] = lu


def _factor_columns(lu: Array, order: Array, start: int, stop: int) -> None:
    """By halves, so that nearly all of the work is in products. A zero pivot stays, for the substitution to find."""
    if stop - start == 1:
        pivot = start + int(np.abs(lu[start:, start]).argmax())
        lu[[start, pivot]], order[[start, pivot]] = lu[[pivot, start]], order[[pivot, start]]
        if lu[start, start]:
            lu[stop:, start] /= lu[start, start]
        return
    middle = (start + stop) // 2
    left, right = slice(start, middle), slice(middle, stop)
    _factor_columns(lu, order, start, middle)
    if middle - start > 1:
        lu[left, right] = _unit_substitute(lu[left, left], lu[left, right])
    lu[middle:, right] -= (lu[left, right].T @ lu[middle:, left].T).T
    _factor_columns(lu, order, middle, stop)


def _unit_substitute(lu: Array, b: Array) -> Array:
    lower = lu.copy()
    np.fill_diagonal(lower, 1)
    return substitute(lower, b, "lower")


def _eliminated(shard: Shard, system: Array, lu: Array, order: Array, out: Array, span: Span) -> None:
    out[...] = system
    own, (start, stop), width = shard.results[0][1], span, lu.shape[1]
    columns, within = _overlap(own, span)
    out[start:stop, columns] = lu[:width, within]
    rest = out[start:, max(stop - own[0], 0) :]
    if rest.size:
        moved = np.flatnonzero(order != np.arange(len(order)))
        rest[moved] = rest[order[moved]]
        rest[:width] = _unit_substitute(lu[:width], rest[:width])
        _subtract_product(rest[width:], lu[width:], rest[:width])
