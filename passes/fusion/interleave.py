"""Fill a tensor whose last dim is short in one pass, and not in one for each column.

A column of such a tensor touches all its cache lines, so each costs as much to read or write as the whole.
"""

from __future__ import annotations

from collections.abc import Sequence

from boxing.ir import Node, Program, Value
from boxing.ir.program import Links, link
from boxing.ir.rewriting import without_unread
from boxing.ops.shape.joining import Concatenate
from boxing.passes.fusion.joins import has_short_rows, interleaves, parts_of, read_in_parts
from boxing.schedule.fused import Interleave


def join_columns(program: Program) -> Program:
    """Writes to each of a tensor's columns in turn become a concatenation, so the old tensor may not be needed."""
    columns = {node: found for node in program if (found := _columns_written(node))}
    if not columns:
        return program
    links = link(program)
    chains: dict[Value, list[Node]] = {}
    replaced: dict[Node, list[Node]] = {}
    for node, own in columns.items():
        chain = chains.pop(node.args[0], [])
        written = {column for each in chain for column in columns[each]}
        reads = [reader for reader in links.consumers[node.args[0]] if reader is not node]
        if not written.isdisjoint(own) or not all(_reads_none_of(reader, written) for reader in reads):
            chain, written = [], set()
        chain.append(node)
        if len(written) + len(own) < node.results[0].shape[-1]:
            chains[node.results[0]] = chain
        elif len(chain) > 1:
            replaced |= _joined(chain, sorted(chain, key=lambda each: columns[each].start), links)
    return tuple(each for node in program for each in replaced.get(node, (node,)))


def _columns_written(node: Node) -> range | None:
    """Those that it sets from top to bottom, with values that lie as they do."""
    if (runs := node.op.slice_written()) is None or not has_short_rows(node.results[0]):
        return None
    (target, values), (start, length, step) = node.args, runs[-1]
    if step != 1 or list(runs[:-1]) != [(0, each, 1) for each in target.shape[:-1]]:
        return None
    return range(start, start + length) if target.layout == values.layout == node.results[0].layout else None


def _reads_none_of(node: Node, columns: set[int]) -> bool:
    if (runs := node.op.slice_read()) is None:
        return False
    start, length, step = runs[-1]
    return columns.isdisjoint(range(start, start + length * step, step))


def _joined(chain: Sequence[Node], in_order: Sequence[Node], links: Links) -> dict[Node, list[Node]]:
    """What takes the place of the writes, and of the slices between them, which read the first target instead."""
    first, last = chain[0].args[0], chain[-1]
    slices = [reader for node in chain[:-1] for reader in links.consumers[node.results[0]] if reader.op.slice_read()]
    join = Node(Concatenate(first.spec.ndim - 1), tuple([node.args[1] for node in in_order]), last.results, last.source)
    moved = {node: [Node(node.op, (first,), node.results, node.source)] for node in slices}
    return {node: [] for node in chain} | moved | {last: [join]}


def interleave(program: Program) -> Program:
    """A concatenation of columns reads rolls, halos and other joins where their parts lie."""
    if not any(map(interleaves, program)):
        return program
    links = link(program)
    joins = read_in_parts(program, links, lambda reader, _: interleaves(reader))
    nodes = []
    for node in program:
        if interleaves(node):
            (result,) = node.results
            args, origins = zip(*parts_of(result, (0,) * result.spec.ndim, joins | {result}, links))
            node = Node(Interleave(result.spec, origins), args, node.results, node.source)
        nodes.append(node)
    return without_unread(nodes, joins)
