"""Compute once what is written twice."""

from __future__ import annotations

from dataclasses import replace

from boxing.ir import Node, Op, Program, Value
from boxing.ir.rewriting import Producers, Replacement, rewrite
from boxing.ir.structure import To


def cse(program: Program) -> Program:
    """f(x), f(x) -> f(x), for ops and boxings alike."""
    first: dict[tuple[Op, tuple[Value, ...]], Node] = {}
    merged: dict[Node, Node] = {}

    def reuse(node: Node, producers: Producers) -> Replacement | None:
        twin = first.setdefault((node.op, node.args), node) if node.results else node
        if twin is node:
            return None
        if isinstance(twin.op, To):
            merged[twin] = serving_also(merged.get(twin, twin), node)
        return Replacement(results=twin.results)

    return tuple([merged.get(node, node) for node in rewrite(program, reuse)])


def serving_also(boxing: Node, other: Node) -> Node:
    """`boxing`, remembering the lines of another that it now stands for."""
    assert isinstance(boxing.op, To) and isinstance(other.op, To)
    lines = tuple(dict.fromkeys([*boxing.op.merged, other.source, *other.op.merged]))
    return replace(boxing, op=replace(boxing.op, merged=lines))
