"""What the fullest rank holds at its memory peak, by kind and by the line that made it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from boxing.ir import Node, Program, Value
from boxing.ir.structure import Assign, Constant, Input, Output, Sink, Variable
from boxing.reports.facts import Facts
from boxing.schedule.collective import Collective, Wait

GAPS = "gaps between buffers, which have fixed places"


class Held(NamedTuple):
    value: Value
    bytes: int
    kind: str
    maker: Node

    @property
    def source(self) -> str:
        """Each tensor in a bucket has its own line."""
        op = self.maker.op
        if isinstance(op, Collective):
            return op.causes[self.maker.results.index(self.value)].sources[0]
        return self.maker.source


class Peak(NamedTuple):
    node: Node
    """The step at which most is in use. For a wait, it is the collective."""
    held: list[Held]
    """Largest first."""
    allocated: int
    """What is in use, and the gaps."""

    @property
    def in_use(self) -> int:
        return total(self.held)

    def by(self, key: Callable[[Held], str]) -> dict[str, list[Held]]:
        """The largest group first."""
        groups = defaultdict(list)
        for each in self.held:
            groups[key(each)].append(each)
        return dict(sorted(groups.items(), key=lambda group: -total(group[1])))


def total(held: Iterable[Held]) -> int:
    return sum(each.bytes for each in held)


def peak_of(facts: Facts) -> Peak:
    program, memory = facts.program, facts.compilation.memory
    makers = {result: node for node in program for result in node.results}
    sinks = [node for node in program if isinstance(node.op, Sink)]
    outputs = {node.args[0] for node in sinks if isinstance(node.op, Output)}
    # A sink's copy of its argument is made by no step.
    copied = {(node.args[0].label, node.args[0].spec, node.args[0].layout): node for node in sinks}
    state = _state(facts.compilation.stages["record"])
    read = {node.op.key for node in program if isinstance(node.op, Variable)}
    only_written = {node.args[0] for node in sinks if isinstance(node.op, Assign) and node.op.key not in read}

    def kind_of(value: Value, maker: Node) -> str:
        if isinstance(maker.op, Variable):
            return "state" if maker.op.key in state else "weights"
        if isinstance(maker.op, Input | Constant):
            return "inputs" if isinstance(maker.op, Input) else "constants"
        if value in only_written:
            return "state"
        if value in outputs or isinstance(maker.op, Output):
            return "outputs"
        return "buffers" if isinstance(maker.op, Collective | Assign) else "activations"

    held = []
    for value, size in memory.at_peak:
        maker = makers.get(value) or copied[value.label, value.spec, value.layout]
        held.append(Held(value, size, kind_of(value, maker), maker))
    node = program[memory.peak_index]
    return Peak(makers[node.args[0]] if isinstance(node.op, Wait) else node, held, memory.peak_bytes)


def _state(recorded: Program) -> set[str]:
    """The variables that are assigned, and whose old value reaches no product or look-up but through an assignment.

    So an optimiser's moments, a cache and a stencil's grid are state, and what a model multiplies by is not.
    """
    assigns = [node for node in recorded if isinstance(node.op, Assign)]
    new = {node.args[0] for node in assigns}
    used: set[Value] = set()
    for node in reversed(recorded):
        if node.results and new.isdisjoint(node.results):
            mixes = len(node.args) > 1 and not node.op.elementwise
            if mixes or not used.isdisjoint(node.results):
                used.update(node.args)
    unused = {node.op.key for node in recorded if isinstance(node.op, Variable) and node.results[0] not in used}
    return unused & {node.op.key for node in assigns if isinstance(node.op, Assign)}
