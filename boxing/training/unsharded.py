"""Running a recorded program on whole arrays, op by op, with no pass and no layout."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from boxing.frontend import array as sharded
from boxing.frontend.reading import to_numpy
from boxing.ir import Array, Literal, Node, Program, Shard, Value
from boxing.ir.structure import Input, Sink, To
from boxing.layouts import Layout, box_shape, part_of
from boxing.ops.local_map import LocalMap
from boxing.runtime.arrays.shards import ArrayType, Shards, addend_of


def run_unsharded(
    program: Program, values: Mapping[str, Any], initial: Mapping[str, Literal | Value]
) -> dict[Value, Array]:
    """Every value. Variables that `values` leaves out start from `initial`."""
    known: dict[Value, Array] = {}
    for node in program:
        op, args = node.op, [known[arg] for arg in node.args]
        if isinstance(op, Input):
            known[node.results[0]] = _whole(values[op.key] if op.key in values else initial[op.key], node, known)
        elif isinstance(op, To):
            known[node.results[0]] = args[0]
        elif isinstance(op, LocalMap):
            known.update(zip(node.results, _mapped(op, node, args)))
        elif not isinstance(op, Sink):
            boxes = [tuple(tuple((0, n) for n in value.shape) for value in side) for side in (node.args, node.results)]
            known.update(zip(node.results, _computed(node, Shard(0, *boxes), args)))
    return known


def _whole(given: Any, node: Node, known: Mapping[Value, Array]) -> Array:
    if isinstance(given, Value):
        return known[given]
    array = given.array if isinstance(given, Literal) else given.numpy() if isinstance(given, sharded.Array) else given
    return np.broadcast_to(np.asarray(array, node.results[0].dtype), node.results[0].shape)


def _computed(node: Node, shard: Shard, args: Sequence[Array]) -> list[Array]:
    outs = [np.empty(box_shape(box), value.dtype) for box, value in zip(shard.results, node.results)]
    if any(out.size for out in outs):
        node.op.bind(shard, args, outs)()
    return outs


def _mapped(op: LocalMap, node: Node, args: Sequence[Array]) -> list[Array]:
    """The user's function is defined on shards, so it alone runs rank by rank."""

    def boxes(values: Sequence[Value], layouts: Sequence[Layout], rank: int) -> Any:
        return tuple(layout.box(value.shape, rank) for value, layout in zip(values, layouts))

    made = {}
    for rank in op.layouts.results[0].mesh.ranks:
        shard = Shard(rank, boxes(node.args, op.layouts.args, rank), boxes(node.results, op.layouts.results, rank))
        parts = zip(args, shard.args, op.layouts.args)
        made[rank] = _computed(node, shard, [addend_of(part_of(a, box), at, rank) for a, box, at in parts])
    return [
        to_numpy(Shards(ArrayType(*value.spec, layout, None, 0), {r: outs[i] for r, outs in made.items()}))
        for i, (value, layout) in enumerate(zip(node.results, op.layouts.results))
    ]
