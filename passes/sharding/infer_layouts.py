"""Choose every op's layouts by cost, looking both ways.

A sweep forwards tabulates, for each value, what making it in each layout would cost. A sweep
backwards then picks each op's strategy, knowing what its readers want. An op pays only for what
its demand adds to the demands of a value's other readers, so a shared boxing is paid for once;
while readers are undecided, they split the price. The sweeps repeat, and the best round wins.
That is quick, and sees only layouts near those at hand. Where the boxings that it leaves take long
enough to matter, `search/improve.py` then tries every strategy.

The user's boxings are soft: one may leave its value as it lies, if that is at least as finely
split as was asked. So pending reductions travel through linear ops and gathers through
elementwise ones, until they are cheapest to do or are not needed at all.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice, product

from boxing.cost.model import Topology
from boxing.errors import LayoutError
from boxing.ir import Node, Program, Strategy, Value
from boxing.ir.op import strategies_of
from boxing.ir.structure import Sink, To
from boxing.layouts import PICK, Layout
from boxing.layouts.volumes import largest_shard
from boxing.passes.sharding.propagate import Choices, fixed_strategy
from boxing.passes.sharding.route_search import fan_out
from boxing.passes.sharding.search.improve import improve
from boxing.passes.sharding.search.prices import inner_weight
from boxing.passes.sharding.split_guards import (
    SplitWeights,
    WorkAxes,
    as_fine,
    parallel_products,
    split_weights,
    work_axes,
)

MAX_ROUNDS = 4
MAX_SEEDS = 3
"""Layouts of one value from which its readers' strategies are derived."""
MAX_COMBINATIONS = 9
WEIGHT_PREFERENCE = 1.5

# Ties between equal communication go to less work a rank, and then to what the user wrote.
WORK_SHARE = 1e-5
DEVIATION_SHARE = 1e-8

Given = tuple[Layout | None, ...]


def infer_layouts(program: Program, topology: Topology) -> Iterator[Choices]:
    """Choices to try, the preferred one first.

    A product stays shared among the ranks that share it as written, and a split weight is never gathered for
    one that runs without that. Where either a weight or an activation must move, weights stay put unless
    that costs `WEIGHT_PREFERENCE` times more.
    """
    weights = split_weights(program)
    search = partial(_Search, program, topology, parallel_products(program))
    cost, cheapest = search({node: each for node, each in weights.items() if not each.contested}).run()
    found = [cheapest]
    if any(each.contested and each.gathered_by(cheapest[node]) for node, each in weights.items()):
        other_cost, keeping = search(weights).run()
        if other_cost <= WEIGHT_PREFERENCE * cost and _gathers(weights, keeping) < _gathers(weights, cheapest):
            found.insert(0, keeping)
    if improved := improve(program, found[0], weights, topology):
        yield Choices(improved)
    yield from map(Choices, found)


def _gathers(weights: dict[Node, SplitWeights], chosen: dict[Node, Strategy]) -> int:
    return sum(each.gathered_by(chosen[node]) for node, each in weights.items())


class _Search:
    def __init__(
        self, program: Program, topology: Topology, parallel: dict[Node, WorkAxes], guarded: dict[Node, SplitWeights]
    ) -> None:
        self.program, self.topology, self.parallel, self.guarded = program, topology, parallel, guarded
        self.chosen: dict[Node, Strategy] = {}
        self.candidates: dict[Node, dict[Strategy, float]] = {}
        """Each strategy's own small cost, apart from its boxings."""
        self.combinations: dict[Node, list[Given]] = {}
        self.tables: dict[Value, dict[Layout, float]] = {}
        self.seeds: dict[Value, list[Layout]] = {}
        self.wanted: dict[Value, Counter[Layout]] = {r: Counter() for node in program for r in node.results}
        self.undecided = Counter(arg for node in program for arg in dict.fromkeys(node.args))
        self.fixed: dict[Node, Strategy] = {}
        for node in program:
            if (strategy := fixed_strategy(node)) and (not isinstance(node.op, To) or node.op.pinned):
                self.fixed[node] = strategy
                self._commit(node, strategy)

    def run(self) -> tuple[float, dict[Node, Strategy]]:
        """The best round's strategies, and the cost of their boxings."""
        best = float("inf"), 0.0, self.chosen
        for _ in range(MAX_ROUNDS):
            before = dict(self.chosen)
            self.tabulate()
            self.choose()
            if self.chosen == before:
                break
            boxings = sum(self._downstream_cost(node, strategy) for node, strategy in self.chosen.items())
            own = sum(self.candidates[node][s] for node, s in self.chosen.items() if node not in self.fixed)
            if boxings + own < best[0]:
                best = boxings + own, boxings, dict(self.chosen)
        return best[1:]

    def tabulate(self) -> None:
        for node in self.program:
            if node in self.fixed:
                for result, layout in zip(node.results, self.fixed[node].results):
                    self.tables[result], self.seeds[result] = {layout: 0.0}, [layout]
                continue
            natural = self._natural_strategies(node)
            if not natural:
                continue
            self._consider(node, natural)
            costs = self._upstream_costs(node)
            least = min(costs.values())
            for index, result in enumerate(node.results):
                table = self.tables[result] = {}
                for strategy in sorted(costs, key=costs.__getitem__):
                    table.setdefault(strategy.results[index], costs[strategy] - least)
                # Only layouts that keep the user's splits may seed others, or replication would spread.
                reachable = {strategy.results[index] for strategy in natural}
                self.seeds[result] = [layout for layout in table if layout in reachable][:MAX_SEEDS]

    def choose(self) -> None:
        for node in reversed(self.program):
            if node not in self.candidates:
                continue
            for wish in islice(self.wanted[node.results[0]], MAX_SEEDS) if node.results else ():
                self._consider(node, self._wished_strategies(node, wish))
            if len(self.candidates[node]) == 1:
                (best,) = self.candidates[node]
            else:
                costs = self._upstream_costs(node)
                best = min(costs, key=lambda strategy: costs[strategy] + self._downstream_cost(node, strategy))
            self._commit(node, best)

    def _seeds_of(self, value: Value) -> list[Layout]:
        """Its own seeds, and one layout that another reader needs anyway, if that is split as finely."""
        seeds = self.seeds.get(value, [])
        shared = [w for w in self.wanted[value] if seeds and w not in seeds and as_fine(w, seeds[0], value.spec)]
        return seeds + shared[:1]

    def _natural_strategies(self, node: Node) -> list[Strategy]:
        seeds = [self._seeds_of(arg) for arg in node.args]
        if isinstance(node.op, Sink):
            return [Strategy((seed.without_partial(),), ()) for seed in self.seeds[node.args[0]]]
        if isinstance(node.op, To):
            return _soft_boxing(node, seeds[0])
        if not any(seeds):
            return []
        options: list[list[Layout | None]] = [[*each] or [None] for each in seeds]
        if len(options) <= 3:
            combinations = list(islice(product(*options), MAX_COMBINATIONS))
        else:
            combinations = [tuple(o[min(i, len(o) - 1)] for o in options) for i in range(max(map(len, options)))]
        self.combinations[node] = combinations
        specs = node.specs
        natural = [strategy for given in combinations for strategy in strategies_of(node.op, specs, given)]
        if not natural:
            raise LayoutError(f"{node.op.name} has no way to run on {combinations[0]}. Check its rule.", node.source)
        return natural

    def _wished_strategies(self, node: Node, wish: Layout) -> list[Strategy]:
        if isinstance(node.op, To):
            return _soft_boxing(node, [wish])
        wish, specs = wish.without_partial(), node.specs
        return [s for given in self.combinations[node][:MAX_SEEDS] for s in strategies_of(node.op, specs, given, wish)]

    def _consider(self, node: Node, strategies: Iterable[Strategy]) -> None:
        """Only those that undo fewest of the user's splits are kept."""
        known = self.candidates.setdefault(node, {})
        for strategy in strategies:
            if strategy not in known:
                known[strategy] = _tie_breaker(node, strategy) / self.topology.bandwidth
                known[strategy] += inner_weight(node, strategy, self.topology)
        if node in self.guarded or node in self.parallel:
            violations = {strategy: self._violations(node, strategy) for strategy in known}
            fewest = min(violations.values())
            self.candidates[node] = {strategy: known[strategy] for strategy in known if violations[strategy] == fewest}

    def _violations(self, node: Node, strategy: Strategy) -> tuple[bool, int]:
        """Whether it repeats a product on several ranks, which is the worse, and how many weights it gathers."""
        repeats = node in self.parallel and not self.parallel[node] <= work_axes(strategy)
        return repeats, self.guarded[node].gathered_by(strategy) if node in self.guarded else 0

    def _upstream_costs(self, node: Node) -> dict[Strategy, float]:
        """For each candidate, the cost of having its arguments ready."""
        candidates = self.candidates[node]
        if len(candidates) == 1:
            return candidates
        current = self.chosen.get(node)
        own = dict.fromkeys(zip(node.args, current.args) if current else ())
        prices: dict[tuple[Value, Layout], float] = {}
        for arg in dict.fromkeys(node.args):
            if arg not in self.tables:
                continue
            others = tuple([w for w, count in self.wanted[arg].items() if count > ((arg, w) in own)])
            without = self._least_cost(arg, others)
            payers = max(self.undecided[arg], 1)
            for layout in {s.args[i]: None for s in candidates for i, each in enumerate(node.args) if each is arg}:
                if layout not in others:
                    prices[arg, layout] = (self._least_cost(arg, (*others, layout)) - without) / payers
        return {
            strategy: cost + sum([prices.get(need, 0.0) for need in dict.fromkeys(zip(node.args, strategy.args))])
            for strategy, cost in candidates.items()
        }

    def _least_cost(self, value: Value, demands: tuple[Layout, ...]) -> float:
        if not demands:
            return 0.0
        table = self.tables[value].items()
        return min([cost + fan_out(value.spec, layout, demands, self.topology).weight for layout, cost in table])

    def _downstream_cost(self, node: Node, strategy: Strategy) -> float:
        made = zip(node.results, strategy.results)
        return sum([fan_out(v.spec, layout, tuple(self.wanted[v]), self.topology).weight for v, layout in made])

    def _commit(self, node: Node, strategy: Strategy) -> None:
        previous = self.chosen.get(node)
        if previous == strategy:
            return
        self.chosen[node] = strategy
        if previous is None:
            self.undecided.subtract(set(node.args))
        for arg, layout in dict.fromkeys(zip(node.args, previous.args if previous else ())):
            self.wanted[arg][layout] -= 1
            if not self.wanted[arg][layout]:
                del self.wanted[arg][layout]
        for arg, layout in dict.fromkeys(zip(node.args, strategy.args)):
            self.wanted[arg][layout] += 1


def _soft_boxing(node: Node, alternatives: Iterable[Layout]) -> list[Strategy]:
    written = fixed_strategy(node)
    assert written is not None
    allowed = [layout for layout in alternatives if as_fine(layout, written.args[0], node.args[0].spec)]
    return [written, *(Strategy((layout,), (layout,)) for layout in allowed)]


def _tie_breaker(node: Node, strategy: Strategy) -> float:
    """A small cost, in bytes, that decides between strategies with equal communication."""
    operands = zip(node.args + node.results, strategy.args + strategy.results)
    work = sum([largest_shard(layout, value.shape) * value.dtype.itemsize for value, layout in operands])
    if isinstance(node.op, To):
        return work * DEVIATION_SHARE * (strategy != fixed_strategy(node))
    # Picks lose nothing by staying pending, and a sum of them can share a collective with other sums.
    carries = any(kind != PICK for layout in strategy.args for _, kind in layout.partial)
    return work * (WORK_SHARE + DEVIATION_SHARE * carries)
