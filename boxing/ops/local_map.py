"""`bx.local_map`: the user's own NumPy function on each rank's shards."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from boxing.errors import ArgumentError, DTypeError, LayoutError, ShapeError, user_line
from boxing.ir import Array, Shard, Spec, Strategy
from boxing.ir.spec import accumulator, as_dtype, as_shape, fitted
from boxing.ir.structure import To
from boxing.layouts import Layout, box_slices
from boxing.ops.local import Local
from boxing.recording import Tensor, tape_of
from boxing.recording.overloading import overloaded


class ShardSlices(NamedTuple):
    """Which part of each argument and result a rank has, as a tuple of slices for each."""

    rank: int
    args: tuple[tuple[slice, ...], ...]
    results: tuple[tuple[slice, ...], ...]


def read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


@dataclass(frozen=True, eq=False)
class LocalMap(Local):
    runs_user_code: ClassVar[bool] = True
    function: Callable[..., Any]
    with_slices: bool
    source: str = field(compare=False)

    # The inherited comparison would leave out the function, which need not be hashable or pure.
    __eq__, __hash__ = object.__eq__, object.__hash__

    def kernel(self, shard: Shard, *args: Array, out: Array | tuple[Array, ...]) -> None:
        outs, views = out if isinstance(out, tuple) else (out,), list(map(read_only, args))
        if self.with_slices:
            slices = ShardSlices(shard.rank, tuple(map(box_slices, shard.args)), tuple(map(box_slices, shard.results)))
            returned = self.function(*views, slices=slices)
        else:
            returned = self.function(*views)
        several = isinstance(returned, tuple) or (isinstance(returned, list) and len(outs) > 1)
        values = returned if several else () if returned is None else (returned,)
        if len(values) != len(outs):
            raise ShapeError(
                f"{self.describe()} returned {len(values)} arrays, but out= declares {len(outs)}. Return one for each.",
                self.source,
            )
        for index, (value, target) in enumerate(zip(values, outs)):
            self._store(index, np.asarray(value), target, shard.rank)

    def _store(self, index: int, value: Array, target: Array, rank: int) -> None:
        what = f"on rank {rank}, result {index} of {self.describe()}"
        if value.shape != target.shape:
            raise ShapeError(
                f"{what} is {value.shape}, but that rank's shard of {self.results[index].shape} as "
                f"{self.layouts.results[index]} is {target.shape}. Return that shape, or change out=.",
                self.source,
            )
        if value.size and not np.can_cast(value.dtype, accumulator(target.dtype), "same_kind"):
            raise DTypeError(
                f"{what} is {value.dtype}, but out= declares {target.dtype}. Convert it with .astype, or change out=.",
                self.source,
            )
        target[...] = value

    def describe(self) -> str:
        return f"local_map[{getattr(self.function, '__name__', type(self.function).__name__)}]"


@overloaded
def local_map(fn: Callable[..., Any], args: Any, *, in_layouts: Any, out: Any, with_slices: bool = False) -> Any:
    """Run the pure NumPy function `fn` on each rank's shards of `args`, which are read-only and may be empty.

    `in_layouts` has a layout for each argument. `out` is the result's whole `(shape, dtype, layout)`, or a list of
    those, which gives a tuple of tensors. With `with_slices=True`, `fn` also gets `slices=`, whose `args` and
    `results` say which part of each whole tensor this `rank` has.
    """
    if not callable(fn):
        raise DTypeError(f"local_map got {fn!r} for its function. Pass a function first, and then its arguments.")
    args = list(args) if isinstance(args, tuple | list) else [args]
    given = list(in_layouts) if isinstance(in_layouts, tuple | list) else [in_layouts] * len(args)
    if len(given) != len(args):
        raise ArgumentError(f"local_map got {len(args)} arguments and {len(given)} in_layouts. Give one for each.")
    several = isinstance(out, tuple | list) and bool(out) and all(map(_is_declaration, out))
    if not several and not _is_declaration(out):
        raise ArgumentError(f"out={out!r} doesn't declare results. Give (shape, dtype, layout), or a list of those.")
    declared = out if several else [out]
    tape = tape_of(args)
    tensors: list[Tensor] = list(map(tape.tensor, args))
    results = tuple(Spec(as_shape(shape), as_dtype(dtype)) for shape, dtype, _ in declared)
    layouts = Strategy(
        tuple(fitted(layout, tensors[i].value.spec, f"argument {i} of local_map") for i, layout in enumerate(given)),
        tuple(fitted(each[2], results[i], f"result {i} of local_map") for i, each in enumerate(declared)),
    )
    if len(meshes := dict.fromkeys(layout.mesh for layout in layouts.args + layouts.results)) > 1:
        raise LayoutError(
            f"local_map has layouts on {' and '.join(map(repr, meshes))}. Use one mesh, and move results with .to."
        )
    placed = [
        tape.record(To(layout, pinned=True, asker="local_map"), [tensor])[0]
        for tensor, layout in zip(tensors, layouts.args)
    ]
    made = tape.record(LocalMap(layouts, results, fn, bool(with_slices), user_line()), placed)
    return made if several else made[0]


def _is_declaration(out: Any) -> bool:
    return isinstance(out, tuple | list) and len(out) == 3 and isinstance(out[2], Layout)
