"""Keep a program within a budget by dropping values and making them again, the cheapest first.

One sweep follows the program with a count of each stage's bytes. Where that passes the budget, it drops the value
with the least cost for each byte and step saved, as in dynamic tensor rematerialisation (Kirisame et al., 2021),
but knowing each value's next use. A value's cost includes that of the dropped ones next to it, so the values that
stay are spread evenly along a chain of layers. Gathering again and computing again compete at their predicted times.
"""

from __future__ import annotations

import heapq
from bisect import bisect_left
from collections import Counter

from boxing.cost.model import Topology, is_view
from boxing.ir import Node, Program, Value
from boxing.ir.structure import Assign, Sink
from boxing.passes.memory.rematerialize import Rematerializer, is_repeatable
from boxing.passes.scheduling.micro_batches import Stage, stage_on
from boxing.passes.scheduling.topological import assumed_seconds
from boxing.passes.simplify.dead_code import remove_dead_code
from boxing.schedule.collective import Collective

LONGEST_CHAIN = 128
"""A value that takes more steps than this to make again is kept."""
MOST_REPEATS = 4
"""Of one computation. It bounds the plan's length where the budget can't be met."""
SMALLEST_SHARE = 1e-5
"""Of the budget. Smaller values are held for as long as they may be of use."""


def evict(program: Program, budget: int, topology: Topology, may_gather: bool, may_compute: bool) -> Program:
    """`budget` is in bytes a rank. It is an aim: where nothing can be dropped, the sweep goes on above it."""
    return remove_dead_code(_Sweep(program, budget, topology, may_gather, may_compute).run())


def counted_peak(program: Program) -> int:
    """The least budget at which `evict` drops nothing."""
    sweep = _Sweep(program, 0, Topology(), may_gather=False, may_compute=False)
    sweep.run()
    return sweep.peak


def nearest_fit(program: Program, budget: int, topology: Topology) -> tuple[int, Program]:
    """The first of `budget` and its doublings that a sweep keeps within twice over, with the program that it gives."""
    while True:
        sweep = _Sweep(program, budget, topology, may_gather=True, may_compute=True)
        evicted = sweep.run()
        if sweep.peak <= 2 * budget:
            return budget, remove_dead_code(evicted)
        budget *= 2


class _Sweep:
    """Memory is counted by roots, the values that are not views."""

    def __init__(self, program: Program, budget: int, topology: Topology, may_gather: bool, may_compute: bool) -> None:
        # networkx takes longer to import than a small plan takes to compile.
        from networkx.utils import UnionFind

        self.program, self.budget, self.topology = program, budget, topology
        self.may_gather, self.may_compute = may_gather, may_compute
        self.copier = Rematerializer(program)
        self.producer = self.copier.links.producer
        self.root: dict[Value, Value] = {}
        self.aliases: dict[Value, list[Value]] = {}
        self.uses: dict[Value, list[int]] = {}
        self.size: dict[Value, int] = {}
        self.lasting: set[Value] = set()
        """Inputs, constants and whatever leaves the program."""
        for index, node in enumerate(program):
            self._note(index, node)
        self.now = self.peak = 0
        self.live: Counter[Stage] = Counter()
        self.held = {node.results[0] for node in program if not node.args and not is_repeatable(node)}
        for value in self.held:
            self.live[_stage(value)] += self.size[value]
        self.needed: Counter[Value] = Counter()
        """How many of the steps that are about to run read each root."""
        self.candidates: dict[Stage, list[tuple[float, int, Value]]] = {}
        self.offers: dict[Value, int] = {}
        """The number of each root's latest entry among the candidates."""
        self.offered = 0
        self.seconds: dict[Node, float] = {}
        self.owed: dict[Node, int] = {}
        """The nodes that must run again, each with its member of `groups`."""
        self.groups, self.group_seconds = UnionFind(), list[float]()
        """Owed nodes that touch form a group, which is made again in one piece."""

    def _note(self, index: int, node: Node) -> None:
        if node.results and is_view(node):
            root = self.root[node.results[0]] = self.root[node.args[0]]
            self.aliases[root].append(node.results[0])
        else:
            for result in node.results:
                self.root[result], self.aliases[result], self.uses[result] = result, [result], []
                self.size[result] = result.shard_bytes
                if not node.args and not is_repeatable(node):
                    self.lasting.add(result)
        for arg in node.args:
            root = self.root[arg]
            self.uses[root].append(index)
            if isinstance(node.op, Assign) and root not in self.lasting:
                self.size[root] = 0  # It takes its variable's place.
            if isinstance(node.op, Sink):
                self.lasting.add(root)

    def run(self) -> Program:
        for index, node in enumerate(self.program):
            self.now = index
            steps, round_ = [*self.copier.missing_for(node), node], self.copier.next_round()
            self.needed.update(self.root[arg] for step in steps for arg in step.args)
            for step in steps:
                self._run(step, round_)
        return tuple(self.copier.nodes)

    def _run(self, node: Node, round_: int) -> None:
        read = [self.root[arg] for arg in node.args]
        made = [result for result in node.results if self.root[result] is result and result not in self.held]
        if made:
            stage = _stage(made[0])
            size = sum(self.size[result] for result in made)
            spent = [root for root in read if self.needed[root] == 1 and self._is_spent(root)]
            reused = min(max(map(self.size.__getitem__, spent), default=0), size) if node.op.elementwise else 0
            self._make_room(stage, size - reused)
            self.peak = max(self.peak, self.live[stage] + size - reused)
            self.live[stage] += size
            self.held.update(made)
        self.copier.emit(node, round_)
        if node in self.owed:
            self.group_seconds[self.groups[self.owed.pop(node)]] -= self._seconds(node)
        self.needed.subtract(read)
        for root in dict.fromkeys(read + made):
            if self.needed[root] or root in self.lasting:
                continue
            if self._is_spent(root):
                self._free(root)
            elif self.size[root] > SMALLEST_SHARE * self.budget and self._may_repeat(self.producer[root]):
                self._offer(root, self._seconds(self.producer[root]))

    def _is_spent(self, root: Value) -> bool:
        return root not in self.lasting and (not self.uses[root] or self.uses[root][-1] <= self.now)

    def _next_use(self, root: Value) -> int:
        return self.uses[root][bisect_left(self.uses[root], self.now + 1)]

    def _free(self, root: Value) -> None:
        if root not in self.held:
            return
        self.held.remove(root)
        self.live[_stage(root)] -= self.size[root]
        self.offers.pop(root, None)
        if not self._stays_at_hand(root):
            for alias in self.aliases[root]:
                self.copier.drop(alias)

    def _stays_at_hand(self, root: Value) -> bool:
        """Whether a repeat reads the value itself even after its last use, and so keeps it alive."""
        return self.size[root] <= SMALLEST_SHARE * self.budget or not self._is_allowed(self.producer[root])

    def _is_allowed(self, node: Node) -> bool:
        allowed = self.may_gather if isinstance(node.op, Collective) else self.may_compute or node.op.only_converts
        return allowed and is_repeatable(node)

    def _may_repeat(self, node: Node) -> bool:
        is_bounded = isinstance(node.op, Collective) or self.copier.times_made(node) <= MOST_REPEATS
        return self._is_allowed(node) and is_bounded

    def _seconds(self, node: Node) -> float:
        if node not in self.seconds:
            self.seconds[node] = assumed_seconds(node, self.topology)
        return self.seconds[node]

    def _score(self, root: Value, seconds: float) -> float:
        return seconds / (self.size[root] * (self._next_use(root) - self.now))

    def _offer(self, root: Value, seconds: float) -> None:
        self.offers[root] = self.offered = self.offered + 1
        heapq.heappush(self.candidates.setdefault(_stage(root), []), (self._score(root, seconds), self.offered, root))

    def _make_room(self, stage: Stage, size: int) -> None:
        """Scores mostly rise as the sweep goes on, so only the lowest needs to be worked out afresh."""
        heap, fresh = self.candidates.get(stage), set[Value]()
        while heap and self.live[stage] + size > self.budget:
            _, number, root = heapq.heappop(heap)
            if self.offers.get(root) != number or self.needed[root] or not (chain := self._chain(root)):
                continue
            groups = self._groups_beside(chain)
            own = sum(self._seconds(node) for node in chain if node not in self.owed)
            seconds = own + sum(self.group_seconds[group] for group in groups)
            if root not in fresh and heap and self._score(root, seconds) > heap[0][0]:
                fresh.add(root)
                self._offer(root, seconds)
                continue
            member = len(self.group_seconds)
            self.group_seconds.append(0.0)
            self.groups.union(member, *groups)
            self.group_seconds[self.groups[member]] = seconds
            self.owed |= dict.fromkeys(chain, member)
            self._free(root)
            fresh.clear()

    def _chain(self, root: Value) -> list[Node]:
        """The nodes that would make it again from what is there at its next use, or none if it must stay."""
        when, chain, extended = self._next_use(root), {self.producer[root]: None}, set[Value]()
        unvisited = list(chain)
        while unvisited:
            for source in (self.root[arg] for arg in unvisited.pop().args):
                maker = self.producer[source]
                if source in self.lasting or self.uses[source][-1] >= when or maker in chain:
                    continue
                if self._stays_at_hand(source):
                    extended.add(source)
                    continue
                if len(chain) == LONGEST_CHAIN or not self._may_repeat(maker):
                    return []
                chain[maker] = None
                unvisited.append(maker)
        return list(chain) if sum(self.size[source] for source in extended) < self.size[root] else []

    def _groups_beside(self, chain: list[Node]) -> list[int]:
        consumers = self.copier.links.consumers
        makers = [self.producer[self.root[arg]] for node in chain for arg in node.args]
        readers = [each for result in chain[0].results for alias in self.aliases[result] for each in consumers[alias]]
        return list(
            dict.fromkeys(self.groups[self.owed[node]] for node in chain + makers + readers if node in self.owed)
        )


def _stage(value: Value) -> Stage:
    return stage_on(value.layout.mesh)
