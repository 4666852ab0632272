"""Scientists' programs, for NumPy arrays and tensors alike."""

import numpy as np

from tests.passes.indexing.support import put

VELOCITIES = [(0, 0), (1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (-1, 1), (-1, -1), (1, -1)]


def along(dim, index):
    return (slice(None),) * dim + (index,)


def filtered(x, taps=31, dim=0):
    length = x.shape[dim] - taps + 1
    return sum((1 + k) / taps * x[along(dim, slice(k, k + length))] for k in range(taps))


def joined_roll(x, shift, dim):
    return np.concatenate([x[along(dim, slice(-shift, None))], x[along(dim, slice(-shift))]], dim) if shift else x


ROLLS = {
    "one call": lambda x, c: np.roll(x, c, (0, 1)),
    "two calls": lambda x, c: np.roll(np.roll(x, c[0], 0), c[1], 1),
    "concatenate": lambda x, c: joined_roll(joined_roll(x, c[1], 1), c[0], 0),
}


def streamed_by_stack(f, roll):
    return np.stack([roll(f[i], c) for i, c in enumerate(VELOCITIES)])


def streamed_in_place(f, roll):
    for i, c in enumerate(VELOCITIES):
        f = put(f, i, roll(f[i], c))
    return f


def collided_and_streamed(f, roll):
    return streamed_by_stack(f - (f - sum(f[i] for i in range(9)) / 9) / 0.6, roll)


def pressure_sweep(p, b, at=lambda i: i):
    inner = (p[1:-1, 2:] + p[1:-1, :-2] + p[2:, 1:-1] + p[:-2, 1:-1]) / 4 - b[1:-1, 1:-1]
    p = put(p, np.s_[1:-1, 1:-1], inner)
    p = put(p, np.s_[:, at(-1)], p[:, at(-2)])
    p = put(p, at(0), p[at(1)])
    p = put(p, np.s_[:, at(0)], p[:, at(1)])
    return put(p, at(-1), 0)


SPELLINGS = {"integer": lambda i: i, "slice": lambda i: slice(i, i + 1 or None), "list": lambda i: [i]}
