"""Let a kernel whose result is set into a slice of a tensor write it there itself."""

from __future__ import annotations

import math

import numpy as np

from boxing.cost.model import is_view
from boxing.ir import Node, Program, Value
from boxing.ir.program import Links, link
from boxing.ir.rewriting import without_unread
from boxing.ir.structure import Input
from boxing.layouts import Layout
from boxing.layouts.volumes import spans
from boxing.ops.shape.slicing import Run, Runs, overlap
from boxing.schedule.fused import Fused, FusedUpdate
from boxing.schedule.recipe import ELEMENT

BANDS = 4
"""The fewest bands of rows in a shard. The kernel buffers two bands, so with fewer it would save little memory."""


def fuse_updates(program: Program) -> Program:
    """The joint node takes the kernel's place, so nothing between the two may need the target."""
    if not any(node.op.slice_written() is not None for node in program):
        return program
    links = link(program)
    position = {node: index for index, node in enumerate(program)}
    roots: dict[Value, Value] = {}
    last_use: dict[Value, int] = {}
    replaced: dict[Node, list[Node]] = {}
    bypassed: set[Value] = set()
    for index, node in enumerate(program):
        if node.op.slice_written() is not None:
            target, kernel = node.args[0], links.producer[node.args[1]]
            maker = links.producer[target]
            # An input is there from the start, wherever its node stands.
            early = [maker] if isinstance(maker.op, Input) and position[maker] > position[kernel] else []
            needed = last_use.get(roots.get(target, target), -1)
            is_free = max(-1 if early else position[maker], needed) <= position[kernel]
            if is_free and kernel not in replaced and (joined := _joined(kernel, node, links)):
                replaced |= {**{each: [] for each in early}, kernel: [*early, joined], node: []}
                position |= dict.fromkeys(early, position[kernel])
                bypassed.update(set(kernel.args) - set(joined.args))
        if node.results and is_view(node):
            roots[node.results[0]] = roots.get(node.args[0], node.args[0])
        elif not isinstance(node.op, Input):
            last_use.update({roots.get(value, value): index for value in node.args + node.results})
    return without_unread([each for node in program for each in replaced.get(node, (node,))], bypassed)


def _joined(kernel: Node, update: Node, links: Links) -> Node | None:
    fused, (target, new) = kernel.op, update.args
    if not isinstance(fused, Fused) or new is target:
        return None
    recipe, runs = fused.recipe, tuple([Run(*each) for each in update.op.slice_written() or ()])
    results = list(zip(kernel.results, recipe.results))
    written, keeps = kernel.results.index(new), links.consumers[new] != [update]
    if recipe.numbered[results[written][1]].level != ELEMENT:
        return None
    slices = tuple([_place_in(target, runs, arg, new, links) for arg in kernel.args])
    operands = [number for number, origins in enumerate(fused.origins) for _ in origins]
    hazards = [
        read
        for read, operand in zip(slices, operands)
        if read and overlap(read, runs) and not (read == runs and recipe.may_overwrite(results[written][1], operand))
    ]
    band = band_bytes = 0
    # Compiled loops store only contiguous rows.
    if keeps or hazards or runs[-1].step != 1:
        rows, *across = [int(np.max(stop - start)) for start, stop in spans(new.layout, new.shape)]
        reach = max([-((read[0].start - runs[0].start) // runs[0].step) for read in hazards], default=0)
        band = max(recipe.block // max(math.prod(across), 1), reach, 1)
        band_bytes = 0 if keeps else band * math.prod(across) * new.dtype.itemsize
        if band * BANDS > rows:
            return None
    op = FusedUpdate(fused, written, runs, slices, band, band_bytes, keeps)
    others = [arg for arg, read in zip(kernel.args, slices) if read is None]
    passed_on = [kernel.results[index] for index in op.passed_on]
    scratch = Value(op.infer(target.spec)[-1], "scratch", Layout(target.layout.mesh))
    return Node(op, (target, *others), (*update.results, *passed_on, scratch), update.source)


def _place_in(target: Value, written: Runs, arg: Value, new: Value, links: Links) -> Runs | None:
    """The slice of the target that `arg` is, if its rows keep their distance from those written, or miss them."""
    producer = links.producer[arg]
    read = producer.op.slice_read()
    if read is None or producer.args[0] is not target or arg.shape != new.shape:
        return None
    runs = tuple([Run(*each) for each in read])
    return runs if runs[0].step == written[0].step or not overlap(runs, written) else None
