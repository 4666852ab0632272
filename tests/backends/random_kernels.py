"""Seeded programs that are mostly elementwise ops, reductions, rolls and products with vectors."""

import numpy as np

from tests.passes.random_programs import pick, random_layout, random_mesh

OPS = [
    lambda x, y: x + y,
    lambda x, y: x - 2 * y,
    lambda x, y: x * y,
    lambda x, y: x / (1 + y * y),
    lambda x, y: np.maximum(x, y),
    lambda x, y: np.where(x > y + 1e-3, x, 0.5),
    lambda x, y: np.tanh(x),
    lambda x, y: np.sqrt(np.abs(x) + 1),
    lambda x, y: (x > 0.123).astype("int8") * y,
    lambda x, y: x.max(-1, keepdims=True),
    lambda x, y: x.mean(-1, keepdims=True),
    lambda x, y: x.sum((-2, -1), keepdims=True) / 8,
    lambda x, y: x.min(-1)[..., None],
    lambda x, y: np.broadcast_to(x.mean(-1)[..., None], x.shape),
    lambda x, y: np.broadcast_to(x, y.shape) * 2,
    lambda x, y: y + x.mean(),
    lambda x, y: x[::-1] + y,
    lambda x, y: x.at[1:].set(x[:-1] + 1) if hasattr(x, "at") else np.concatenate([x[:1], x[:-1] + 1]),
    lambda x, y: np.concatenate([x[1:] - x[:-1], x[:1]]),
    lambda x, y: x.sum(0) / 4,
    lambda x, y: x.max(-2, keepdims=True),
    lambda x, y: np.tanh(x.sum(-1)),
    lambda x, y: x @ y / 8,
    lambda x, y: np.tanh(x @ y) @ x / 8,
    lambda x, y: x.T @ np.tanh(x @ y) / 8,
    lambda x, y: x - np.outer(x.mean(-1), x.mean(0)),
    lambda x, y: np.roll(x, 1, 0) - np.roll(x, (-1, 2), (0, -1)),
    lambda x, y: x * np.roll(x, -1, -1),
    lambda x, y: (x + 1j * y + 2).imag,
]


def random_kernel(seed):
    """A function, its arguments and their layouts."""
    rng = np.random.default_rng(seed)
    shape = tuple(int(pick(rng, [1, 2, 5, 16, 19])) for _ in range(pick(rng, [1, 2, 2, 3])))
    shapes = [shape, shape, shape[1:], tuple(pick(rng, [1, length]) for length in shape)]
    arrays = [rng.normal(size=each) for each in shapes]
    mesh = random_mesh(rng, pick(rng, [2, 3, 4]), whole=True)
    layouts = [random_layout(rng, mesh, each, ()) for each in shapes]
    layouts[1] = layouts[0]
    pool, steps = list(arrays), []
    while len(steps) < 14:
        op, a, b = pick(rng, OPS), pick(rng, [0, *range(len(pool))[-3:]]), int(rng.integers(len(pool)))
        try:
            pool.append(np.asarray(op(pool[a], pool[b])))
            steps.append((op, a, b))
        except (ValueError, IndexError):
            continue
    kept = [-1, -2, *rng.integers(len(arrays), len(pool), 2)]

    def function(*values):
        values = list(values)
        for op, a, b in steps:
            values.append(op(values[a], values[b]))
        return [values[index] for index in kept]

    return function, arrays, layouts
