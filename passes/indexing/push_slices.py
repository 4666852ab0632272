"""Move slices, picks and added dims of length 1 towards the tensors that they read.

What is never read is then never computed or sent, and every slice is cut straight from a tensor that ranks
hold. An integer index drops a dim, and with it the split that says which rank owns the row. Where a later op adds
the dim again, the two meet and cancel, so the row stays with its one owner.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np

from boxing.ir import Array, Literal, Node, Op, Program, Shape, Value
from boxing.ir.op import result_specs
from boxing.ir.structure import Constant, Input, Sink, To
from boxing.ops.indexing.addressing import Addressing
from boxing.ops.indexing.dynamic import DynamicSlice
from boxing.ops.indexing.scatter import Put, Update
from boxing.ops.indexing.static_gather import Pick
from boxing.ops.shape.joining import Concatenate
from boxing.ops.shape.reshaping import Reshape
from boxing.ops.shape.slicing import Pad, Run, Runs, Slice, overlap, whole_runs
from boxing.ops.shape.views import BroadcastTo, Transpose
from boxing.passes.sharding.propagate import written_layouts

INDEXING = (Slice, Concatenate, Pad, Update, Pick, DynamicSlice)
MAX_PIECES = 64
"""A longer concatenation is not searched again for each of its readers."""


def push_slices(program: Program) -> Program:
    """One sweep from the end. A *view* here is any reader that may move: a slice, a pick or a reshape by 1s."""
    if not any(isinstance(node.op, INDEXING) for node in program):
        return program
    sweep = _Sweep(program)
    while sweep.todo:
        sweep.visit(sweep.todo.pop())
    renamed: dict[Value, Value] = {}
    nodes = []
    for node in reversed(sweep.kept):
        node = node.reading(renamed)
        if isinstance(node.op, Reshape) and node.op.shape == node.args[0].shape:
            renamed[node.results[0]] = node.args[0]
        else:
            nodes.append(node)
    return _with_outputs_placed(tuple(nodes), program)


def _with_outputs_placed(program: Program, written: Program) -> Program:
    """An output with no layout that now depends on no input keeps the layout that it had as written."""
    fed: set[Value] = set()
    for node in program:
        if isinstance(node.op, Input | To) or not fed.isdisjoint(node.args):
            fed.update(node.results)
    loose = {n: n.op for n in program if isinstance(n.op, Sink) and n.op.layout is None and n.args[0] not in fed}
    if not loose:
        return program
    layouts = written_layouts(written)
    before = {node.op: layouts[node.args[0]] for node in written if isinstance(node.op, Sink)}
    placed = {n: replace(op, layout=at.without_partial()) for n, op in loose.items() if (at := before[op])}
    return tuple(replace(node, op=placed[node]) if node in placed else node for node in program)


class _Sweep:
    def __init__(self, program: Program) -> None:
        self.todo = list(program)
        self.kept: dict[Node, None] = {}
        self.views: dict[Value, dict[Op, list[Node]]] = defaultdict(dict)
        self.read_whole: set[Value] = set()
        self.indexed: set[Value] = set()
        """Values that indexing feeds with no other op between than elementwise ones and views."""
        self.computed: set[Value] = set()
        for node in program:
            self.note(node)

    def note(self, node: Node) -> None:
        passes_on = node.op.elementwise or isinstance(node.op, Reshape | Transpose | BroadcastTo)
        if isinstance(node.op, INDEXING) or (passes_on and not self.indexed.isdisjoint(node.args)):
            self.indexed.update(node.results)
            if node.op.elementwise:
                self.computed.update(node.results)

    def visit(self, node: Node) -> None:
        node = _plainest(node)
        if len(node.results) == 1 and (value := node.results[0]) in self.indexed and self.views.get(value):
            views = self.views[value]
            share = sum(twins[0].results[0].spec.size for twins in views.values()) / value.spec.size
            # Making parts of a value apart pays if it spares making the whole, and makes little twice.
            spares = value not in self.read_whole and share <= (0.5 if len(views) > 1 and node.op.elementwise else 1)
            for op, twins in list(views.items()):
                if self._move(node, twins, spares):
                    del views[op]
            if not views and value not in self.read_whole:
                return
        self.kept[node] = None
        is_view = _is_view(node)
        if is_view:
            self.views[node.args[0]].setdefault(node.op, []).append(node)
        self.read_whole.update(node.args[is_view:])

    def _move(self, node: Node, twins: list[Node], spares: bool) -> bool:
        view, build = twins[0], _Builder(node.source if spares else twins[0].source, self.note)
        if isinstance(view.op, Slice):
            # An added dim goes first. Several slices might not pass the arithmetic, and would hold it back.
            if (
                isinstance(node.op, Reshape)
                and node.args[0] in self.computed
                and len(node.op.shape) > node.specs[0].ndim
            ):
                return False
            made = _sliced(build, node, view.op.runs, spares)
        elif isinstance(view.op, Pick):
            made = _picked(build, node, view.op, spares)
        elif len(twins) > 1 and view.results[0].shape == node.results[0].shape:
            # These only rename the value, and moving them would make the same nodes again for ever.
            return False
        else:
            made = _reshaped(build, node, view.results[0].shape, spares)
        if made is None:
            return False
        if build.nodes and len(twins) == 1:
            build.nodes[-1] = replace(build.nodes[-1], results=view.results)
        else:
            build.nodes += [Node(Reshape(made.shape), (made,), twin.results, twin.source) for twin in twins]
        for twin in twins:
            del self.kept[twin]
        self.todo += build.nodes
        return True


def _plainest(node: Node) -> Node:
    """Evenly spaced lists are slices, and setting every element is taking the new ones."""
    op, args = node.op, node.args
    if isinstance(op, Pick) and (run := _as_run(op.index.array)):
        op, args = Slice(_with(whole_runs(args[0].shape), op.dim, run)), args[:1]
    elif isinstance(op, Put) and len(op.at.dims) == 1 and (run := _as_run(op.rows.array)):
        op, args = Update(_with(op.runs, op.at.dims[0], run), Addressing((), (), (), ()), op.adds), args[:2]
    if isinstance(op, Update) and not op.adds and not op.at.dims and op.runs == whole_runs(args[0].shape):
        op, args = Reshape(args[0].shape), args[1:]
    return node if op is node.op else Node(op, args, node.results, node.source)


def _as_run(index: Array) -> Run | None:
    if index.ndim != 1 or not index.size:
        return None
    step = int(index[1] - index[0]) if index.size > 1 else 1
    return Run(int(index[0]), index.size, step) if step and (np.diff(index) == step).all() else None


def _is_view(node: Node) -> bool:
    op = node.op
    if isinstance(op, Reshape):
        moves = _changes_only_ones(node)
    else:
        moves = isinstance(op, Slice) or (isinstance(op, Pick) and op.index.array.ndim == 1)
    return moves and node.results[0].spec.size > 0


def _changes_only_ones(node: Node) -> bool:
    return [n for n in node.args[0].shape if n != 1] == [n for n in node.results[0].shape if n != 1]


class _Builder:
    def __init__(self, source: str, note: Callable[[Node], None]) -> None:
        self.source, self.note = source, note
        self.nodes: list[Node] = []

    def apply(self, op: Op, *args: Value) -> Value:
        (spec,) = result_specs(op, [arg.spec for arg in args])
        self.nodes.append(Node(op, args, (Value(spec, op.name),), self.source))
        self.note(self.nodes[-1])
        return self.nodes[-1].results[0]

    def slice(self, value: Value, runs: Sequence[Run]) -> Value:
        return value if tuple(runs) == whole_runs(value.shape) else self.apply(Slice(tuple(runs)), value)

    def reshape(self, value: Value, shape: Shape) -> Value:
        return value if shape == value.shape else self.apply(Reshape(shape), value)

    def pick(self, value: Value, dim: int, index: Array) -> Value:
        if np.array_equal(index, np.arange(value.shape[dim])):
            return value
        at, rows = Addressing((dim,), (value.shape[dim],), (None,), index.shape, self.source), Literal(index)
        return self.apply(Pick(at, rows), value, self.apply(Constant(rows)))


def _with(entries: Sequence[Any], dim: int, entry: Any) -> tuple[Any, ...]:
    return (*entries[:dim], entry, *entries[dim + 1 :])


def _regridded(entries: Sequence[Any], old: Shape, new: Shape, filler: Any) -> tuple[Any, ...]:
    """An entry for each dim of `new`, from those for `old`, which differs only in dims of length 1."""
    kept = (entry for entry, length in zip(entries, old) if length != 1)
    return tuple(filler if length == 1 else next(kept) for length in new)


def _broadcast_runs(runs: Runs, shape: Shape) -> list[Run]:
    return [Run(0, 1) if length == 1 else run for run, length in zip(runs[len(runs) - len(shape) :], shape)]


def _sliced(build: _Builder, node: Node, runs: Runs, spares: bool) -> Value | None:
    op, shape = node.op, tuple(run.length for run in runs)
    arg = node.args[0]
    if isinstance(op, Slice):
        return build.slice(arg, [outer.then(inner) for outer, inner in zip(op.runs, runs)])
    if isinstance(op, Reshape) and _changes_only_ones(node):
        return build.reshape(build.slice(arg, _regridded(runs, op.shape, arg.shape, Run(0, 1))), shape)
    if isinstance(op, Transpose):
        return build.apply(op, build.slice(arg, [runs[op.order.index(dim)] for dim in range(len(runs))]))
    if isinstance(op, BroadcastTo):
        return build.apply(BroadcastTo(shape), build.slice(arg, _broadcast_runs(runs, arg.shape)))
    if isinstance(op, Concatenate) and len(node.args) <= MAX_PIECES:
        pieces = []
        for piece, start in zip(node.args, accumulate((each.shape[op.dim] for each in node.args), initial=0)):
            here, there = runs[op.dim].overlap(Run.at(start, piece.shape[op.dim]))
            if here.length:
                pieces.append((here.start, piece, _with(runs, op.dim, there)))
        if len(pieces) > 1 and not spares:
            return None
        parts = [build.slice(*piece[1:]) for piece in sorted(pieces, key=lambda piece: piece[0])]
        return parts[0] if len(parts) == 1 else build.apply(op, *parts)
    if not spares:
        return None
    if op.elementwise:
        return build.apply(op, *[build.slice(each, _broadcast_runs(runs, each.shape)) for each in node.args])
    if isinstance(op, Pick) and op.index.array.ndim == 1:
        table = build.slice(arg, _with(runs, op.dim, Run(0, arg.shape[op.dim])))
        return build.pick(table, op.dim, op.index.array[runs[op.dim].local((0, shape[op.dim]))])
    if isinstance(op, DynamicSlice) and all(runs[dim] == Run(0, node.results[0].shape[dim]) for dim in op.at.dims):
        wanted = [Run(0, arg.shape[dim]) if dim in op.at.dims else run for dim, run in enumerate(runs)]
        return build.apply(op, build.slice(arg, wanted), *node.args[1:])
    if isinstance(op, Pad) and (common := overlap(runs, op.runs)):
        return build.apply(Pad(common[0], shape, op.fill), build.slice(arg, common[1]))
    if isinstance(op, Update) and not op.at.dims:
        if not (common := overlap(runs, op.runs)):
            return build.slice(arg, runs)
        updates = build.slice(node.args[1], common[1])
        if updates.shape == shape and not op.adds:
            return updates
        return build.apply(replace(op, runs=common[0]), build.slice(arg, runs), updates)
    return None


def _picked(build: _Builder, node: Node, pick: Pick, spares: bool) -> Value | None:
    op, dim, index, shape = node.op, pick.dim, pick.index.array, node.results[0].shape
    if isinstance(op, Pick) and op.dim == dim and op.index.array.ndim == 1:
        return build.pick(node.args[0], dim, op.index.array[index])
    if not (spares and op.elementwise and shape[dim] > 1):
        return None
    args = []
    for arg in node.args:
        own = dim - len(shape) + arg.spec.ndim
        args.append(build.pick(arg, own, index) if own >= 0 and arg.shape[own] > 1 else arg)
    return build.apply(op, *args)


def _reshaped(build: _Builder, node: Node, shape: Shape, spares: bool) -> Value | None:
    op, old = node.op, node.results[0].shape
    if isinstance(op, Reshape) and _changes_only_ones(node):
        return build.reshape(node.args[0], shape)
    if not spares or len(shape) <= len(old):
        return None

    def widened(arg: Value) -> Value:
        return build.reshape(arg, _regridded((1,) * (len(old) - arg.spec.ndim) + arg.shape, old, shape, 1))

    if op.elementwise:
        return build.apply(op, *map(widened, node.args))
    if isinstance(op, BroadcastTo):
        return build.apply(BroadcastTo(shape), widened(node.args[0]))
    if isinstance(op, Concatenate) and old[op.dim] > 1:
        dim = _regridded(range(len(old)), old, shape, None).index(op.dim)
        return build.apply(Concatenate(dim), *map(widened, node.args))
    if isinstance(op, Update) and not op.at.dims and node.args[1].spec.size:
        return build.apply(replace(op, runs=_regridded(op.runs, old, shape, Run(0, 1))), *map(widened, node.args))
    return None
