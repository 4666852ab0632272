"""Seeded programs of static indexing, updates and elementwise ops, and the bytes that their elements must travel.

The count knows nothing of the compiler. It runs the program in NumPy on sets of input elements, in which
arithmetic is union, and charges each rank for those that its outputs depend on and that it doesn't hold.
"""

import random
from functools import reduce

import numpy as np

import boxing as bx
from boxing import B, S
from tests.passes.indexing.support import graph_of, put


def layouts_on(ranks):
    line = bx.Mesh(x=ranks)
    found = [line.layout(S(0)), line.layout(S(1))]
    if ranks % 2 == 0:
        grid = bx.Mesh(x=2, y=ranks // 2)
        found += [grid.layout(S(0), S(1)), grid.layout(S(1), S(0)), grid.layout(S(0), S(0)), grid.layout(B, S(0))]
    return found


class Program:
    """Each step makes an array of the inputs' shape from earlier ones. The last is the output."""

    def __init__(self, seed, ranks=None):
        rng = self.rng = random.Random(seed)
        self.layout = rng.choice(layouts_on(ranks or rng.choice([3, 4, 6])))
        self.shape = (rng.randint(18, 30), rng.randint(18, 30))
        self.shapes = [self.shape] * 2
        self.steps = [self._step(2 + count) for count in range(rng.randint(1, 4))]

    def __call__(self, *arrays):
        values = list(arrays)
        for step in self.steps:
            values.append(step(values))
        return values[-1]

    def graph(self):
        return graph_of(self, self.shapes, [self.layout] * 2)

    def _index(self, dim, length):
        """Some way of selecting `length` places, where None is one place by an integer."""
        rng, n = self.rng, self.shape[dim]
        if length is None:
            return rng.choice([0, 1, -1, -2, rng.randrange(n)])
        step = rng.choice([1, 1, 1, 1, -1, 2])
        step = step if (length - 1) * abs(step) < n else 1
        start = rng.randint(0, n - 1 - (length - 1) * abs(step))
        stop = start + (length - 1) * abs(step)
        return slice(start, stop + 1, step) if step > 0 else slice(stop, start - 1 if start else None, step)

    def _subscript(self, lengths, listed):
        index = [self._index(dim, length) for dim, length in enumerate(lengths)]
        if listed is not None and self.rng.random() < 0.7:
            rows = self.rng.sample(range(self.shape[listed]), lengths[listed])
            index[listed] = rows if self.rng.random() < 0.6 else np.isin(np.arange(self.shape[listed]), rows)
        return tuple(index)

    def _step(self, count):
        rng, shape = self.rng, self.shape
        kind = rng.choice(["stencil", "stencil", "row", "block", "list", "roll", "join", "pad", "add"])
        dim, last, other = rng.randrange(2), count - 1, rng.randrange(count)
        if kind == "add":
            return lambda v: v[last] + v[other] * 2
        if kind == "roll":
            shifts = (rng.randint(-2, 2), rng.randint(-2, 2))
            return lambda v: np.roll(v[last], shifts, (0, 1)) + v[other]
        if kind == "join":
            cut = rng.randrange(1, shape[dim])
            parts = [
                self._subscript([n if d == dim else shape[d] for d in (0, 1)], None) for n in (cut, shape[dim] - cut)
            ]
            return lambda v: np.concatenate([v[last][parts[0]], v[other][parts[1]]], dim)
        if kind == "pad":
            mode, starts = rng.choice(["wrap", "edge", "reflect"]), [rng.choices(range(3), k=2) for _ in range(2)]
            windows = [tuple(slice(at, at + n) for at, n in zip(start, shape)) for start in starts]
            return lambda v: reduce(np.add, [np.pad(v[last], 1, mode)[window] for window in windows])
        lengths = [n - rng.randint(0, 3) for n in shape]
        if kind != "stencil":
            lengths[dim] = None if kind == "row" else rng.randint(1, shape[dim] // 2)
        where, *reads = [self._subscript(lengths, dim if kind == "list" else None) for _ in range(rng.randint(2, 5))]
        sources, adds = [last, *rng.choices([last, other], k=len(reads) - 1)], rng.random() < 0.25
        target = rng.choice([last, last, other])
        return lambda v: put(v[target], where, reduce(np.add, [v[s][at] * 2 for s, at in zip(sources, reads)]), adds)

    def bound(self):
        size = np.prod(self.shape)
        needs = self(*[_singletons(first, self.shape) for first in (0, size)])
        numbers, count = np.arange(2 * size).reshape(2, *self.shape), 0
        for rank in self.layout.mesh.ranks:
            box = self.layout.slices(self.shape, rank)
            count += len(set().union(*needs[box].flat) - set(numbers[:, *box].flat))
        return 8 * count


class _Elements(frozenset):
    def __add__(self, other):
        return _Elements(self | other)

    def __mul__(self, factor):
        return self


def _singletons(first, shape):
    return np.frompyfunc(lambda at: _Elements([at]), 1, 1)(first + np.arange(np.prod(shape)).reshape(shape))
