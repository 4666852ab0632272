"""Follows which node last wrote each byte, to find a buffer that is reused while its value is still needed."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable

from boxing.cost.model import is_view
from boxing.ir import Node, Program, Value
from boxing.ir.structure import Assign, Constant, Input, Output, Variable
from boxing.passes.lowering.verify.replay import Access, Turn, accesses, fault
from boxing.passes.memory.peak_memory import bytes_on
from boxing.schedule.collective import Collective
from boxing.schedule.steps import SHARED, VARIABLE, Compute, Lowered, Ref, Space

Writers = frozenset[Node | None]


class _Map:
    """`writers[i]` last wrote the bytes from `edges[i]` to the next edge."""

    def __init__(self) -> None:
        self.edges = [0]
        self.writers: list[Node | None] = [None]

    def write(self, low: int, high: int, writer: Node | None) -> None:
        first, last = bisect_left(self.edges, low), bisect_right(self.edges, high)
        self.writers[first:last] = writer, self.writers[last - 1]
        self.edges[first:last] = low, high

    def read(self, low: int, high: int) -> list[Node | None]:
        return self.writers[bisect_right(self.edges, low) - 1 : bisect_left(self.edges, high)]


class Contents:
    """One run is enough: it must leave inputs, constants and variables as the next one expects them."""

    def __init__(self, program: Program, lowered: Lowered) -> None:
        self._lowered = lowered
        self._first_of_host = {rank: host[0] for host in lowered.hosts for rank in host}
        self._maps: dict[Space, _Map] = defaultdict(_Map)
        self._makers: dict[Value, Node] = {}
        self._writers: dict[Value, Writers] = {}
        self._moved: dict[Node | None, Writers] = {}
        """For a node that moves data, whose writes it may read."""
        self._inputs: dict[str, Node] = {}
        self._outputs: dict[str, Node] = {}
        self._variables: dict[str, tuple[Value, Node | None, Writers]] = {}
        """A variable's size, its writer when a run starts, and those that it may have when the run ends."""
        self._constants = [node for node in program if isinstance(node.op, Constant)]
        computed = {
            origin
            for part in lowered.ranks.values()
            for step, origin in zip(part.steps, part.origins)
            if isinstance(step, Compute)
        }
        for node in program:
            self._add(node, node in computed)

    def _add(self, node: Node, computed: bool) -> None:
        op, writers, itself = node.op, self._writers, frozenset((node,))
        shown = node.args[0] if node.results and not computed and is_view(node) else None
        for result in node.results:
            writers[result], self._makers[result] = (writers[shown], self._makers[shown]) if shown else (itself, node)
        if isinstance(op, (Collective, Output, Assign)):
            self._moved[node] = itself.union(*(writers[arg] for arg in node.args))
        if isinstance(op, Collective) and op.pattern.kind == "all_gather":
            # Its producers may have written straight into the result.
            for arg, result in zip(node.args, node.results):
                writers[result] = itself | {self._makers[arg]}
        elif isinstance(op, Variable):
            self._variables[op.key] = node.results[0], node, itself
        elif isinstance(op, Input):
            self._inputs[op.key] = node
        elif isinstance(op, Output):
            self._outputs[op.key] = node
        elif isinstance(op, Assign):
            first = self._variables[op.key][1] if op.key in self._variables else None
            self._variables[op.key] = node.args[0], first, self._moved[node]

    def check(self, turn: Turn) -> None:
        part = self._lowered.ranks[turn.rank]
        if turn.run > 0:
            return
        for access in turn.accesses:
            self._check_bounds(turn, access)
        if turn.position == len(part.steps):
            self._user_turn(turn)
            return
        origin, computes = part.origins[turn.position], isinstance(part.steps[turn.position], Compute)
        assert origin is not None
        for access in turn.accesses:
            if access.writes:
                self._maps[access.ref.space].write(access.low, access.high, origin)
            else:
                writers = self._writers[origin.args[access.argument]] if computes else self._moved[origin]
                self._expect(turn, access, writers, "what it reads")

    def _check_bounds(self, turn: Turn, access: Access) -> None:
        space = access.ref.space
        if space.kind == VARIABLE:
            size = bytes_on(turn.rank, self._variables[space.name][0])
        else:
            size = self._lowered.sizes.get(space, 0)
        owner = self._first_of_host[turn.rank] if space.kind == SHARED else turn.rank
        if space.owner != owner or access.low < 0 or access.high > size:
            raise fault(self._lowered, turn.rank, turn.position, "an array lies outside this rank's memory")

    def _expect(self, turn: Turn, access: Access, writers: Writers, what: str) -> None:
        if not writers.issuperset(self._maps[access.ref.space].read(access.low, access.high)):
            raise fault(self._lowered, turn.rank, turn.position, f"{what} was overwritten or never written")

    def _user_turn(self, turn: Turn) -> None:
        rank, part = turn.rank, self._lowered.ranks[turn.rank]
        constants = [node for node in self._constants if bytes_on(rank, node.results[0])]
        given = [(node, step.outs[0]) for node, step in zip(constants, part.setup)]
        given += [(self._inputs[key], ref) for key, ref in part.inputs.items()]
        variables = [
            (Space(VARIABLE, rank, key), size, first, last)
            for key, (value, first, last) in self._variables.items()
            if (size := bytes_on(rank, value))
        ]
        if turn.tick:
            kept = [(node, ref) for node, ref in given if not (isinstance(node.op, Input) and node.op.donate)]
            self._expect_all(turn, [(frozenset([node]), ref) for node, ref in kept], "an input or a constant")
            for space, size, _, last in variables:
                if not last.issuperset(self._maps[space].read(0, size)):
                    raise fault(self._lowered, rank, turn.position, f'the variable "{space.name}" has the wrong value')
        for node, ref in given:
            for access in accesses((), (ref,)) if not turn.tick or isinstance(node.op, Input) else ():
                self._maps[ref.space].write(access.low, access.high, None if turn.tick else node)
        for space, size, first, _ in variables:
            self._maps[space].write(0, size, None if turn.tick else first)
        if turn.tick:
            outputs = [(self._moved[self._outputs[key]], ref) for key, ref in part.outputs.items()]
            self._expect_all(turn, outputs, "an output")

    def _expect_all(self, turn: Turn, expected: Iterable[tuple[Writers, Ref]], what: str) -> None:
        for writers, ref in expected:
            for access in accesses((ref,), ()):
                self._expect(turn, access, writers, what)
