"""argmax and argmin. Over a split dim, ranks agree on each row's best value, then on its first index."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from boxing.errors import ShapeError
from boxing.ir import Array, Example, Rule, Shape, Shard, Spec, Strategy
from boxing.layouts import Layout
from boxing.ops.arguments import normalize_axis
from boxing.ops.composite import Composite
from boxing.ops.local import per_shard
from boxing.ops.reductions.reduce import Axes, identity, reduced_labels, reduced_shape, refuse_out
from boxing.recording import Tensor, apply, implements

INDEX = np.dtype(np.intp)
_NO_INDEX = np.iinfo(INDEX).max


@dataclass(frozen=True)
class ArgExtreme(Composite):
    kind: str = field(repr=False)
    """Either max or min."""
    axis: int | None
    keepdims: bool

    @property
    def name(self) -> str:
        return f"arg{self.kind}"

    def axes(self, ndim: int) -> Axes:
        return tuple(range(ndim)) if self.axis is None else (self.axis,)

    def infer(self, x: Spec) -> Spec:
        return Spec(reduced_shape(x.shape, self.axes(x.ndim), self.keepdims), INDEX)

    def rule(self, x: Spec) -> Rule:
        axes = self.axes(x.ndim)
        return Rule([range(x.ndim)], [reduced_labels(x.ndim, axes, self.keepdims)], dict.fromkeys(axes, "min"))

    def kernel(self, shard: Shard, x: Array, out: Array) -> None:
        self.bind(shard, [x], [out])()

    def bind(self, shard: Shard, args: Sequence[Array], outs: Sequence[Array]) -> Callable[[], object]:
        return partial(getattr(args[0], self.name), self.axis, outs[0], keepdims=self.keepdims)

    def decomposes(self, layouts: Strategy, *args: Spec) -> bool:
        return bool(layouts.results[0].partial)

    def decompose(self, layouts: Strategy, x: Tensor) -> Any:
        """Ranks that lack the best value offer no index, so the least index is left pending."""
        (layout,), spec = layouts.results, self.infer(x.value.spec)
        of_values = Layout(layout.mesh, layout.splits, [(axis, self.kind) for axis in layout.partial_axes])
        specs = [Spec(spec.shape, x.dtype), spec]
        values, indices = per_shard(_local_best, [x], specs, [of_values, layout], op=self, whole=x.shape)
        return per_shard(_index_if_best, [indices, values, values.to(layout.without_partial())], spec, layout)

    @classmethod
    def examples(cls) -> Iterable[Example]:
        every = ("float64", "int8", "uint8", "int64", "bool", "float16")
        yield Example(lambda x: (x.argmax(), x.argmax(0), x.argmax(1, keepdims=True)), [(5, 3)], every)
        yield Example(lambda x: (x.argmin(keepdims=True), x.argmin(0), x[::-1].argmin(0)), [(5, 3)], every)
        yield Example(lambda x: (x.argmax(), x.argmin(1)), [(2, 1, 3)])


def _local_best(shard: Shard, x: Array, out: tuple[Array, Array], op: ArgExtreme, whole: Shape) -> None:
    """The best value in each row of a shard, and its index in the whole tensor."""
    (values, indices), axis = out, op.axis
    starts = [start for start, _ in shard.args[0]]
    if x.size == 0:
        values[...] = identity(np.maximum if op.kind == "max" else np.minimum, x.dtype)
        indices[...] = _NO_INDEX
        return
    op.kernel(shard, x, indices)
    if axis is None:
        at = np.unravel_index(indices.item(), x.shape)
        values[...] = x[at]
        indices[...] = np.ravel_multi_index(tuple(np.add(at, starts)), whole)
    else:
        kept = indices.reshape(reduced_shape(x.shape, (axis,), True))
        values[...] = np.take_along_axis(x, kept, axis).reshape(values.shape)
        indices += starts[axis]


def _index_if_best(shard: Shard, indices: Array, values: Array, best: Array, out: Array) -> None:
    # A NaN beats every number.
    out[...] = np.where((values == best) | (values != values), indices, _NO_INDEX)


def _register(function: Callable[..., Any], kind: str) -> None:
    @implements(function)
    def lazy(a: Tensor, axis: Any = None, out: None = None, *, keepdims: bool = False) -> Tensor:
        refuse_out(out)
        op = ArgExtreme(kind, None if axis is None else normalize_axis(axis, a.ndim), bool(keepdims))
        if any(a.shape[dim] == 0 for dim in op.axes(a.ndim)):
            raise ShapeError(f"{op.name} of no elements has no value, and the tensor is {a.shape}. Use another axis.")
        return apply(op, a)


_register(np.argmax, "max")
_register(np.argmin, "min")
