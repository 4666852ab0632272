"""A plan's steps and the tensors between them, for networkx and for Graphviz."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from boxing.cost.model import node_seconds
from boxing.errors import short_line
from boxing.ir import Node, Value
from boxing.ir.structure import Check, Constant, Input, Sink
from boxing.reports.facts import Facts
from boxing.schedule.collective import Wait, communicates
from boxing.schedule.fused import step_name
from boxing.wording import counted, printable, size

_DOT_STYLES = {
    "input": 'style="filled,rounded" fillcolor="#eceff3"',
    "output": 'style="filled,rounded" fillcolor="#d9f0e3"',
    "compute": 'style=filled fillcolor="#dfeafc"',
    "collective": 'style="filled,bold" fillcolor="#fde3c8"',
}


def role_of(node: Node) -> str:
    if communicates(node):
        return "collective"
    return "input" if isinstance(node.op, Input | Constant) else "output" if isinstance(node.op, Sink) else "compute"


def name_of(node: Node) -> str:
    return node.op.key if isinstance(node.op, Input | Sink) and not isinstance(node.op, Check) else step_name(node.op)


def steps_of(facts: Facts) -> list[Node]:
    return [node for node in facts.program if not isinstance(node.op, Wait)]


def edges_of(steps: list[Node]) -> Iterator[tuple[int, int, Value]]:
    """The step that makes each argument, and the one that reads it."""
    maker = {result: index for index, node in enumerate(steps) for result in node.results}
    return ((maker[arg], index, arg) for index, node in enumerate(steps) for arg in dict.fromkeys(node.args))


def to_networkx(facts: Facts) -> Any:
    import networkx  # It takes longer to import than this whole package.

    graph, steps = networkx.MultiDiGraph(), steps_of(facts)
    received = {transfer.node: transfer.bytes_received for transfer in facts.transfers}
    for index, node in enumerate(steps):
        graph.add_node(
            index,
            op=node.op.name,
            name=name_of(node),
            role=role_of(node),
            source=node.source,
            bytes_received=received.get(node, 0),
            predicted_seconds=node_seconds(node, facts.topology),
        )
    for maker, reader, value in edges_of(steps):
        described = {"name": facts.names[value], "shape": value.shape, "dtype": str(value.dtype)}
        graph.add_edge(maker, reader, **described, layout=facts.layout_text(value))
    return graph


def to_dot(facts: Facts) -> str:
    steps, transfers = steps_of(facts), {transfer.node: transfer for transfer in facts.transfers}
    lines = ['node [shape=box fontname="Helvetica" fontsize=11]', 'edge [fontname="Helvetica" fontsize=9]']
    for index, node in enumerate(steps):
        words = [name_of(node)]
        if transfer := transfers.get(node):
            carried = f"{counted(len(transfer.members), 'tensor')}, {size(transfer.bytes_received)}"
            words = [f"#{transfer.number} {transfer.kind} over {transfer.over}", carried]
        lines.append(f"n{index} [label={_label(*words, short_line(node.source))} {_DOT_STYLES[role_of(node)]}]")
    lines += [
        f"n{maker} -> n{reader} [label={_label(facts.type_text(value))}]" for maker, reader, value in edges_of(steps)
    ]
    return "digraph plan {\n" + "".join(f"  {line};\n" for line in lines) + "}\n"


def _label(*lines: str) -> str:
    """Graphviz expands backslashes and HTML entities, even inside quotes, and refuses very long strings."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(printable(line)[:200].translate(escapes) for line in lines) + '"'
