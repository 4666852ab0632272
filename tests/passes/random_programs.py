"""Seeded random meshes, layouts and programs, each with NumPy's answer."""

import math

import numpy as np

import boxing as bx
from boxing import B, P, S
from tests.passes.support import Case

MESH_SHAPES = {2: [(2,)], 3: [(3,)], 4: [(4,), (2, 2)], 6: [(6,), (2, 3), (3, 2), (3, 1, 2)], 8: [(2, 2, 2)]}


def pick(rng, options):
    return options[rng.integers(len(options))]


def random_mesh(rng, world, whole=False):
    size = world if whole else pick(rng, [n for n in (1, *MESH_SHAPES) if n <= world])
    shape = pick(rng, MESH_SHAPES.get(size, [(size,)]))
    ranks = rng.permutation(world)[:size] if rng.random() < 0.5 or not whole else range(size)
    return bx.Mesh(**dict(zip("abc", shape)), ranks=ranks)


def random_layout(rng, mesh, shape, reductions=("sum",)):
    """With uneven, chosen, empty and nested splits, in either order."""
    if len(mesh.shape) > 1 and shape and rng.random() < 0.15:
        dims = [None] * len(shape)
        dims[rng.integers(len(shape))] = tuple(map(str, rng.permutation(mesh.names)))
        return mesh.spec(*dims)
    reduction, placements, cut = reductions and pick(rng, reductions), [], set()
    for count in mesh.shape:
        choice = rng.random()
        if choice < 0.55 and shape:
            dim = int(rng.integers(len(shape)))
            chosen = dim not in cut and rng.random() < 0.25
            placements.append(S(dim, rng.multinomial(shape[dim], rng.dirichlet([0.7] * count)) if chosen else None))
            cut.add(dim)
        else:
            placements.append(P(reduction) if reductions and choice > 0.78 else B)
    return mesh.layout(*placements)


def _axis(rng, a):
    return int(rng.integers(a.ndim))


def _random_op(rng, a, b):
    """A function of two arrays that suits these shapes, or raises on them."""
    axis, keep, shift = _axis(rng, a), bool(rng.integers(2)), int(rng.integers(-3, 4))
    order = tuple(map(int, rng.permutation(a.ndim)))
    window = (slice(None),) * axis + (slice(pick(rng, [None, 1, -2]), pick(rng, [None, -1]), pick(rng, [1, 1, 2, -1])),)
    index = rng.integers(-a.shape[axis], max(a.shape[axis], 1), 4)
    lead = pick(rng, [d for d in (1, 2, 3, 4, 6) if a.size % d == 0])
    return pick(
        rng,
        [
            lambda x, y: x + y,
            lambda x, y: x - 2 * y,
            lambda x, y: x * np.tanh(y),
            lambda x, y: np.maximum(x, y),
            lambda x, y: np.where(x > y + 1e-3, x, -y),
            lambda x, y: x @ y / 4,
            lambda x, y: x.T @ y / 4,
            lambda x, y: np.concatenate([x, y], axis),
            lambda x, y: np.stack([x, y], axis),
            lambda x, y: np.abs(x) + 1,
            lambda x, y: -0.5 * x,
            lambda x, y: x.sum(axis, keepdims=keep),
            lambda x, y: x.mean(axis, keepdims=keep),
            lambda x, y: x.max(axis, keepdims=keep),
            lambda x, y: x - x.var(axis, keepdims=True),
            lambda x, y: x.transpose(order),
            lambda x, y: x.reshape(lead, -1),
            lambda x, y: x[window],
            lambda x, y: np.roll(x, shift, axis),
            lambda x, y: np.pad(x, 1),
            lambda x, y: np.cumsum(x, axis),
            lambda x, y: np.take(x, index, axis),
            lambda x, y: np.sort(x, axis),
        ],
    )


def random_case(seed, world=None):
    """A program of 5 to 30 ops, with boxings among them and perhaps a second mesh."""
    case = Case(seed)
    rng = case.rng
    world = world or pick(rng, [2, 3, 4, 6])
    meshes = [random_mesh(rng, world, whole=True)] * 4 + [random_mesh(rng, world)] * (seed % 3 == 0)
    lengths = [int(n) for n in rng.choice([1, 2, 3, 5, 6, 8], 2)]
    pool = []
    for _ in range(3):
        shape = tuple(pick(rng, lengths) for _ in range(pick(rng, [1, 2, 2, 2, 3])))
        pool.append(case.input(shape, random_layout(rng, pick(rng, meshes), shape, ("sum", "sum", "avg", "max"))))
    count = len(pool) + rng.integers(5, 31)
    while len(pool) < count:
        (x, a), (y, b) = pick(rng, pool[-4:] + pool), pick(rng, pool)
        if rng.random() < 0.2:
            pool.append((x.to(random_layout(rng, pick(rng, meshes), x.shape, ("sum", "min"))), a))
        elif a.ndim and a.size:
            op = _random_op(rng, a, b)
            try:
                value = np.asarray(op(a, b))
            except ValueError:
                continue
            if math.prod(value.shape) <= 600 and value.ndim <= 4 and np.abs(value).max(initial=0) < 1e3:
                pool.append((op(x, y), value))
    for x, a in [*pool[-2:], pick(rng, pool)]:
        case.output(x, a, random_layout(rng, pick(rng, meshes), x.shape) if rng.random() < 0.7 else None)
    return case
