"""Writing and adding by index. The updates travel, and the tensor that they change does not."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from boxing.ir import Array, Example, Linear, Literal, Rule, Shard, Spec, Strategy
from boxing.ir.moves import Move
from boxing.ir.rule import ANY_PENDING, SUMS
from boxing.ir.spec import is_half
from boxing.ir.strategies import strategies_from_rule
from boxing.layouts import DimSplit, Layout
from boxing.layouts.layout import canonical
from boxing.layouts.volumes import lacking
from boxing.ops.creation import arange, full, zeros_like
from boxing.ops.indexing.addressing import Addressing
from boxing.ops.indexing.gather import Indexed, Take
from boxing.ops.indexing.kernels import merge_at, picks_first, window
from boxing.ops.indexing.routing import Roles, routed_update
from boxing.ops.shape.reshaping import reshape
from boxing.ops.shape.slicing import Runs, sliced, whole_runs
from boxing.recording import Tensor, apply


@dataclass(frozen=True)
class IndexedWrite(Indexed):
    """The target, changed by the updates where `runs`, and then the indices, point."""

    roles = Roles(tables=(0, -1), selection=1)
    runs: Runs
    at: Addressing

    indexes_first: ClassVar[bool] = True

    def infer(self, target: Spec, updates: Spec, *indices: Spec) -> Spec:
        return target

    def rule(self, target: Spec, updates: Spec, *indices: Spec) -> Rule:
        dims = range(target.ndim)
        windows = [run.label(dim, target.shape[dim]) for dim, run in enumerate(self.runs)]
        return Rule([dims, self.at.selected(windows, self.at.factors), *self.at.index_labels(indices)], [dims])

    def _candidates(
        self, args: tuple[Spec, ...], given: tuple[Layout | None, ...], wish: Layout | None
    ) -> list[Strategy]:
        return list(strategies_from_rule(self.rule(*args), args, args[:1], given, wish))

    def local_strategies(
        self, args: tuple[Spec, ...], given: tuple[Layout | None, ...], wish: Layout | None
    ) -> tuple[Strategy, ...]:
        """Those in which every rank already has its part of the target."""
        found, lies = self._candidates(args, given, wish), given[0]
        if lies is not None:
            found = [each for each in found if not lacking(lies, each.args[0], args[0].shape)]
            if wish is None:
                found = [*super().local_strategies(args, (lies, *[None] * (len(args) - 1)), None), *found]
        return tuple(dict.fromkeys(found))

    def overwritable(self, count: int) -> Sequence[int]:
        return (0,)


@dataclass(frozen=True)
class Update(IndexedWrite):
    """The updates are written or added."""

    adds: bool

    def slice_written(self) -> Runs | None:
        return None if self.adds or self.at.dims else self.runs

    def moves(self, target: Spec, updates: Spec, *indices: Spec) -> Sequence[Move] | None:
        return None if self.at.dims else self._moves_to([run.indices() for run in self.runs], target)

    def _moves_to(self, places: Sequence[Array], target: Spec) -> Sequence[Move]:
        return [Move.broadcasting(0, target.shape, target.shape), Move.writing(1, places, self.adds)]

    def rule(self, target: Spec, updates: Spec, *indices: Spec) -> Rule:
        rule = super().rule(target, updates, *indices)
        rule.linear = (Linear((0, 1), SUMS if self.adds else ANY_PENDING),)
        return rule

    def _candidates(
        self, args: tuple[Spec, ...], given: tuple[Layout | None, ...], wish: Layout | None
    ) -> list[Strategy]:
        found = super()._candidates(args, given, wish)
        if self.adds and not is_half(args[0].dtype):
            # Each rank may add its own share of the indices, to its addend of the target.
            rule = self.rule(*args)
            rule.reduced = {factor: "sum" for factor in self.at.factors if isinstance(factor, str)}
            summed = strategies_from_rule(rule, args, args[:1], given, wish)
            found += [Strategy((each.results[0], *each.args[1:]), each.results) for each in summed]
        return found

    def kernel(self, shard: Shard, target: Array, updates: Array, *indices: Array, out: Array) -> None:
        # NumPy skips an assignment of memory to itself, so an update in place costs only its own size.
        out[...] = target
        box, view = shard.results[0], window(out, self.runs, self.at, shard)
        if self.at.dims:
            table, picks, rows = picks_first(self.at, box, view, updates, indices)
            if self.adds:
                merge_at(np.add, out, table, picks, rows)
            else:
                table[picks] = rows
        elif self.adds:
            view += updates
        else:
            view[...] = updates

    def decompose(self, layouts: Strategy, *operands: Tensor) -> Tensor:
        merge = np.add if self.adds else None
        return routed_update(self.at, self.runs, merge, layouts.results[0], list(zip(operands, layouts.args)))

    def gradient(
        self, grad: Tensor, result: Tensor, target: Tensor, updates: Tensor, *indices: Tensor
    ) -> Sequence[Tensor | None]:
        picked: Any = sliced(grad, self.runs)
        if self.at.dims:
            picked = apply(Take(self.at), picked, *indices)
        if not self.adds:
            grad = apply(self, grad, zeros_like(picked), *indices)
            if indices and math.prod(self.at.index_shape) > 1:
                kept = reshape(self._last_writers(indices), self.at.selected([1] * grad.ndim, self.at.index_shape))
                picked = np.where(kept, picked, np.zeros((), picked.dtype))
        return [grad, picked, *[None] * len(indices)]

    def _last_writers(self, indices: Sequence[Tensor]) -> Tensor:
        """Which picks no later one overwrites."""
        tape, at = indices[0].tape, replace(self.at, dims=tuple(range(len(self.at.dims))))
        numbers = reshape(arange(tape, math.prod(at.index_shape)), at.index_shape)
        written = apply(Update(whole_runs(at.lengths), at, False), full(tape, at.lengths, -1), numbers, *indices)
        result: Tensor = apply(Take(at), written, *indices) == numbers
        return result

    def describe(self) -> str:
        places = [*map(str, self.runs), *[str(self.at)] * bool(self.at.dims)]
        return f"{self.name}[{', '.join(places)}]"

    @property
    def name(self) -> str:
        return "at.add" if self.adds else "at.set"

    @classmethod
    def examples(cls) -> Iterable[Example]:
        for adds in False, True:
            yield _example(adds, lambda: np.s_[5:0:-2, 1:], (7, 3), (3, 2))
            yield _example(adds, lambda i: np.s_[i % 6 - 3, 1:], (3, 4), (5, 3), (5,))
            yield _example(adds, lambda i: (np.arange(5), i % 3), (5, 3), (5,), (5,))
            yield _example(adds, lambda i: np.s_[:, i % 5], (2, 5), (), ())


@dataclass(frozen=True)
class Put(Update):
    """An `Update` by constant lists of indices, the first of which is `rows`, in ascending order."""

    rows: Literal = field(repr=False)

    def moves(self, target: Spec, updates: Spec, *indices: Spec) -> Sequence[Move] | None:
        rows = self.rows.array.astype(np.intp)
        if len(self.at.dims) > 1 or (self.adds and (rows[1:] == rows[:-1]).any()):
            return None
        return self._moves_to(
            [rows if dim in self.at.dims else run.indices() for dim, run in enumerate(self.runs)], target
        )

    def decomposes(self, layouts: Strategy, *args: Spec) -> bool:
        return False

    def strategies(
        self, args: tuple[Spec, ...], given: tuple[Layout | None, ...], wish: Layout | None
    ) -> tuple[Strategy, ...]:
        """Also those in which a rank has only the updates to its own rows."""
        found, direct = self.local_strategies(args, given, wish), []
        for (target, *others), results in found:
            split = target.split_of(self.at.dims[0])
            if split is None or others[0].split_of(self.at.position):
                continue
            pieces = tuple(map(tuple, self.rows.array.searchsorted(target.pieces(split, self.at.lengths[0])).tolist()))
            layouts = [
                canonical(Layout(each.mesh, [*each.splits, DimSplit(dim, split.axes, pieces)], each.partial), arg.shape)
                for each, arg, dim in zip(others, args[1:], [self.at.position, *[0] * len(self.at.dims)])
            ]
            direct.append(Strategy((target, *layouts), results))
        return tuple(dict.fromkeys([*direct, *found]))

    @classmethod
    def examples(cls) -> Iterable[Example]:
        for index, shape in ([5, 0, 6, 2, 5], (5, 3)), (np.s_[1:, [2, 0]], (6, 2)), (np.eye(7, 3, -3) > 0, (3,)):
            yield from (_example(adds, lambda index=index: index, (7, 3), shape) for adds in (False, True))


def _example(adds: bool, subscript: Callable[..., Any], *shapes: tuple[int, ...]) -> Example:
    def lazy(target: Tensor, updates: Tensor, *index: Tensor) -> Any:
        return getattr(target.at[subscript(*index)], "add" if adds else "set")(updates)

    def whole(target: Array, updates: Array, *index: Array) -> Array:
        changed = target.copy()
        write: Any = np.add.at if adds else np.ndarray.__setitem__
        write(changed, subscript(*index), updates)
        return changed

    return Example(lazy, shapes, [("float64", "float64", "int64")[: len(shapes)], "int8"], whole)
