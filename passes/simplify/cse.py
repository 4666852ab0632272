"""Compute once what is written twice."""

from __future__ import annotations

from dataclasses import replace

from boxing.ir import Node, Op, Program, Value
from boxing.ir.structure import To


def cse(program: Program) -> Program:
    """f(x), f(x) -> f(x), for ops and boxings alike."""
    first: dict[tuple[Op, tuple[Value, ...]], int] = {}
    renamed: dict[Value, Value] = {}
    kept: list[Node] = []
    for written in program:
        node = written.reading(renamed)
        index = first.setdefault((node.op, node.args), len(kept)) if node.results else len(kept)
        if index == len(kept):
            kept.append(node)
            continue
        twin = kept[index]
        renamed.update(zip(node.results, twin.results))
        if isinstance(twin.op, To):
            kept[index] = serving_also(twin, node)
    return tuple(kept)


def serving_also(boxing: Node, other: Node) -> Node:
    """`boxing`, remembering the lines of another that it now stands for."""
    assert isinstance(boxing.op, To) and isinstance(other.op, To)
    lines = tuple(dict.fromkeys([*boxing.op.merged, other.source, *other.op.merged]))
    return replace(boxing, op=replace(boxing.op, merged=lines))
