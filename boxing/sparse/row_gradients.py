"""The gradient of an embedding table, kept as the ids that were looked up and what flowed back to them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from boxing.ir import Array, Shard, Spec
from boxing.layouts import Layout
from boxing.ops.gradients import Formula, can_reshard, squared_norm, stepped
from boxing.ops.local import Local, Operand
from boxing.recording import Tensor
from boxing.sparse.formats import INT64, Request, Wire, rows_in
from boxing.sparse.inputs import loops
from boxing.sparse.routing import Grid

_BLOCK = 1 << 15
"""Elements of each table that a formula gets at a time."""


class GradientTerm(NamedTuple):
    """One look-up's part of a gradient."""

    grid: Grid
    scale: Tensor
    requests: Tensor
    payload: Tensor
    """The gradient of the pooled bags, or packets with that of each id's row."""

    def operands(self) -> list[Operand]:
        grid = self.grid
        return [
            (self.scale, Layout(grid.table.mesh)),
            (self.requests, grid.everyone),
            (self.payload, needed_for_update(grid, self.payload)),
        ]


def needed_for_update(grid: Grid, tensor: Tensor) -> Layout:
    return grid.everyone if tensor.value.spec.varlen else grid.columns


def by_sender(wire: Wire, requests: Array) -> Iterator[tuple[Request, slice]]:
    """The requests to one shard of a table, each with the place of its bags among them all."""
    start = 0
    for packet in requests[:, 0]:
        request = wire.read(packet)
        yield request, slice(start, start + len(request.counts))
        start += len(request.counts)


def offsets_of(request: Request) -> Array:
    offsets = np.zeros(len(request.counts) + 1, np.int64)
    np.cumsum(request.counts, out=offsets[1:])
    return offsets


class _Scatter(NamedTuple):
    """The arguments of `scatter_sums`."""

    offsets: Array
    ids: Array
    weights: Array
    rows: Array
    scale: Array


@dataclass(frozen=True)
class _OfTerms(Local):
    """An op whose last arguments are the operands of some terms."""

    wires: tuple[Wire, ...] = field(repr=False)
    width: int = field(repr=False)

    def scatters(self, args: Sequence[Array]) -> Iterator[_Scatter]:
        for wire, scale, requests, payload in zip(self.wires, args[::3], args[1::3], args[2::3]):
            for sender, (request, bags) in enumerate(by_sender(wire, requests) if scale else ()):
                if payload.dtype == INT64:
                    rows = rows_in(payload[sender, 0], len(request.ids), self.width, scale.dtype)
                    offsets, weights = np.arange(len(rows) + 1), np.empty(0, scale.dtype)
                else:
                    rows, offsets, weights = np.ascontiguousarray(payload[bags]), offsets_of(request), request.extras
                yield _Scatter(offsets, request.ids, weights, rows, scale.reshape(1))

    def summed(self, args: Sequence[Array]) -> tuple[Array, Array]:
        """The rows that the terms touch, and each one's gradient."""
        scatters = list(self.scatters(args))
        if not scatters:
            return np.empty(0, np.int64), np.empty((0, 0))
        touched, places = np.unique(np.concatenate([scatter.ids for scatter in scatters]), return_inverse=True)
        sums, places = (
            np.zeros((len(touched), scatters[0].rows.shape[1]), self.results[0].dtype),
            places.astype(touched.dtype),
        )
        for scatter, own in zip(scatters, np.split(places, np.cumsum([len(each.ids) for each in scatters]))):
            loops().scatter_sums(*scatter._replace(ids=own), sums)
        return touched, sums

    def scales(self, count: int) -> range:
        """Where the terms' scales are among the `count` arguments."""
        return range(count - 3 * len(self.wires), count, 3)


class RowUpdate(_OfTerms):
    """Updates its first arguments, in the rows that the terms touch. A term whose scale is 0 is skipped."""

    def overwritable(self, count: int) -> Sequence[int]:
        return (0,)

    def in_place_result(self, position: int, results: int) -> int | None:
        return position


def _inherit(table: Array, out: Array) -> None:
    if table.ctypes.data != out.ctypes.data:
        out[...] = table


class AddRows(RowUpdate):
    def kernel(self, shard: Shard, table: Array, *args: Array, out: Array) -> None:
        _inherit(table, out)
        for scatter in self.scatters(args):
            loops().scatter_sums(*scatter, out)


@dataclass(frozen=True)
class StepRows(RowUpdate):
    """An optimiser's formula. The tables are a weight and its state, and the formula's scalars follow them."""

    formula: Formula
    tables: int

    def overwritable(self, count: int) -> Sequence[int]:
        return range(self.tables)

    def kernel(self, shard: Shard, *args: Array, out: Array | tuple[Array, ...]) -> None:
        tables, first = out if isinstance(out, tuple) else (out,), self.scales(len(args)).start
        for old, table in zip(args, tables):
            _inherit(old, table)
        touched, sums = self.summed(args[first:])
        step = max(_BLOCK // tables[0].shape[1], 1)
        for start in range(0, len(touched), step):
            rows, gradient = touched[start : start + step], sums[start : start + step]
            news = self.formula(gradient, *(table.take(rows, 0) for table in tables), *args[self.tables : first])
            for table, new in zip(tables, news):
                table[rows] = new


class DenseGradient(_OfTerms):
    def kernel(self, shard: Shard, *args: Array, out: Array) -> None:
        out.fill(0)
        for scatter in self.scatters(args):
            loops().scatter_sums(*scatter, out)


class AskedDenseGradient(DenseGradient):
    """What `to_dense` gives, from which a variable may be updated."""


class SquaredNorm(_OfTerms):
    def kernel(self, shard: Shard, *args: Array, out: Array) -> None:
        _, sums = self.summed(args)
        out[...] = np.vecdot(sums, sums).sum(dtype=np.float64)


def _is_scalar(value: Any) -> bool:
    if isinstance(value, Tensor | np.ndarray):
        return not value.shape and value.dtype.kind in "iuf"
    return isinstance(value, Real)


class RowGradient(Tensor):
    """A gradient stored by rows. Sums and scalar multiples stay so, and adding one to a table touches only its rows.

    Any other op reads it as a dense tensor, which a graph may output but not use to update a variable.
    """

    __slots__ = ("_spec", "table_layout", "terms")

    def __init__(self, spec: Spec, layout: Layout, terms: tuple[GradientTerm, ...]) -> None:
        self._spec, self.table_layout, self.terms = spec, layout, terms
        dense = self._record(DenseGradient, [], spec.shape, layout)
        super().__init__(dense.tape, dense.value, dense.op)
        self.binding.fixed = "a gradient of an embedding table can't be changed in place. Write to its .to_dense()."

    def to_dense(self) -> Tensor:
        """As an ordinary tensor of the table's size."""
        return self._record(AskedDenseGradient, [], self.shape, self.table_layout)

    @property
    def operands(self) -> list[Operand]:
        return [operand for term in self.terms for operand in term.operands()]

    @property
    def wires(self) -> tuple[Wire, ...]:
        return tuple(term.grid.wire for term in self.terms)

    def _record(self, op: type[_OfTerms], first: list[Operand], shape: tuple[int, ...], layout: Layout) -> Tensor:
        return op.record(first + self.operands, Spec(shape, self._spec.dtype), layout, self.wires, self._spec.shape[1])

    def _scaled(self, ufunc: np.ufunc, factor: Any) -> RowGradient:
        terms = tuple(term._replace(scale=ufunc(term.scale, factor).astype(self.dtype)) for term in self.terms)
        return RowGradient(self._spec, self.table_layout, terms)

    def plus(self, other: Tensor) -> Tensor:
        if isinstance(other, RowGradient) and other.table_layout == self.table_layout:
            return RowGradient(self._spec, self.table_layout, other.terms + self.terms)
        return self._record(AddRows, [(other, self.table_layout)], self.shape, self.table_layout)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method == "__call__" and not kwargs:
            is_first = inputs[0] is self
            other = inputs[-1] if is_first else inputs[0]
            if ufunc is np.negative:
                return self._scaled(np.multiply, -1)
            if _is_scalar(other) and (ufunc is np.multiply or (ufunc is np.divide and is_first)):
                return self._scaled(ufunc, other)
            if isinstance(other, Tensor) and other.value.spec == self._spec:
                if ufunc is np.add:
                    return self.plus(other)
                if ufunc is np.subtract:
                    return self.plus(-other) if is_first else self._scaled(np.multiply, -1).plus(other)
        return super().__array_ufunc__(ufunc, method, *inputs, **kwargs)


@can_reshard.register
def _stays_with_its_table(gradient: RowGradient) -> bool:
    return False


@squared_norm.register
def _squared_norm_of_rows(gradient: RowGradient) -> Tensor:
    layout = gradient.table_layout
    pending = Layout(layout.mesh, (), [(axis, "sum") for axis in layout.split_axes])
    return SquaredNorm.record(gradient.operands, Spec((), gradient.dtype), pending, gradient.wires, gradient.shape[1])


@stepped.register
def _step_rows(gradient: RowGradient, formula: Formula, tables: Sequence[Tensor], *scalars: Tensor) -> Any:
    """The rows that the gradient lacks stay as they are."""
    layout, everywhere = gradient.table_layout, Layout(gradient.table_layout.mesh)
    operands = [*((table, layout) for table in tables), *((each, everywhere) for each in scalars), *gradient.operands]
    specs = [table.value.spec for table in tables]
    return StepRows.record(operands, specs, layout, gradient.wires, gradient.shape[1], formula, len(tables))
