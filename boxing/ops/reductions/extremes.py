"""argmax and argmin. Over a split dim, ranks agree on each row's best value, then on its first index."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from boxing.errors import ShapeError
from boxing.ir import Array, Example, Expander, Op, Rule, Shape, Shard, Spec, Value
from boxing.layouts import Layout
from boxing.ops.arguments import normalize_axis
from boxing.ops.reductions.reduce import Axes, identity, reduced_labels, reduced_shape, refuse_out
from boxing.ops.stages import Stage
from boxing.recording import Tensor, apply, implements

INDEX = np.dtype(np.intp)
_NO_INDEX = np.iinfo(INDEX).max


@dataclass(frozen=True)
class ArgExtreme(Op):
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

    def expand(self, steps: Expander, args: Sequence[Value], layouts: Sequence[Layout]) -> Sequence[Value] | None:
        (layout,) = layouts
        if not layout.partial:
            return None
        of_values = Layout(layout.mesh, layout.splits, [(axis, self.kind) for axis in layout.partial_axes])
        values, indices = steps.apply(LocalBest(self, args[0].shape), args, [of_values, layout])
        return steps.apply(IndexIfBest(), [indices, values, steps.box(values, layout.without_partial())], layouts)

    @classmethod
    def examples(cls) -> Iterable[Example]:
        every = ("float64", "int8", "uint8", "int64", "bool", "float16")
        yield Example(lambda x: (x.argmax(), x.argmax(0), x.argmax(1, keepdims=True)), [(5, 3)], every)
        yield Example(lambda x: (x.argmin(keepdims=True), x.argmin(0), x[::-1].argmin(0)), [(5, 3)], every)
        yield Example(lambda x: (x.argmax(), x.argmin(1)), [(2, 1, 3)])


@dataclass(frozen=True)
class LocalBest(Stage):
    """The best value in each row of a shard, and its index in the whole tensor."""

    op: ArgExtreme
    whole: Shape = field(repr=False)

    def infer(self, x: Spec) -> Sequence[Spec]:
        indices = self.op.infer(x)
        return Spec(indices.shape, x.dtype), indices

    def kernel(self, shard: Shard, x: Array, out: tuple[Array, Array]) -> None:
        (values, indices), axis = out, self.op.axis
        starts = [start for start, _ in shard.args[0]]
        if x.size == 0:
            values[...] = identity(np.maximum if self.op.kind == "max" else np.minimum, x.dtype)
            indices[...] = _NO_INDEX
            return
        self.op.kernel(shard, x, indices)
        if axis is None:
            at = np.unravel_index(indices.item(), x.shape)
            values[...] = x[at]
            indices[...] = np.ravel_multi_index(tuple(np.add(at, starts)), self.whole)
        else:
            kept = indices.reshape(reduced_shape(x.shape, (axis,), True))
            values[...] = np.take_along_axis(x, kept, axis).reshape(values.shape)
            indices += starts[axis]


@dataclass(frozen=True)
class IndexIfBest(Stage):
    def infer(self, indices: Spec, values: Spec, best: Spec) -> Spec:
        return indices

    def kernel(self, shard: Shard, indices: Array, values: Array, best: Array, out: Array) -> None:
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
