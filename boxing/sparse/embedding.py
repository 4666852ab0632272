"""Look-ups of bags of ids in a table that stays split."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from boxing.errors import ArgumentError, DTypeError, GraphError, LayoutError, ShapeError
from boxing.ir import Array, DType, Op, Shard, Spec, Strategy
from boxing.ir.spec import VarlenSpec
from boxing.ir.structure import Input, To
from boxing.ops.composite import Composite
from boxing.ops.local import Local, per_shard
from boxing.recording import Tensor
from boxing.sparse.formats import INT32, INT64, Request, Wire, index_dtype, row_words, rows_in
from boxing.sparse.inputs import Jagged, UnpaddedLengths, loops
from boxing.sparse.placed import cuts_of, moved, settled
from boxing.sparse.routing import Grid, exchange_ids
from boxing.sparse.row_gradients import GradientTerm, RowGradient, RowUpdate, by_sender, needed_for_update, offsets_of


@dataclass(frozen=True)
class _LookUp(Local):
    grid: Grid = field(repr=False)

    def table_gradient(self, table: Tensor, received: Tensor, payload: Tensor) -> Tensor:
        grid = self.grid
        gathered = [moved(each, needed_for_update(grid, each), "row_gradient") for each in (received, payload)]
        gradient = RowGradient(
            table.value.spec, grid.table, (GradientTerm(grid, table.tape.tensor(1, table.dtype), *gathered),)
        )
        return gradient if _is_stored(table) else gradient.to_dense()


def _is_stored(table: Tensor) -> bool:
    """A table that dense ops compute has a dense gradient, since those ops need one."""
    op: Op = table.op
    if isinstance(op, To):
        node = table.tape.maker(table.value)
        while isinstance(node.op, To):
            node = table.tape.maker(node.args[0])
        op = node.op
    return isinstance(op, Input | RowUpdate)


def _pool(shard: Shard, table: Array, requests: Array, out: Array, wire: Wire) -> None:
    """Each bag's sum of the rows that this rank has."""
    table = np.ascontiguousarray(table)
    for request, bags in by_sender(wire, requests):
        loops().gather_sums(offsets_of(request), request.ids, request.extras, table, out[bags])


class EmbeddingBag(_LookUp, Composite):
    def decomposes(self, layouts: Strategy, *args: Spec) -> bool:
        return True

    def decompose(self, layouts: Strategy, table: Tensor, requests: Tensor) -> Any:
        return per_shard(_pool, [table, requests], self.results, self.grid.pooled, wire=self.grid.wire)

    def gradient(self, grad: Tensor, result: Tensor, table: Tensor, received: Tensor) -> Sequence[Tensor | None]:
        return [self.table_gradient(table, received, grad), None]


def _replies(wire: Wire, requests: Array, replies: Array, width: int, dtype: DType) -> Iterator[tuple[Request, Array]]:
    """Each request of a grid, with the rows of the packet that answers it."""
    for index in np.ndindex(requests.shape[:2]):
        request = wire.read(requests[index])
        yield request, rows_in(replies[index], len(request.ids), width, dtype)


def _start_replies(requests: Array, replies: Array, width: int, dtype: DType) -> None:
    for index in np.ndindex(requests.shape[:2]):
        replies[index][0] = row_words(int(requests[index][2]), width, dtype)


def _places(request: Request, length: int) -> Array:
    """Where each id stood, as a row of the flattened (bags, length) result."""
    return np.repeat(np.arange(len(request.counts)) * length, request.counts) + request.extras


class FetchRows(_LookUp):
    def kernel(self, shard: Shard, table: Array, requests: Array, out: Array) -> None:
        _start_replies(requests, out, table.shape[1], table.dtype)
        for request, rows in _replies(self.grid.wire, requests, out, table.shape[1], table.dtype):
            if rows.size:
                # The ids are checked already, and the default mode would buffer the result.
                table.take(request.ids, 0, rows, mode="clip")


@dataclass(frozen=True)
class RestoreOrder(_LookUp):
    """Its last two arguments, the table and the received requests, are for the gradient."""

    padding: int | None

    def kernel(self, shard: Shard, sent: Array, replies: Array, *_: Array, out: Array) -> None:
        out.fill(0)
        flat = out.reshape(-1, out.shape[2])
        for request, rows in _replies(self.grid.wire, sent, replies, out.shape[2], out.dtype):
            flat[_places(request, out.shape[1])] = rows

    def gradient(
        self, grad: Tensor, result: Tensor, sent: Tensor, replies: Tensor, table: Tensor, received: Tensor
    ) -> Sequence[Tensor | None]:
        grid = self.grid
        starts = cuts_of(grid.table, 0, len(table))[:-1]
        frozen = () if self.padding is None else tuple(self.padding - start for start in starts)
        operands = [(sent, grid.sent), (grad, grid.bags.layout)]
        dealt = DealRows.record(operands, replies.value.spec, grid.sent, grid, frozen)
        return [None, None, self.table_gradient(table, received, dealt), None]


@dataclass(frozen=True)
class DealRows(_LookUp):
    """The opposite of `RestoreOrder`."""

    padding: tuple[int, ...]
    """The id whose gradient is zero, as each shard of the table numbers it."""

    def kernel(self, shard: Shard, sent: Array, grad: Array, out: Array) -> None:
        _, length, width = grad.shape
        _start_replies(sent, out, width, grad.dtype)
        for shard_number, (request, rows) in enumerate(_replies(self.grid.wire, sent, out, width, grad.dtype)):
            rows[...] = grad[np.divmod(_places(request, length), max(length, 1))]
            if self.padding:
                rows[request.ids.astype(INT64) == self.padding[shard_number]] = 0


def embedding_bag(
    table: Any, bags: Jagged, mode: str = "sum", weights: Jagged | None = None, padding_idx: int | None = None
) -> Tensor:
    """For each bag of ids, the sum or the mean of its rows of `table`, split as the bags are. An empty bag gives 0.

    `weights` is a jagged input with a factor for each id. A mean divides by the number of ids. The id
    `padding_idx` is left out of the sum, the count and the gradient.
    """
    table = _checked_table(table, bags, "embedding_bag")
    padding = _padding_row(padding_idx, table)
    if mode not in ("sum", "mean"):
        raise ArgumentError(f'mode is {mode!r}. Use "sum" or "mean", or bx.embedding for rows that are not pooled.')
    if weights is not None:
        if not isinstance(weights, Jagged) or weights.dtype.kind != "f":
            raise DTypeError(f'the weights are {weights!r}. Declare them with g.jagged_input(..., "{table.dtype}").')
        if (weights.shape, weights.layout) != (bags.shape, bags.layout):
            raise LayoutError("the weights and the bags differ in batch or in layout. Declare them alike.")
    wire = Wire(index_dtype(len(table)), table.dtype, weights is not None)
    grid = Grid(bags.rows, settled(table, bags.layout.mesh), wire)
    _, received = exchange_ids(grid, table, bags, weights, None, "embedding_bag", padding)
    spec = Spec((bags.shape[0], table.shape[1]), table.dtype)
    sums: Tensor = EmbeddingBag.record([(table, grid.table), (received, grid.received)], spec, grid.result, grid)
    if mode == "sum":
        return sums
    spec = Spec(bags.shape, INT64)
    counts = (
        bags.lengths
        if padding is None
        else UnpaddedLengths.record([bags.operand], spec, bags.layout, bags.rows, padding)
    )
    return sums / counts.clip(1, None).astype(table.dtype)[:, None]  # type: ignore[no-any-return]


def embedding(table: Any, bags: Jagged, max_length: int, padding_idx: int | None = None) -> Tensor:
    """Each bag's rows of `table` in the order of its ids, and then zeros: a (bags, max_length, width) tensor.

    The row `padding_idx` is looked up like any other, but its gradient is zero.
    """
    table = _checked_table(table, bags, "embedding")
    if not isinstance(max_length, int | np.integer) or max_length < 0:
        raise ArgumentError(f"max_length is {max_length!r}. Give the most ids that one bag may have.")
    grid = Grid(bags.rows, settled(table, bags.layout.mesh), Wire(index_dtype(len(table)), INT32, True))
    if grid.columns.splits:
        raise LayoutError(f"the table is {grid.table}, but bx.embedding needs whole rows. Split it by S(0) alone.")
    sent, received = exchange_ids(grid, table, bags, None, int(max_length), "embedding")
    most = min(bags.capacity, grid.bags.most_rows * int(max_length))
    shape = *sent.shape[:2], row_words(most, table.shape[1], table.dtype)
    owned = [(table, grid.table), (received, grid.received)]
    replies = moved(FetchRows.record(owned, VarlenSpec(shape, INT64), grid.received, grid), grid.sent, "embedding")
    operands = [(sent, grid.sent), (replies, grid.sent), *owned]
    padded = Spec((bags.shape[0], int(max_length), table.shape[1]), table.dtype)
    return RestoreOrder.record(operands, padded, bags.layout, grid, _padding_row(padding_idx, table))


def _padding_row(padding_idx: Any, table: Tensor) -> int | None:
    if padding_idx is None:
        return None
    if not isinstance(padding_idx, int | np.integer) or not -len(table) <= padding_idx < len(table):
        raise ArgumentError(f"padding_idx is {padding_idx!r}. Give the number of one of the table's {len(table)} rows.")
    return int(padding_idx) % len(table)


def _checked_table(table: Any, bags: Jagged, call: str) -> Tensor:
    if not isinstance(bags, Jagged):
        raise GraphError(f"{call} takes a table and then bags from g.jagged_input. For dense ids, write table[ids].")
    loops(f"bx.{call}")
    tensor = bags.operand[0].tape.tensor(table)
    if bags.dtype.kind != "i":
        raise DTypeError(f'the ids of "{bags.rows.name}" are {bags.dtype}. Declare them as "int32" or "int64".')
    if tensor.ndim != 2:
        raise ShapeError(f"the table is {tensor.shape}. Give a matrix with a row for each id.")
    if tensor.dtype.name not in ("float32", "float64"):
        raise DTypeError(f"the table is {tensor.dtype}. Use float32 or float64.")
    if tensor.layout and tensor.layout.mesh != bags.layout.mesh:
        raise LayoutError(
            f"the table is on {tensor.layout.mesh!r}, but the bags on {bags.layout.mesh!r}. Declare both on one mesh."
        )
    return tensor
