"""Drop the inner values of each `bx.recompute` call, and make them again for their later readers."""

from __future__ import annotations

from boxing.cost.model import is_view
from boxing.ir import Node, Program, Value
from boxing.ir.program import Links
from boxing.ir.rewriting import Producers, Replacement, rewrite
from boxing.ir.structure import Border, Sink
from boxing.passes.memory.rematerialize import Rematerializer, is_repeatable
from boxing.passes.simplify.dead_code import remove_dead_code


def recompute_marked(program: Program) -> Program:
    exits: dict[int, list[Node]] = {}
    for node in program:
        if isinstance(node.op, Border) and node.op.leaves:
            exits.setdefault(node.op.call, []).append(node)
    if not exits:
        return _without_borders(program) if any(isinstance(node.op, Border) for node in program) else program
    copier = Rematerializer(program)
    drops = {each[-1]: _inner_values(call, each, copier.links) for call, each in exits.items()}
    for node in program:
        # A nested call that is run again drops its values again.
        for ran in copier.emit_with_missing(node):
            for value in drops.get(ran, ()):
                copier.drop(value)
    return remove_dead_code(_without_borders(tuple(copier.nodes)))


def _inner_values(call: int, exits: list[Node], links: Links) -> list[Value]:
    """Those between a call's borders, but for the memory of its results and of the graph's outputs."""
    inner: dict[Node, None] = {}
    unvisited = list(exits)
    while unvisited:
        for maker in (links.producer[arg] for arg in unvisited.pop().args):
            if maker not in inner and not (isinstance(maker.op, Border) and maker.op.call == call):
                inner[maker] = None
                unvisited.append(maker)
    values = [result for node in inner if is_repeatable(node) for result in node.results]
    kept = {node.args[0] for node in exits}
    kept.update(v for v in values if any(isinstance(reader.op, Sink) for reader in links.consumers[v]))
    for value in list(kept):
        while is_view(maker := links.producer[value]):
            kept.add(value := maker.args[0])
    return [value for value in values if value not in kept]


def _without_borders(program: Program) -> Program:
    def skip(node: Node, producers: Producers) -> Replacement | None:
        return Replacement(results=node.args) if isinstance(node.op, Border) else None

    return rewrite(program, skip)
