"""Let a kernel whose result is only set into a slice of a tensor write it there itself."""

from __future__ import annotations

import math

import numpy as np

from boxing.ir import Node, Program, Value
from boxing.ir.program import Links, link
from boxing.ir.rewriting import without_unread
from boxing.layouts import Layout
from boxing.layouts.volumes import spans
from boxing.schedule.fused import Corner, Fused, FusedUpdate
from boxing.schedule.recipe import ELEMENT

BANDS = 4
"""The fewest bands of rows in a shard. The kernel buffers two bands, so with fewer it would save little memory."""


def fuse_updates(program: Program) -> Program:
    if not any(node.op.block_written() is not None for node in program):
        return program
    links = link(program)
    nodes: list[Node] = []
    bypassed: set[Value] = set()
    for node in program:
        if nodes and (joined := _joined(nodes[-1], node, links)):
            bypassed.update(set(nodes[-1].args) - set(joined.args))
            nodes[-1] = joined
        else:
            nodes.append(node)
    return without_unread(nodes, bypassed)


def _joined(kernel: Node, update: Node, links: Links) -> Node | None:
    fused = kernel.op
    if not isinstance(fused, Fused) or (corner := update.op.block_written()) is None:
        return None
    (target, new), recipe = update.args, fused.recipe
    is_only_result = new is kernel.results[0] and len(recipe.results) == 1 and links.consumers[new] == [update]
    if not is_only_result or new is target or recipe.numbered[recipe.results[0]].level != ELEMENT:
        return None
    slices = tuple([_place_in(target, arg, new, links) for arg in kernel.args])
    others = [arg for arg, place in zip(kernel.args, slices) if place is None]
    rows, *across = [int(np.max(stop - start)) for start, stop in spans(new.layout, new.shape)]
    reach = max([corner[0] - place[0] for place in slices if place], default=0)
    band = max(recipe.block // max(math.prod(across), 1), reach, 1)
    if band * BANDS > rows:
        return None
    op = FusedUpdate(fused, corner, slices, band, band * math.prod(across) * new.dtype.itemsize)
    scratch = Value(op.infer(target.spec)[1], "scratch", Layout(target.layout.mesh))
    return Node(op, (target, *others), (*update.results, scratch), update.source)


def _place_in(target: Value, arg: Value, new: Value, links: Links) -> Corner | None:
    producer = links.producer[arg]
    corner = producer.op.block_read()
    return corner if corner is not None and producer.args[0] is target and arg.shape == new.shape else None
