"""The ops that the compiler itself gives meaning to: a program's edges, constants and boxings."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from boxing.ir.literal import Literal
from boxing.ir.op import Aliasing, Array, Op, Shard
from boxing.ir.packets import Packer
from boxing.ir.rule import Rule
from boxing.ir.spec import Spec
from boxing.layouts import Layout, box_slices


@dataclass(frozen=True)
class Input(Op):
    key: str
    spec: Spec = field(repr=False)
    layout: Layout = field(repr=False)
    donate: bool = False
    packer: Packer | None = field(default=None, repr=False)
    """For a ragged input, whose tensor is packets."""

    def infer(self) -> Spec:
        return self.spec


@dataclass(frozen=True)
class Variable(Input):
    """An input that stays in place between runs."""


@dataclass(frozen=True)
class Constant(Op):
    """Its kernel runs once, at load."""

    value: Literal

    def infer(self) -> Spec:
        return Spec(self.value.array.shape, self.value.array.dtype)

    def rule(self) -> Rule:
        return Rule([], [range(self.value.array.ndim)])

    def kernel(self, shard: Shard, out: Array) -> None:
        out[...] = self.value.array[box_slices(shard.results[0])]


@dataclass(frozen=True)
class Sink(Op):
    """Takes one value out of the program, in `layout`. None leaves the layout to the compiler."""

    key: str
    layout: Layout | None = field(repr=False)
    is_default: bool = field(default=False, kw_only=True, repr=False)
    """Whether nobody asked for `layout`, so that the search may take another that is as finely and evenly split."""

    def infer(self, arg: Spec) -> Sequence[Spec]:
        return ()


@dataclass(frozen=True)
class Output(Sink):
    pass


@dataclass(frozen=True)
class Assign(Sink):
    pass


@dataclass(frozen=True)
class Check(Output):
    """A hidden output. After each run, every rank that holds it calls `verdict` on its shard, which may raise."""

    verdict: Callable[[Array], None]


@dataclass(frozen=True)
class To(Op):
    """A boxing as the user wrote it. Passes may move or drop it unless it is `pinned`."""

    layout: Layout
    pinned: bool = False
    merged: tuple[str, ...] = field(default=(), compare=False, repr=False)
    """The lines of other boxings that passes folded into this one."""
    asker: str = field(default=".to", compare=False, repr=False)
    """What reports blame for it."""
    transient: bool = field(default=False, repr=False)
    """Whether it gathers a variable that is split to save memory, so that the result should not be held unused."""

    def infer(self, arg: Spec) -> Spec:
        return arg

    def gradient(self, grad: Any, result: Any, arg: Any) -> Sequence[Any]:
        return [grad]


@dataclass(frozen=True)
class Border(Op):
    """Marks a value as it enters or leaves a call of a `bx.recompute` function. Scheduling removes it."""

    call: int
    leaves: bool

    def infer(self, arg: Spec) -> Spec:
        return arg

    def rule(self, arg: Spec) -> Rule:
        return Rule.rearranging([range(arg.ndim)], range(arg.ndim))

    def kernel(self, shard: Shard, arg: Array, out: Array) -> None:
        out[...] = arg

    def aliasing(self, arg: Spec) -> Aliasing:
        return Aliasing(keeps_contiguous=True)

    def gradient(self, grad: Any, result: Any, arg: Any) -> Sequence[Any]:
        return [grad]


class Cause(NamedTuple):
    """Why a boxing is in the plan."""

    sources: tuple[str, ...]
    """The `file:line` of each boxing or op that it serves; `why` is about the first."""
    why: str
    asked: bool
    """Whether a boxing call or an output layout asked for it."""
    pinned: bool = False
    """Whether it must stay as it is."""


@dataclass(frozen=True)
class Boxing(Op):
    """Takes a value to its result's layout, by a route not yet chosen."""

    cause: Cause = field(repr=False)
