"""Finds the passes of loops in a trace, so that one plan serves them all.

A trace is cut before every call that is an anchor. Anchors depend only on the calls, so all ranks learn the same.
"""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence

from boxing.frontend.traces.versions import Entry, Version

SHORT = 64
"""A stretch of fewer calls is compiled as it is, since unrolling lets passes fuse."""
LONG = 1024
"""No plan is made of more calls than this."""
PLAN_COST, RUN_COST = 16, 0.5
"""Of compiling one more plan, and of running one more, where compiling a call costs 1."""
LARGE, SWITCH_COST = 2**20, 4
"""With arrays of this many elements, a change of plan between passes costs too: each must stream them from memory."""
WORTH_CUTTING = 0.6
MAX_REMEMBERED = 4096


class Loops:
    def __init__(self) -> None:
        self._anchors: set[int] = set()
        self._straight: set[int] = set()
        """Stretches that have no loop worth cutting."""
        self._lengths: defaultdict[frozenset[int], set[int]] = defaultdict(set)
        """For short stretches of the same calls, how long they have been."""

    def cut(self, entries: Sequence[Entry]) -> list[Sequence[Entry]]:
        tokens = [entry[0].token for entry in entries]
        if not self._anchors.isdisjoint(tokens[1:]):
            starts = [place for place, token in enumerate(tokens) if token in self._anchors or not place]
            parts = [entries[start:stop] for start, stop in itertools.pairwise([*starts, len(entries)])]
            if any(len(part) >= SHORT and self._learn(part) for part in parts):
                return self.cut(entries)
        elif (len(entries) >= SHORT or self._varies(tokens)) and self._learn(entries):
            return self.cut(entries)
        else:
            parts = [entries]
        if len(entries) <= LONG:
            return parts
        return [part[start : start + LONG] for part in parts for start in range(0, len(part), LONG)]

    def _varies(self, tokens: Sequence[int]) -> bool:
        """Whether it has a loop whose number of passes keeps changing."""
        calls = frozenset(tokens)
        if len(calls) == len(tokens):
            return False
        if len(self._lengths) > MAX_REMEMBERED:
            self._lengths.clear()
        self._lengths[calls].add(len(tokens))
        return len(self._lengths[calls]) > 2

    def _learn(self, entries: Sequence[Entry]) -> bool:
        tokens = [entry[0].token for entry in entries]
        if len(entries) >= SHORT and (key := hash(tuple(tokens))) in self._straight:
            return False
        must = not SHORT <= len(entries) <= LONG
        # Passes that differ in a wide slice's start are better unrolled, as only then can they share halos.
        marks: Sequence[Hashable] = (
            tokens if must else [(each.token, *[given[i] for i in each.shifts]) for each, _, given, _ in entries]
        )
        counts = Counter(tokens)
        repeated = {count: token for token, count in reversed(counts.items()) if count > 1}
        costs = {token: _cost(_places(tokens, token), marks) for token in repeated.values()}
        if not costs or not (must or min(costs.values()) < WORTH_CUTTING * len(entries)):
            if len(self._straight) > MAX_REMEMBERED:
                self._straight.clear()
            if len(entries) >= SHORT:
                self._straight.add(key)
            return False
        if any(version.type.size >= LARGE for entry in entries for version in entry[3]):
            for token in costs:
                costs[token] += SWITCH_COST * _switches(_places(tokens, token), marks)
        best = min(costs, key=costs.__getitem__)
        if len(self._anchors) > MAX_REMEMBERED:
            self._anchors.clear()
        self._anchors.add(_narrowest(entries, _places(tokens, best), counts))
        return True


def _places(tokens: Sequence[int], token: int) -> list[int]:
    return [place for place, each in enumerate(tokens) if each == token]


def _cost(places: Sequence[int], marks: Sequence[Hashable]) -> float:
    stretches = {tuple(marks[start:stop]) for start, stop in itertools.pairwise([0, *places, len(marks)])}
    return sum(len(each) + PLAN_COST for each in stretches if each) + RUN_COST * len(places)


def _switches(places: Sequence[int], marks: Sequence[Hashable]) -> int:
    stretches = [marks[start:stop] for start, stop in itertools.pairwise(places)]
    return sum(one != other for one, other in itertools.pairwise(stretches))


def _narrowest(entries: Sequence[Entry], places: Sequence[int], counts: Counter[int]) -> int:
    """Of the calls that come once in each pass, the one before which the fewest bytes are still needed."""
    start, stop = places[(len(places) - 1) // 2], places[(len(places) + 1) // 2]
    body = Counter(entry[0].token for entry in entries[start:stop])
    needed = dict(zip(range(len(entries) - 1, start - 1, -1), _bytes_needed(entries)))
    choices = [
        place
        for place in range(start, stop)
        if body[token := entries[place][0].token] == 1 and abs(counts[token] - len(places)) <= 1
    ]
    return entries[min(choices, key=needed.__getitem__)][0].token


def _bytes_needed(entries: Sequence[Entry]) -> Iterator[int]:
    """Before each entry, from the last: the bytes that earlier entries made, and that it or a later one reads."""
    made, needed, total = {version for entry in entries for version in entry[3]}, set[Version](), 0
    for _, inputs, _, results in reversed(entries):
        for version in needed.intersection(results):
            total -= version.type.size * version.type.dtype.itemsize
        for version in made.intersection(inputs) - needed:
            needed.add(version)
            total += version.type.size * version.type.dtype.itemsize
        yield total
