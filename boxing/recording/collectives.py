"""The four named collectives: boxings along some mesh axes that leave the others as they are."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, TypeVar

from boxing.errors import BoundsError, DTypeError, LayoutError, warn
from boxing.ir.written import rounds_to_half
from boxing.layouts import Layout
from boxing.recording.operand import Operand
from boxing.recording.tensor import Tensor

AxisNames = str | Sequence[str]
T = TypeVar("T", bound=Operand)


def all_reduce(t: T, axes: AxisNames) -> T:
    """Do the reduction pending along these mesh axes, and leave the result on all their ranks."""
    layout, _ = _cleared(t, axes, "all_reduce", reducing=True)
    return t.to(layout)


def all_gather(t: T, axes: AxisNames) -> T:
    """Undo the split along these mesh axes."""
    layout, _ = _cleared(t, axes, "all_gather", reducing=False)
    return t.to(layout)


def reduce_scatter(t: T, axes: AxisNames, dim: int) -> T:
    """Do the reduction pending along these mesh axes, and split `dim` of the result along them."""
    return _split(t, *_cleared(t, axes, "reduce_scatter", reducing=True), dim)


def all_to_all(t: T, axes: AxisNames, dim: int) -> T:
    """Make these mesh axes split `dim` instead of what they split now."""
    return _split(t, *_cleared(t, axes, "all_to_all", reducing=False), dim)


def _cleared(t: Any, names: AxisNames, call: str, reducing: bool) -> tuple[Layout, tuple[int, ...]]:
    """The tensor's layout with B along the named axes, and those axes."""
    if not isinstance(t, Operand):
        raise DTypeError(
            f"{call} records a step on a lazy tensor, but got {type(t).__name__}. To move data now, wrap it with "
            "bx.from_local and call bx.reshard."
        )
    layout = t.tape.written_layout(t.value) if isinstance(t, Tensor) else t.layout
    if layout is None:
        raise LayoutError(f"{call} got a tensor made of constants, which is on no mesh yet. Use .to(layout).")
    mesh = layout.mesh
    axes = mesh.axes(names)
    if len(set(axes)) != len(axes):
        raise LayoutError(f"{call} names a mesh axis twice in {names}. Name each once.")
    # A lazy array's sums are already complete in its layout.
    if reducing and isinstance(t, Tensor):
        _warn_if_idle(t, layout, axes, call)
    return layout.unsplit(axes).without_partial(axes), axes


def _warn_if_idle(t: Tensor, layout: Layout, axes: tuple[int, ...], call: str) -> None:
    # A half-precision sum is made in float32 and then rounded, which is where its reduction happens.
    maker, mesh = t.tape.maker(t.value), layout.mesh
    unrounded = t.tape.written_layout(maker.args[0]) if rounds_to_half(maker) else None
    pending = (unrounded or layout).partial_axes
    if idle := [mesh.names[axis] for axis in axes if axis not in pending and mesh.shape[axis] > 1]:
        warn(
            f"{call} over {', '.join(idle)}: the tensor is {layout} and has no reduction pending there, so its "
            "value stays as it is, where MPI would add up the ranks' arrays. If they are addends, declare them P()."
        )


def _split(t: T, layout: Layout, axes: tuple[int, ...], dim: int) -> T:
    if not -t.ndim <= operator.index(dim) < t.ndim:
        raise BoundsError(f"the tensor is {t.shape}, so it has no dim {dim} to split. Choose one that it has.")
    dim %= t.ndim
    outer = layout.split_of(dim)
    if outer and not outer.pieces:
        # Two axes on one dim nest in mesh order, as in mesh.layout.
        layout, axes = layout.unsplit(outer.axes), tuple(sorted(outer.axes + axes))
    return t.to(layout.split_further(dim, axes, t.shape[dim]))
