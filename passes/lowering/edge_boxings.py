"""Takes out of a plan the boxings of its inputs and outputs, which on one host can be views of shared arrays."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from boxing.ir import Node, Program, Value
from boxing.ir.structure import Check, Input, Output
from boxing.layouts.boxes import box_shape, pieces_of_sizes
from boxing.layouts.volumes import all_dense
from boxing.passes.lowering import limits
from boxing.schedule.collective import Collective, Hop, Wait
from boxing.schedule.compiled import Compiled
from boxing.schedule.local import Keep


class Edge(NamedTuple):
    """A boxing from the array of one name to that of another."""

    hop: Hop
    source: str
    result: str
    is_output: bool = True
    """Whether the result is an output of the plan, and not an input of the body."""


class Peeled(NamedTuple):
    before: list[Edge]
    """Of the plan's inputs."""
    body: Compiled
    after: list[Edge]
    """Of outputs, of the plan or only of the body."""


def peel(compiled: Compiled) -> Peeled | None:
    """None if no boxing is worth taking out."""
    program = compiled.program
    if not (sources := _sources(program)):
        return None
    inputs = {node.results[0]: node.op.key for node in program if type(node.op) is Input}
    uses = Counter(arg for node in program if type(node.op) not in (Wait, Output) for arg in node.args)
    outputs: dict[Value, list[Node]] = {}
    for node in program:
        if type(node.op) is Output:
            outputs.setdefault(node.args[0], []).append(node)
    # A check raises only on the ranks that hold it, which would then miss a boxing after the body.
    may_follow = not any(isinstance(node.op, Check) for node in program)
    before, after, fed = list[Edge](), list[Edge](), list[Node]()
    changes: dict[Node, list[Node]] = {}
    for value, (nearest, node) in reversed(sources.items()):
        shown, starts = outputs.get(value, []), list(_starts(value, sources))
        if not shown and not uses[value]:
            uses[nearest] -= 1
            continue
        if not starts or (uses[value] and isinstance(node.op, Keep)):
            continue
        # Kernels want dense shards, and the plan makes those with no more copies than a view would need.
        if starts[-1] in inputs and (not uses[value] or all_dense(value.layout, value.shape)):
            start, name, edges = starts[-1], inputs[starts[-1]], before
            if uses[value]:
                before.append(Edge(_hop(start, value), name, key := f"boxed {len(fed)}", is_output=False))
                fed.append(Node(Input(key, value.spec, value.layout), (), (value,), node.source))
        elif may_follow and not uses[value]:
            start, edges = next((each for each in starts if uses[each] > 1 or each in outputs), starts[-1]), after
            if start.layout.partial and not value.layout.replica_axes and start not in outputs:
                # A plan's reduce-scatter of a temporary already copies nothing.
                continue
            if start not in outputs:
                added = Node(Output(f"unboxed {len(after)}", start.layout), (start,), (), node.source)
                outputs[start] = changes[shown[0]] = [added]
            name = _output(outputs[start][0]).key
            uses[start] += 1
        else:
            continue
        uses[nearest] -= 1
        # Each output gets a claim of its own, so that none is written while another shows the same memory.
        for each in shown:
            hop = Hop(value.spec, start.layout, _output(each).layout or value.layout)
            edges.append(Edge(hop, name, _output(each).key))
            changes.setdefault(each, [])
    if not 0 < len(before) + len(after) <= limits.MAX_VIEWS:
        return None
    kept = [each for node in program for each in changes.get(node, [node]) if changes.get(each) != []]
    body = *fed, *_pruned(kept, {node.results[0] for node in fed})
    return Peeled(before, replace(compiled, program=body), after)


def _sources(program: Program) -> dict[Value, tuple[Value, Node]]:
    """For each large result of a collective, or part of one that a rank keeps: what it came from, and by which node."""
    sources: dict[Value, tuple[Value, Node]] = {}
    for node in program:
        is_part = isinstance(node.op, Keep) and node.args[0] in sources and not node.args[0].layout.partial
        for arg, result in zip(node.args, node.results) if is_part or isinstance(node.op, Collective) else ():
            is_large = arg.spec.size * arg.dtype.itemsize >= limits.VIEW_BYTES and not arg.spec.varlen
            # A view of a halo would save little, and would keep its array from being written in place.
            if is_large and _is_whole(arg) and _is_whole(result):
                sources[result] = arg, node
    return sources


def _is_whole(value: Value) -> bool:
    """Whether its boxes cover the tensor, with no gaps and no overlaps."""
    return all(
        tuple(sorted(pieces)) == pieces_of_sizes(box_shape(tuple(sorted(pieces))))
        and sum(box_shape(pieces)) == value.shape[dim]
        for dim, _, pieces in value.layout.splits
        if pieces
    )


def _output(node: Node) -> Output:
    assert isinstance(node.op, Output)
    return node.op


def _starts(value: Value, sources: Mapping[Value, tuple[Value, Node]]) -> Iterator[Value]:
    """Those that it is a boxing of, nearest first. Only one step reduces, which keeps the order of the sum."""
    while value in sources and not value.layout.partial:
        value, _ = sources[value]
        reductions = {reduction for _, reduction in value.layout.partial}
        is_plain = len(reductions) <= 1 and reductions <= {"sum", "prod", "max", "min"}
        if is_plain and (reductions or value.layout.splits):
            yield value


def _hop(source: Value, result: Value) -> Hop:
    return Hop(source.spec, source.layout, result.layout)


def _pruned(program: Sequence[Node], given: set[Value]) -> Program:
    """Without the inputs and the boxings that nothing reads any more, or that are `given`."""
    read: set[Value] = set()
    nodes: list[Node] = []
    for node in reversed(program):
        if isinstance(op := node.op, Collective):
            members = [each for each in zip(node.args, node.results, op.causes) if each[1] in read]
            if not members:
                continue
            args, results, causes = zip(*members)
            node = Node(replace(op, causes=causes), args, results, node.source)
        elif isinstance(op, Input | Keep) and node.results[0] not in read:
            continue
        if not isinstance(op, Wait):
            read.update(arg for arg in node.args if arg not in given)
        nodes.append(node)
    made = {result for node in nodes for result in node.results}
    waits = {
        node: Node(node.op, tuple(arg for arg in node.args if arg in made), (), node.source)
        for node in nodes
        if isinstance(node.op, Wait)
    }
    return tuple(waits.get(node, node) for node in reversed(nodes) if node not in waits or waits[node].args)
