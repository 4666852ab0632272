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

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import chain, islice, product
from operator import itemgetter
from typing import Any, TypeVar

from boxing.cost.model import Topology
from boxing.errors import LayoutError
from boxing.ir import Node, Program, Spec, Strategy, Value
from boxing.ir.op import strategies_of
from boxing.ir.program import link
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


# A step of a sweep depends only on the three kinds of state below. There is one object for each distinct state, so
# where a program repeats itself, a step is a look-up by identity.


@dataclass(eq=False)
class _Supply:
    """What making a value in each layout would cost."""

    table: tuple[tuple[Layout, float], ...]
    seeds: tuple[Layout, ...]


@dataclass(eq=False)
class _Demand:
    """How many of a value's readers want it in each layout, and how many have not decided."""

    layouts: tuple[Layout, ...]
    counts: tuple[int, ...]
    undecided: int


@dataclass(eq=False)
class _Kind:
    """Nodes that the search can't tell apart."""

    node: Node
    """One of them."""
    axes: WorkAxes | None
    weights: SplitWeights | None
    own_costs: dict[Strategy, float] = field(default_factory=dict)
    """Each strategy's own small cost, apart from its boxings."""


@dataclass(eq=False)
class _Decision:
    kind: _Kind
    candidates: tuple[Strategy, ...] = ()
    combinations: tuple[Given, ...] = ()
    chosen: Strategy | None = None


State = TypeVar("State", _Supply, _Demand, _Decision)


class _Search:
    def __init__(
        self, program: Program, topology: Topology, parallel: dict[Node, WorkAxes], guarded: dict[Node, SplitWeights]
    ) -> None:
        self.rules = rules = _Rules(topology)
        readers = link(program).consumers
        self.supply: dict[Value, _Supply] = dict.fromkeys(readers, rules.state(_Supply, (), ()))
        self.demand = {value: rules.state(_Demand, (), (), len(each)) for value, each in readers.items()}
        self.fixed: dict[Node, _Decision] = {}
        self.open: dict[Node, _Decision] = {}
        starts: dict[tuple[object, ...], _Decision] = {}
        for node in program:
            key = node.form, parallel.get(node), guarded.get(node), *map(node.args.index, node.args)
            if key not in starts:
                starts[key] = _Decision(_Kind(node, parallel.get(node), guarded.get(node)))
            if (strategy := fixed_strategy(node)) and (not isinstance(node.op, To) or node.op.pinned):
                self.fixed[node], demands = rules.commit(starts[key], strategy, [self.demand[a] for a in node.args])
                self.demand.update(zip(node.args, demands))
                for result, layout in zip(node.results, strategy.results):
                    self.supply[result] = rules.state(_Supply, ((layout, 0.0),), (layout,))
            else:
                self.open[node] = starts[key]

    def run(self) -> tuple[float, dict[Node, Strategy]]:
        """The best round's strategies, and the cost of their boxings."""
        tabulate, choose, costs = cache(self.rules.tabulate), cache(self.rules.choose), cache(self.rules.costs)
        decisions, supply, demand = self.open, self.supply.__getitem__, self.demand.__getitem__
        chosen = {node: each.chosen for node, each in self.fixed.items() if each.chosen}
        best = float("inf"), 0.0, chosen
        for _ in range(MAX_ROUNDS):
            for node, decision in decisions.items():
                decisions[node], made = tabulate(decision, *map(supply, node.args), *map(demand, node.args))
                self.supply.update(zip(node.results, made))
            for node, decision in reversed(decisions.items()):
                args = node.args
                decisions[node], wanted = choose(decision, *map(supply, args), *map(demand, args + node.results))
                self.demand.update(zip(args, wanted))
            decided = [*self.fixed.items(), *reversed(decisions.items())]
            before, chosen = chosen, {node: each.chosen for node, each in decided if each.chosen}
            if chosen == before:
                break
            boxings, own = map(sum, zip(*[costs(each, *map(demand, node.results)) for node, each in decided]))
            if boxings + own < best[0]:
                best = boxings + own, boxings, chosen
        return best[1:]


class _Rules:
    """The steps of the search, as pure functions of states."""

    def __init__(self, topology: Topology) -> None:
        self.topology = topology
        self._states: dict[tuple[Any, ...], Any] = {}
        self._least_costs: dict[tuple[Spec, _Supply, tuple[Layout, ...]], float] = {}

    def state(self, kind: type[State], *fields: Any) -> State:
        found: State = self._states.get((kind, fields)) or self._states.setdefault((kind, fields), kind(*fields))
        return found

    def tabulate(self, decision: _Decision, *states: Any) -> tuple[_Decision, Sequence[_Supply]]:
        """From the arguments' supplies and demands, the results' supplies."""
        node = decision.kind.node
        supplies, demands = states[: len(node.args)], states[len(node.args) :]
        natural, combinations = _natural_strategies(node, supplies, demands)
        if not natural:
            return decision, ()
        candidates = self._considered(decision.kind, decision.candidates, natural)
        decision = self.state(_Decision, decision.kind, candidates, combinations, decision.chosen)
        costs = self._upstream_costs(decision, supplies, demands)
        ranked, least = sorted(zip(costs, candidates), key=itemgetter(0)), min(costs)
        made = []
        for index in range(len(node.results)):
            table: dict[Layout, float] = {}
            for cost, strategy in ranked:
                table.setdefault(strategy.results[index], cost - least)
            # Only layouts that keep the user's splits may seed others, or replication would spread.
            reachable = {strategy.results[index] for strategy in natural}
            seeds = [layout for layout in table if layout in reachable][:MAX_SEEDS]
            made.append(self.state(_Supply, tuple(table.items()), tuple(seeds)))
        return decision, made

    def choose(self, decision: _Decision, *states: Any) -> tuple[_Decision, Sequence[_Demand]]:
        """From the arguments' supplies and demands and the results' demands, the arguments' new demands."""
        kind, candidates, count = decision.kind, decision.candidates, len(decision.kind.node.args)
        if not candidates:
            return decision, ()
        supplies, demands, later = states[:count], states[count : 2 * count], states[2 * count :]
        for wish in later[0].layouts[:MAX_SEEDS] if later else ():
            candidates = self._considered(kind, candidates, _wished_strategies(decision, wish))
        decision = _Decision(kind, candidates, decision.combinations, decision.chosen)
        if len(candidates) == 1:
            return self.commit(decision, candidates[0], demands)
        upstream = self._upstream_costs(decision, supplies, demands)
        costs = [cost + self._downstream_cost(kind.node, each, later) for cost, each in zip(upstream, candidates)]
        return self.commit(decision, candidates[costs.index(min(costs))], demands)

    def costs(self, decision: _Decision, *later: _Demand) -> tuple[float, float]:
        """Of the results' boxings, and of the chosen strategy itself."""
        if (chosen := decision.chosen) is None:
            return 0.0, 0.0
        own = decision.kind.own_costs[chosen] if decision.candidates else 0.0
        return self._downstream_cost(decision.kind.node, chosen, later), own

    def commit(
        self, decision: _Decision, strategy: Strategy, demands: Sequence[_Demand]
    ) -> tuple[_Decision, Sequence[_Demand]]:
        args, previous = decision.kind.node.args, decision.chosen
        decided = self.state(_Decision, decision.kind, decision.candidates, decision.combinations, strategy)
        if previous == strategy:
            return decided, ()
        wanted = {arg: dict(zip(each.layouts, each.counts)) for arg, each in zip(args, demands)}
        for arg, layout in dict.fromkeys(zip(args, previous.args if previous else ())):
            wanted[arg][layout] -= 1
            if not wanted[arg][layout]:
                del wanted[arg][layout]
        for arg, layout in dict.fromkeys(zip(args, strategy.args)):
            wanted[arg][layout] = wanted[arg].get(layout, 0) + 1
        return decided, [
            self.state(_Demand, tuple(wanted[arg]), tuple(wanted[arg].values()), each.undecided - (previous is None))
            for arg, each in zip(args, demands)
        ]

    def _considered(self, kind: _Kind, known: Sequence[Strategy], new: Sequence[Strategy]) -> tuple[Strategy, ...]:
        """Only those that undo fewest of the user's splits are kept."""
        candidates = tuple(dict.fromkeys([*known, *new]))
        for strategy in candidates[len(known) :]:
            if strategy not in kind.own_costs:
                tie_breaker = _tie_breaker(kind.node, strategy) / self.topology.bandwidth
                kind.own_costs[strategy] = tie_breaker + inner_weight(kind.node, strategy, self.topology)
        if kind.axes is None and kind.weights is None:
            return candidates
        violations = [_violations(kind, strategy) for strategy in candidates]
        fewest = min(violations)
        return tuple([strategy for strategy, each in zip(candidates, violations) if each == fewest])

    def _upstream_costs(
        self, decision: _Decision, supplies: Sequence[_Supply], demands: Sequence[_Demand]
    ) -> list[float]:
        """For each candidate, its own cost and that of having its arguments ready."""
        args, candidates, own_costs = decision.kind.node.args, decision.candidates, decision.kind.own_costs
        if len(candidates) == 1:
            return [own_costs[candidates[0]]]
        own = dict.fromkeys(zip(args, decision.chosen.args) if decision.chosen else ())
        needs = [dict.fromkeys(zip(args, strategy.args)) for strategy in candidates]
        prices = dict.fromkeys(chain(*needs), 0.0)
        for arg, (supply, demand) in dict(zip(args, zip(supplies, demands))).items():
            if not supply.table:
                continue
            others = tuple([w for w, count in zip(demand.layouts, demand.counts) if count > ((arg, w) in own)])
            without, payers = self._least_cost(arg.spec, supply, others), max(demand.undecided, 1)
            for value, layout in prices:
                if value is arg and layout not in others:
                    prices[arg, layout] = (self._least_cost(arg.spec, supply, (*others, layout)) - without) / payers
        return [own_costs[strategy] + sum(map(prices.__getitem__, each)) for strategy, each in zip(candidates, needs)]

    def _least_cost(self, spec: Spec, supply: _Supply, demands: tuple[Layout, ...]) -> float:
        if not demands:
            return 0.0
        if (least := self._least_costs.get((spec, supply, demands))) is None:
            least = min([cost + fan_out(spec, at, demands, self.topology).weight for at, cost in supply.table])
            self._least_costs[spec, supply, demands] = least
        return least

    def _downstream_cost(self, node: Node, strategy: Strategy, later: Sequence[_Demand]) -> float:
        made = zip(node.results, strategy.results, later)
        return sum([fan_out(value.spec, layout, each.layouts, self.topology).weight for value, layout, each in made])


def _seeds_of(value: Value, supply: _Supply, demand: _Demand) -> list[Layout]:
    """Its own seeds, and one layout that another reader needs anyway, if that is split as finely."""
    seeds = supply.seeds
    shared = [w for w in demand.layouts if seeds and w not in seeds and as_fine(w, seeds[0], value.spec)]
    return [*seeds, *shared[:1]]


def _natural_strategies(
    node: Node, supplies: Sequence[_Supply], demands: Sequence[_Demand]
) -> tuple[list[Strategy], tuple[Given, ...]]:
    """Those that follow from the arguments' seeds, and the combinations of seeds that were tried."""
    if isinstance(node.op, Sink):
        return [Strategy((seed.without_partial(),), ()) for seed in supplies[0].seeds], ()
    seeds = list(map(_seeds_of, node.args, supplies, demands))
    if isinstance(node.op, To):
        return _soft_boxing(node, seeds[0]), ()
    if not any(seeds):
        return [], ()
    options: list[list[Layout | None]] = [[*each] or [None] for each in seeds]
    if len(options) <= 3:
        combinations = list(islice(product(*options), MAX_COMBINATIONS))
    else:
        combinations = [tuple(o[min(i, len(o) - 1)] for o in options) for i in range(max(map(len, options)))]
    specs = node.specs
    natural = [strategy for given in combinations for strategy in strategies_of(node.op, specs, given)]
    if not natural:
        raise LayoutError(f"{node.op.name} has no way to run on {combinations[0]}. Check its rule.", node.source)
    return natural, tuple(combinations[:MAX_SEEDS])


def _wished_strategies(decision: _Decision, wish: Layout) -> list[Strategy]:
    node = decision.kind.node
    if isinstance(node.op, To):
        return _soft_boxing(node, [wish])
    wish, specs = wish.without_partial(), node.specs
    return [strategy for given in decision.combinations for strategy in strategies_of(node.op, specs, given, wish)]


def _violations(kind: _Kind, strategy: Strategy) -> tuple[bool, int]:
    """Whether it repeats a product on several ranks, which is the worse, and how many weights it gathers."""
    repeats = kind.axes is not None and not kind.axes <= work_axes(strategy)
    return repeats, kind.weights.gathered_by(strategy) if kind.weights else 0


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
