"""Minimise a sum of tables over discrete variables, by variable elimination."""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

Table = np.ndarray[Any, np.dtype[np.float64]]

MAX_ENTRIES = 1 << 17
"""In one table. This, and no clock, bounds the work, so every machine gets the same answer."""


class Factor(NamedTuple):
    variables: tuple[int, ...]
    """In rising order, one for each of the table's dims."""
    table: Table


class Solution(NamedTuple):
    values: list[int]
    exact: bool


def minimise(sizes: Sequence[int], factors: Iterable[Factor], cautious: bool = False) -> Solution:
    """A value for each variable, which gives the least sum if no table had to grow past `MAX_ENTRIES`.

    One that would is cut into mini-buckets, which may give a poor answer. With `cautious`, some of its
    variables are held at 0 instead, so that the answer is never worse than all zeros.
    """
    return _Eliminator(sizes, factors).run(cautious)


class _Eliminator:
    def __init__(self, sizes: Sequence[int], factors: Iterable[Factor]) -> None:
        self.sizes = sizes
        self.tables: dict[tuple[int, ...], Table] = {}
        self.scopes: list[dict[tuple[int, ...], None]] = [{} for _ in sizes]
        for variables, table in factors:
            kept = tuple([v for v in variables if sizes[v] > 1])
            self._add(kept, table.reshape([sizes[v] for v in kept]))

    def run(self, cautious: bool) -> Solution:
        queue = [(self._growth(v), v) for v, size in enumerate(self.sizes) if size > 1]
        heapq.heapify(queue)
        latest = {v: growth for growth, v in queue}
        buckets, exact = [], True
        while queue:
            growth, variable = heapq.heappop(queue)
            if latest.get(variable) != growth:
                continue
            del latest[variable]
            neighbours = self._neighbours(variable)
            exact &= self._entries(neighbours) <= MAX_ENTRIES
            while cautious and self._entries(around := self._neighbours(variable)) > MAX_ENTRIES:
                held = max((v for v in around if v != variable), key=lambda v: len(self.scopes[v]))
                neighbours += self._neighbours(held)
                for scope, table in self._take(held):
                    self._add(tuple([v for v in scope if v != held]), np.asarray(table.take(0, scope.index(held))))
                del latest[held]
            buckets.append((variable, bucket := self._take(variable)))
            for part in self._mini_buckets(bucket):
                self._eliminate(variable, part)
            for other in dict.fromkeys(neighbours):
                if other in latest:
                    latest[other] = self._growth(other)
                    heapq.heappush(queue, (latest[other], other))
        values = [0] * len(self.sizes)
        for variable, bucket in reversed(buckets):
            rows = [t[tuple([slice(None) if v == variable else values[v] for v in scope])] for scope, t in bucket]
            values[variable] = int(np.argmin(sum(rows)))
        return Solution(values, exact)

    def _add(self, scope: tuple[int, ...], table: Table) -> None:
        if scope in self.tables:
            self.tables[scope] = self.tables[scope] + table
        elif scope:
            self.tables[scope] = table
            for variable in scope:
                self.scopes[variable][scope] = None

    def _take(self, variable: int) -> list[Factor]:
        bucket = [Factor(scope, self.tables.pop(scope)) for scope in self.scopes[variable]]
        for scope, _ in bucket:
            for each in scope:
                del self.scopes[each][scope]
        return bucket

    def _neighbours(self, variable: int) -> list[int]:
        """With the variable itself."""
        return sorted({v for scope in self.scopes[variable] for v in scope})

    def _entries(self, variables: Iterable[int]) -> int:
        return math.prod([self.sizes[v] for v in variables])

    def _growth(self, variable: int) -> int:
        """The size of the table that eliminating it leaves."""
        return self._entries(self._neighbours(variable)) // self.sizes[variable]

    def _mini_buckets(self, bucket: list[Factor]) -> list[list[Factor]]:
        parts: list[tuple[set[int], list[Factor]]] = []
        for factor in sorted(bucket, key=lambda factor: -factor.table.size):
            for scope, members in parts:
                if self._entries(scope.union(factor.variables)) <= MAX_ENTRIES:
                    scope.update(factor.variables)
                    members.append(factor)
                    break
            else:
                parts.append((set(factor.variables), [factor]))
        return [members for _, members in parts]

    def _eliminate(self, variable: int, bucket: list[Factor]) -> None:
        rest = sorted({v for scope, _ in bucket for v in scope} - {variable})
        total: Any = 0.0
        # NumPy is slow to reduce a short inner dim, so the variable goes outermost.
        for scope, table in reversed(bucket):
            shape = [self.sizes[variable], *(self.sizes[v] if v in scope else 1 for v in rest)]
            at = scope.index(variable)
            total = total + table.transpose(at, *range(at), *range(at + 1, len(scope))).reshape(shape)
        self._add(tuple(rest), total.min(0))
