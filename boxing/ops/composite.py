"""Composites: ops that, once their layouts are known, are replaced by ordinary ops and boxings."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from boxing.ir import Node, Op, Program, Spec, Strategy, Value
from boxing.ir.program import ancestors, link
from boxing.ir.structure import Boxing, Cause, Input, To
from boxing.ir.written import extend_written, nearest_strategy, strategy_for_constant
from boxing.layouts import Layout
from boxing.recording import Tape, Tensor


class Composite(Op):
    """An op that communicates in the middle. Its rule lists under `across` the factors that only `decompose` can split.

    Its results lie wherever `decompose` leaves them, and the compiler counts the boxings inside when it picks layouts.
    """

    def decomposes(self, layouts: Strategy, *args: Spec) -> bool:
        """Whether these layouts need `decompose`. In any others, the kernel runs on each shard."""
        rule = self.rule(*args)
        return any(labels[s.dim] in rule.across for labels, at in zip(rule.args, layouts.args) for s in at.splits)

    def decompose(self, *args: Any, **kwargs: Any) -> Tensor | Sequence[Tensor]:
        """`decompose(layouts, *tensors)` records the steps: NumPy code, `.to`, `per_shard` and other composites.

        The tensors lie as `layouts.args`, and `layouts.results` is what the rule gave. Steps run in the layouts as
        written, so each `.to` happens. Gradients come from the composite's own `gradient`.
        """
        raise NotImplementedError

    def strategies(
        self, args: tuple[Spec, ...], given: tuple[Layout | None, ...], wish: Layout | None
    ) -> tuple[Strategy, ...]:
        found = []
        for strategy in super().strategies(args, given, wish):
            if self.decomposes(strategy, *args):
                steps = _Decomposition(self, args, strategy, self.name)
                left = [steps.written[result] or layout for result, layout in zip(steps.results, strategy.results)]
                found.append(Strategy(strategy.args, tuple(left)))
            else:
                found.append(strategy)
        return tuple(dict.fromkeys(found))


def placed_steps(node: Node, args: Sequence[Value], layouts: Sequence[Layout]) -> tuple[Program, tuple[Value, ...]]:
    """The nodes that compute `node` in `layouts` from arguments that have layouts, and their results."""
    if isinstance(op := node.op, Composite):
        strategy = Strategy(tuple([arg.layout for arg in args]), tuple(layouts))
        if op.decomposes(strategy, *node.specs):
            return _Decomposition(op, node.specs, strategy, node.source).place(args)
    results = tuple(map(Value.at, node.results, layouts))
    return (Node(op, tuple(args), results, node.source),), results


class _Decomposition:
    """What `decompose` records for one strategy."""

    def __init__(self, op: Composite, specs: Sequence[Spec], strategy: Strategy, source: str) -> None:
        tape = Tape()
        tape.source_override = source
        tensors = [tape.record(Input(op.name, *each))[0] for each in zip(specs, strategy.args)]
        self._inputs = [tensor.value for tensor in tensors]
        made = op.decompose(strategy, *tensors)
        self.results = [tensor.value for tensor in ([made] if isinstance(made, Tensor) else made)]
        self._producer = link(tape.nodes).producer
        self._steps = ancestors(tuple(tape.nodes), [self._producer[result] for result in self.results])
        self.written: dict[Value, Layout | None] = {}
        for step in self._steps:
            extend_written(self.written, step)
        self._layouts = strategy.results
        self._cause = Cause((source,), f"{op.name} works across a split dim", asked=False)
        self._nodes: list[Node] = []
        self._placed: dict[Value, dict[Layout, Value]] = {value: {} for value in self._producer}
        """Each value in the layout that it is made in, and then in those that it is boxed to."""

    def place(self, args: Sequence[Value]) -> tuple[Program, tuple[Value, ...]]:
        for value, arg in zip(self._inputs, args):
            self._placed[value][arg.layout] = arg
        for step in self._steps:
            if isinstance(step.op, To):
                layout = step.op.layout.fit(step.args[0].shape)
                self._placed[step.results[0]][layout] = self._fetch(step.args[0], layout)
            elif not isinstance(step.op, Input):
                given = tuple([self.written[arg] for arg in step.args])
                if strategy := nearest_strategy(step.op, step.specs, given):
                    self._emit(step, strategy)
        results = tuple(map(self._fetch, self.results, self._layouts))
        return tuple(self._nodes), results

    def _emit(self, step: Node, strategy: Strategy) -> None:
        nodes, results = placed_steps(step, list(map(self._fetch, step.args, strategy.args)), strategy.results)
        self._nodes += nodes
        for value, result in zip(step.results, results):
            self._placed[value][result.layout] = result

    def _fetch(self, value: Value, layout: Layout) -> Value:
        placed = self._placed[value]
        if layout not in placed and self.written[value] is None:
            step = self._producer[value]
            self._emit(step, strategy_for_constant(step, layout))
        if layout not in placed:
            source = next(iter(placed.values()))
            placed[layout] = source.at(layout)
            self._nodes.append(Node(Boxing(self._cause), (source,), (placed[layout],), self._cause.sources[0]))
        return placed[layout]
