"""Find the nodes of repeated layers, so that a deep model is searched as a shallow one is."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping

from boxing.ir import Node, Strategy
from boxing.ir.program import Links
from boxing.ir.structure import Input, Sink

TIE_FROM = 800
"""Nodes. In a smaller program each one chooses for itself."""
REACH = 4
"""How many steps away tied nodes must still have like neighbours."""


def tie(strategies: Mapping[Node, Strategy], links: Links) -> dict[Node, int]:
    """A number for each node, by first appearance. Nodes with one number must take one strategy."""
    nodes = list(strategies)
    if len(nodes) < TIE_FROM:
        return {node: index for index, node in enumerate(nodes)}
    index = {node: at for at, node in enumerate(nodes)}
    producers = [[index.get(links.producer[arg], -1) for arg in node.args] for node in nodes]
    readers: list[list[tuple[int, int]]] = [[] for _ in nodes]
    for reader, sources in enumerate(producers):
        for position, source in enumerate(sources):
            if source >= 0:
                readers[source].append((reader, position))
    colours = _numbered(map(_likeness, nodes, strategies.values()))
    for _ in range(REACH):
        # The last entry stands for constants.
        last = [*colours, -1]
        colours = _numbered(
            (own, tuple([last[source] for source in sources]), frozenset([(last[r], at) for r, at in following]))
            for own, sources, following in zip(last, producers, readers)
        )
    if 2 * max(colours) < TIE_FROM:
        # Plain layers do best in pairs, one split by columns and the next by rows.
        seen: Counter[int] = Counter()
        turns = []
        for colour in colours:
            turns.append((colour, seen[colour] % 2))
            seen[colour] += 1
        colours = _numbered(turns)
    return dict(zip(nodes, colours))


def _likeness(node: Node, strategy: Strategy) -> Hashable:
    op = node.op
    kind: object = (type(op), op.layout) if isinstance(op, (Input, Sink)) else op
    return kind, tuple([value.spec for value in node.args + node.results]), strategy


def _numbered(keys: Iterable[Hashable]) -> list[int]:
    numbers: dict[Hashable, int] = {}
    return [numbers.setdefault(key, len(numbers)) for key in keys]
