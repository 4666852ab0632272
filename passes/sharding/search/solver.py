"""Find the cheapest strategies in a `Space`, at given prices.

A small space is solved whole. In a larger one, each move frees one mesh axis of every op at once and holds
the others, which keeps the tables small. Moves repeat until none gains.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from boxing.cost.topology import Topology
from boxing.ir import Node, Strategy
from boxing.layouts import Layout
from boxing.passes.sharding.search.elimination import Factor, Table, minimise
from boxing.passes.sharding.search.prices import Holding, Usage, inner_weight, value_usage, work_seconds
from boxing.passes.sharding.search.space import Link, Space

MAX_ROUNDS = 3
MAX_PAIRS = 20_000
"""Of a producer's and a reader's strategies, in a space that is solved whole."""
MAX_LINK_ENTRIES = 1 << 13
MAX_LINK_LAYOUTS = 20
MAX_LINK_CASES = 1500
"""Past these, a value's readers are priced one by one."""

Chosen = list[int]
"""For each variable, an index into its strategies."""
Domains = list[list[int]]
Wants = tuple[tuple[Layout, ...], ...]
"""For each strategy of a variable, the layouts in which it reads one value."""


class Solver:
    def __init__(self, space: Space, topology: Topology, rewards_splitting: bool = True) -> None:
        """Without `rewards_splitting`, a strategy gains nothing by doing less work than the one that it starts from."""
        self.space, self.topology, self.rewards_splitting = space, topology, rewards_splitting
        self._work = cache(self._work_seconds)
        self._axes = max(len(_long_axes(space, variable)) for variable in range(len(space.nodes)))

    def solve(self, prices: Usage, start: Chosen | None = None) -> Chosen:
        """Never dearer than `start`."""
        chosen = start or [0] * len(self.space.nodes)
        least, moves = self.cost(chosen, prices), self._moves()
        idle = 0
        for turn in range(MAX_ROUNDS * len(moves)):
            domains = moves[turn % len(moves)](chosen)
            factors, priced_exactly = self._factors(domains, prices, optimistic=turn < len(moves))
            idle += 1
            for cautious in False, True:
                values, exact = minimise(list(map(len, domains)), factors, cautious)
                found = [domain[value] for domain, value in zip(domains, values)]
                if (cost := self.cost(found, prices)) < least * (1 - 1e-12):
                    least, chosen, idle = cost, found, int(exact and priced_exactly)
                    break
                if exact:
                    break
            if exact and priced_exactly and all(map(lambda a, b: len(a) == len(b), domains, self.space.strategies)):
                break
            if idle >= len(moves) and turn >= len(moves):
                break
        return chosen

    def usage(self, chosen: Chosen) -> Usage:
        work = sum(self._work(variable, index) for variable, index in enumerate(chosen))
        parts = [[count * each for each in self.link_usage(link, chosen)] for link, count in self.space.links.items()]
        return Usage(*map(sum, zip(Usage(work), *parts)))

    def cost(self, chosen: Chosen, prices: Usage) -> float:
        strategies = self.space.strategies
        if any(strategies[a][chosen[a]].results != strategies[b][chosen[b]].args for a, b in self.space.same):
            return math.inf
        return sum(amount * price for amount, price in zip(self.usage(chosen), prices))

    def link_usage(self, link: Link, chosen: Chosen) -> Usage:
        strategies = self.space.strategies
        made = strategies[link.producer][chosen[link.producer]].results[link.result]
        wanted = [strategies[reader][chosen[reader]].args[at] for reader, at, _ in link.readers]
        if any(_needs_addends(made, layout) and not r.may_pend for r, layout in zip(link.readers, wanted)):
            return Usage(math.inf)
        return value_usage(link.value, made, tuple(dict.fromkeys(wanted)), self.topology)

    def strategies(self, chosen: Chosen) -> dict[Node, Strategy]:
        return {node: self.space.strategies[v][chosen[v]] for node, v in self.space.variable.items()}

    def _work_seconds(self, variable: int, index: int) -> float:
        space = self.space
        seconds = work_seconds(space.nodes[variable], space.strategies[variable][index], space.fused, self.topology)
        if index == 0 or self.rewards_splitting:
            return seconds * space.counts[variable]
        sending = inner_weight(space.nodes[variable], space.strategies[variable][0], self.topology)
        return max(seconds * space.counts[variable], self._work(variable, 0) - sending * space.counts[variable])

    def _moves(self) -> list[Callable[[Chosen], Domains]]:
        sizes = list(map(len, self.space.strategies))
        whole = partial(self._domains, lambda roles, current: True)
        if self._axes <= 1:
            return [whole]
        moves: list[Callable[[Chosen], Domains]] = []
        if sum(sizes[link.producer] * sizes[r.variable] for link in self.space.links for r in link.readers) < MAX_PAIRS:
            moves.append(whole)
        moves += [partial(self._domains, partial(_differ_only_on, axis)) for axis in range(self._axes)]
        # All the axes as one, which no series of gains on single axes need reach.
        return [*moves, partial(self._domains, lambda roles, current: len(set(roles)) <= 1)]

    def _domains(self, is_free: Callable[[Sequence[Hashable], Sequence[Hashable]], bool], chosen: Chosen) -> Domains:
        """The current strategy comes first in each."""
        domains = []
        for variable, (strategies, current) in enumerate(zip(self.space.strategies, chosen)):
            axes = _long_axes(self.space, variable)
            roles = [_roles(strategy, axes) for strategy in strategies]
            domains.append([current, *(i for i, r in enumerate(roles) if i != current and is_free(r, roles[current]))])
        return domains

    def _factors(self, domains: Domains, prices: Usage, optimistic: bool) -> tuple[list[Factor], bool]:
        """And whether they add up to the true cost."""
        factors = [
            Factor((variable,), np.array([self._work(variable, index) * prices.seconds for index in domain]))
            for variable, domain in enumerate(domains)
            if len(domain) > 1
        ]
        options = [[each[index] for index in domain] for each, domain in zip(self.space.strategies, domains)]
        for stored, assigned in self.space.same:
            differ = [[a.results != b.args for b in options[assigned]] for a in options[stored]]
            factors.append(_factor((stored, assigned), np.where(differ, math.inf, 0.0)))
        exact = True
        for link, count in self.space.links.items():
            made = tuple([strategy.results[link.result] for strategy in options[link.producer]])
            positions: dict[int, list[int]] = {}
            for reader, at, may_pend in link.readers:
                positions.setdefault(reader, []).append(at)
                wanted = tuple([strategy.args[at] for strategy in options[reader]])
                if not may_pend and any(layout.partial for layout in wanted):
                    factors.append(_factor((link.producer, reader), _no_new_addends(made, wanted)))
            wants = {r: tuple([tuple([s.args[at] for at in ats]) for s in options[r]]) for r, ats in positions.items()}
            table = _usage_table(link.value, made, tuple(wants.values()), self.topology)
            if table is not None:
                factors.append(_factor((link.producer, *wants), count * _priced(table, prices)))
            else:
                exact = False
                for variables, part in self._reader_by_reader(link, made, wants, optimistic):
                    factors.append(_factor(variables, count * _priced(part, prices)))
        return factors, exact

    def _reader_by_reader(
        self, link: Link, made: tuple[Layout, ...], wants: dict[int, Wants], optimistic: bool
    ) -> Iterator[tuple[tuple[int, ...], Table]]:
        """The readers that want a layout now, or if `optimistic` all that might, split its price."""
        sharers = Counter(w for each in wants.values() for w in dict.fromkeys(each if optimistic else each[:1]))
        alone = _pair_table(link.value, made, ((),), self.topology)
        yield (link.producer,), alone[:, 0]
        for reader, each in wants.items():
            shares = np.array([[1 / max(sharers[wanted], 1)] for wanted in each])
            yield (link.producer, reader), (_pair_table(link.value, made, each, self.topology) - alone) * shares


def _long_axes(space: Space, variable: int) -> tuple[int, ...]:
    return tuple([axis for axis, size in enumerate(space.mesh(variable).shape) if size > 1])


@lru_cache(maxsize=1 << 16)
def _roles(strategy: Strategy, axes: tuple[int, ...]) -> tuple[Hashable, ...]:
    """For each of these mesh axes, what it does to each operand."""
    operands = [
        {axis: split.dim for split in layout.splits for axis in split.axes} | dict(layout.partial)
        for layout in strategy.args + strategy.results
    ]
    return tuple([tuple([operand.get(axis) for operand in operands]) for axis in axes])


def _differ_only_on(axis: int, roles: Sequence[Hashable], current: Sequence[Hashable]) -> bool:
    return roles[:axis] == current[:axis] and roles[axis + 1 :] == current[axis + 1 :]


def _needs_addends(made: Layout, wanted: Layout) -> bool:
    return bool(wanted.partial) and not (made.mesh == wanted.mesh and set(wanted.partial) <= set(made.partial))


@lru_cache(maxsize=4096)
def _no_new_addends(made: tuple[Layout, ...], wanted: tuple[Layout, ...]) -> Table:
    return np.where([[_needs_addends(a, b) for b in wanted] for a in made], math.inf, 0.0)


def _priced(table: Table, prices: Usage) -> Table:
    """Term by term, since a dot product rounds differently on different processors."""
    return sum([table[..., kind] * price for kind, price in enumerate(prices)])  # type: ignore[return-value]


def _factor(variables: tuple[int, ...], table: Table) -> Factor:
    """From a table with a dim for each of `variables`, in any order. Tied nodes can make one appear twice."""
    scope = sorted(set(variables))
    operands: list[Any] = [table, [scope.index(v) for v in variables], list(range(len(scope)))]
    return Factor(tuple(scope), np.einsum(*operands))


@lru_cache(maxsize=4096)
def _pair_table(value: Holding, made: tuple[Layout, ...], wants: Wants, topology: Topology) -> Table:
    return np.array([[value_usage(value, layout, wanted, topology) for wanted in wants] for layout in made])


@lru_cache(maxsize=2048)
def _usage_table(
    value: Holding, made: tuple[Layout, ...], readers: tuple[Wants, ...], topology: Topology
) -> Table | None:
    """A `Usage` for each strategy of the producer and of every reader, or None if there are too many."""
    if len(readers) == 1:
        return _pair_table(value, made, readers[0], topology)
    layouts = list(dict.fromkeys(layout for wants in readers for wanted in wants for layout in wanted))
    entries = len(made) * math.prod(map(len, readers))
    if entries > MAX_LINK_ENTRIES or len(layouts) > MAX_LINK_LAYOUTS or len(readers) > MAX_LINK_LAYOUTS:
        return None
    # Only the set of wanted layouts matters, and as bits the few distinct sets are quick to find.
    bits, sets = {layout: 1 << bit for bit, layout in enumerate(layouts)}, np.zeros((), np.int64)
    for wants in readers:
        sets = sets[..., None] | np.array([sum({bits[layout] for layout in wanted}) for wanted in wants])
    distinct, where = np.unique(sets, return_inverse=True)
    if len(distinct) * len(set(made)) > MAX_LINK_CASES:
        return None
    cases = tuple([tuple([layout for layout in layouts if bits[layout] & mask]) for mask in distinct.tolist()])
    return _pair_table(value, made, cases, topology)[:, where.reshape(sets.shape)]
