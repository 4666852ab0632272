"""Local steps: ops that run on each rank's shards in layouts that are fixed when they are recorded."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, overload

from boxing.ir import Array, Op, Rule, Shard, Spec, Strategy
from boxing.ir.exchange import Cargo, Exchange, Group
from boxing.layouts import Layout
from boxing.recording import Tensor, apply_all

Operand = Tensor | tuple[Tensor, Layout]
"""A tensor as it lies, or with the layout that it is first brought to."""


@dataclass(frozen=True)
class Local(Op):
    """A subclass adds a kernel and its parameters. Subclass it for a gradient, and otherwise use `per_shard`."""

    layouts: Strategy = field(repr=False)
    results: tuple[Spec, ...] = field(repr=False)

    def infer(self, *args: Spec) -> Sequence[Spec]:
        return self.results

    def rule(self, *args: Spec) -> Rule:
        """No dim is labelled, so passes move nothing across the op."""
        return Rule([[None] * arg.ndim for arg in args], [[None] * result.ndim for result in self.results])

    def strategies(
        self, args: tuple[Spec, ...], given: tuple[Layout | None, ...], wish: Layout | None
    ) -> tuple[Strategy, ...]:
        return (self.layouts,)

    @overload
    @classmethod
    def record(cls, operands: Sequence[Operand], spec: Spec, layout: Layout, *fields: Any) -> Tensor: ...

    @overload
    @classmethod
    def record(
        cls, operands: Sequence[Operand], spec: Sequence[Spec], layout: Layout | Sequence[Layout], *fields: Any
    ) -> Any: ...

    @classmethod
    def record(
        cls, operands: Sequence[Operand], spec: Spec | Sequence[Spec], layout: Layout | Sequence[Layout], *fields: Any
    ) -> Any:
        """The result with this whole `spec` and `layout`. A list of specs gives a tuple; they may share a layout."""
        specs = (spec,) if isinstance(spec, Spec) else tuple(spec)
        layouts = [layout] * len(specs) if isinstance(layout, Layout) else layout
        anywhere = Layout(layouts[0].mesh)
        placed = [each if isinstance(each, tuple) else (each, exact_layout(each) or anywhere) for each in operands]
        strategy = Strategy(
            tuple(at.fit(tensor.shape) for tensor, at in placed),
            tuple(at.fit(each.shape) for each, at in zip(specs, layouts, strict=True)),
        )
        results = apply_all(cls(strategy, specs, *fields), *(tensor for tensor, _ in placed))
        return results[0] if isinstance(spec, Spec) else results


def exact_layout(tensor: Tensor) -> Layout | None:
    """`tensor.layout`, but with pending picks not shown as sums."""
    return tensor.tape.written_layout(tensor.value)


@dataclass(frozen=True)
class PerShard(Local):
    function: Callable[..., None] = field(repr=False)
    parameters: tuple[tuple[str, Any], ...] = field(repr=False)

    @property
    def name(self) -> str:
        return self.function.__name__.lstrip("_")

    def kernel(self, shard: Shard, *arrays: Array, out: Array | tuple[Array, ...]) -> None:
        self.function(shard, *arrays, out=out, **dict(self.parameters))


def per_shard(
    kernel: Callable[..., None],
    operands: Sequence[Operand],
    spec: Any,
    layout: Layout | Sequence[Layout],
    /,
    **parameters: Any,
) -> Any:
    """Record `kernel(shard, *arrays, out=out, **parameters)` on each rank, as `Local.record` does.

    The parameters must be hashable. The kernel should stand at the top of its module, where a digest can name it.
    """
    return PerShard.record(operands, spec, layout, kernel, tuple(parameters.items()))


@dataclass(frozen=True)
class InPlace(PerShard):
    """A local step whose result may take the memory of its first argument."""

    def overwritable(self, count: int) -> Sequence[int]:
        return (0,)


def in_place(kernel: Callable[..., None], operands: Sequence[Operand], layout: Layout, **parameters: Any) -> Tensor:
    """As `per_shard`, for a result like the first operand."""
    first = operands[0][0] if isinstance(operands[0], tuple) else operands[0]
    return InPlace.record(operands, Spec(first.shape, first.dtype), layout, kernel, tuple(parameters.items()))


@dataclass(frozen=True)
class LocalExchange(Local, Exchange):
    """A subclass adds `swaps` and its parameters."""

    call: str = field(repr=False)
    """The op that it is a part of."""
    group: Group = field(repr=False)
    cargo: tuple[Cargo, ...] = field(repr=False)

    @property
    def name(self) -> str:
        return self.call
