"""Let a kernel whose result is only set into a slice of a tensor write it there itself."""

from __future__ import annotations

import math

import numpy as np

from boxing.ir import Node, Program, Value
from boxing.ir.program import Links, link
from boxing.layouts import Layout
from boxing.layouts.volumes import spans
from boxing.ops.indexing.scatter import Update
from boxing.ops.shape.slicing import Runs, Slice
from boxing.schedule.fused import Corner, Fused, FusedUpdate
from boxing.schedule.recipe import ELEMENT

BANDS = 4
"""With fewer than this in a shard, the two that are held back would be most of the copy that is saved."""


def fuse_updates(program: Program) -> Program:
    if not any(isinstance(node.op, Update) for node in program):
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
    unread = bypassed.difference(arg for node in nodes for arg in node.args)
    return tuple([node for node in nodes if unread.isdisjoint(node.results)])


def _joined(kernel: Node, update: Node, links: Links) -> Node | None:
    fused, setting = kernel.op, update.op
    if not isinstance(fused, Fused) or not isinstance(setting, Update) or setting.adds or setting.at.dims:
        return None
    (target, new), recipe, corner = update.args, fused.recipe, _corner(setting.runs)
    is_only_result = new is kernel.results[0] and len(recipe.results) == 1 and links.consumers[new] == [update]
    if not is_only_result or corner is None or new is target or recipe.numbered[recipe.results[0]].level != ELEMENT:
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


def _corner(runs: Runs) -> Corner | None:
    return tuple([run.start for run in runs]) if all(run.step == 1 for run in runs) else None


def _place_in(target: Value, arg: Value, new: Value, links: Links) -> Corner | None:
    producer = links.producer[arg]
    if isinstance(producer.op, Slice) and producer.args[0] is target and arg.shape == new.shape:
        return _corner(producer.op.runs)
    return None
