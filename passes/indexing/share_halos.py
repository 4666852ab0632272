"""Fetch one halo for all the shifted slices of a tensor, and not a new copy for each."""

from __future__ import annotations

from collections import defaultdict

from boxing.ir import Node, Op, Program, Spec, Value
from boxing.ir.program import ancestors
from boxing.ir.structure import Boxing, Cause
from boxing.layouts import Layout
from boxing.ops.shape.slicing import Run, Slice, whole_runs
from boxing.passes.indexing.regions import (
    Region,
    as_sliced,
    before_updates,
    fetches,
    is_recut,
    missing,
    sliced_from,
    within,
)


def share_halos(program: Program) -> Program:
    """box(x[a]), box(x[b]) -> h[a'], h[b'] with h = box(x[a or b]), in which ranks' boxes overlap.

    A slice that an update leaves as it was is fetched from before the update, so that both can travel together.
    """
    if not any(isinstance(node.op, Slice) for node in program):
        return program
    producers = {result: node for node in program for result in node.results}
    readers: dict[Value, dict[Node, Region]] = defaultdict(dict)
    rerouted: set[Node] = set()
    for node in program:
        if is_recut(node) and node.args[0].spec.size and node.args[0].shape:
            tensor, runs = sliced_from(node.args[0], producers)
            region = Region(runs, node.results[0].layout)
            if missing(tensor.layout, tensor.shape, region):
                earliest = before_updates(tensor, runs, producers)
                readers[earliest][node] = region
                if earliest is not tensor:
                    rerouted.add(node)
    replaced: dict[Node, list[Node]] = {}
    for tensor, regions in readers.items():
        if len(regions) == 1 and rerouted.isdisjoint(regions):
            continue
        shared = fetches(tensor.layout, tensor.spec, tuple(regions.values()))
        groups: dict[Region, dict[Node, Region]] = defaultdict(dict)
        for node, region in regions.items():
            groups[shared[region]][node] = region
        for fetch, members in groups.items():
            if len(members) > 1 or not rerouted.isdisjoint(members):
                replaced |= _from_one_fetch(tensor, fetch, members)
    if not replaced:
        return program
    read = {arg for node in program for arg in node.args}
    views = {steps[-1].results[0]: steps[-1] for steps in replaced.values()}
    nodes = tuple([each for node in program for each in replaced.get(node) or [_cut_from_halo(node, views)]])
    made = {each for steps in replaced.values() for each in steps[:-1]}
    return ancestors(nodes, [node for node in nodes if node not in made and read.isdisjoint(node.results)])


def _cut_from_halo(node: Node, views: dict[Value, Node]) -> Node:
    """A slice of a view of a halo is cut straight from the halo, so that kernels can read its parts in place."""
    if isinstance(node.op, Slice) and (view := views.get(node.args[0])) and isinstance(view.op, Slice):
        return Node(Slice(tuple(map(Run.then, view.op.runs, node.op.runs))), view.args, node.results, node.source)
    return node


def _from_one_fetch(tensor: Value, fetch: Region, members: dict[Node, Region]) -> dict[Node, list[Node]]:
    """The steps that replace each member. Those of the first also fetch."""
    steps: list[Node] = []
    source = next(iter(members)).source

    def apply(op: Op, arg: Value, layout: Layout) -> Value:
        steps.append(Node(op, (arg,), (Value(Spec(fetch.shape, arg.dtype), "slice", layout),), source))
        return steps[-1].results[0]

    if fetch.runs != whole_runs(tensor.shape):
        tensor = apply(Slice(fetch.runs), tensor, as_sliced(tensor.layout, tensor.shape, fetch.runs).layout)
    causes = [node.op.cause for node in members if isinstance(node.op, Boxing)]
    sources = tuple(dict.fromkeys(line for cause in causes for line in cause.sources))
    halo = apply(Boxing(Cause(sources, causes[0].why, any(cause.asked for cause in causes))), tensor, fetch.layout)
    replaced = {}
    for node, region in members.items():
        view = Slice(tuple(map(within, fetch.runs, region.runs)))
        replaced[node] = [*steps, Node(view, (halo,), node.results, node.source)]
        steps = []
    return replaced
