"""Seeded random meshes, layouts and programs, each with NumPy's answer."""

import math

import numpy as np

import boxing as bx
from boxing import B, P, S
from tests.passes.support import Case

MESH_SHAPES = {2: [(2,)], 3: [(3,)], 4: [(4,), (2, 2)], 6: [(6,), (2, 3), (3, 2), (3, 1, 2)], 8: [(2, 2, 2)]}

_REDUCTIONS = {"matmul", "sum", "mean", "max", "var", "cumsum"}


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
            lambda x, y: np.matmul(x, y) / 4,
            lambda x, y: np.matmul(x.T, y) / 4,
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
    # Until a reduction lies upstream of a tensor, it must have NumPy's bits.
    exact = {x.value for x, _ in pool if not x.layout.partial}
    count = len(pool) + rng.integers(5, 31)
    while len(pool) < count:
        (x, a), (y, b) = pick(rng, pool[-4:] + pool), pick(rng, pool)
        if rng.random() < 0.2:
            pool.append((x.to(random_layout(rng, pick(rng, meshes), x.shape, ("sum", "min"))), a))
            if x.value in exact and not pool[-1][0].layout.partial:
                exact.add(pool[-1][0].value)
        elif a.ndim and a.size:
            op = _random_op(rng, a, b)
            try:
                value = np.asarray(op(a, b))
            except ValueError:
                continue
            if math.prod(value.shape) <= 600 and value.ndim <= 4 and np.abs(value).max(initial=0) < 1e3:
                pool.append((op(x, y), value))
                if _REDUCTIONS.isdisjoint(op.__code__.co_names) and {x.value, y.value} <= exact:
                    exact.add(pool[-1][0].value)
    for x, a in [*pool[-2:], pick(rng, pool)]:
        layout = random_layout(rng, pick(rng, meshes), x.shape) if rng.random() < 0.7 else None
        case.output(x, a, layout, exact=x.value in exact)
    if seed % 4 == 1:
        (p, a), (q, b) = (case.input((4,), meshes[0].layout(a=P())) for _ in range(2))
        scale = int(rng.integers(2, 5))
        case.output((p + 1) * scale - q, (a + 1) * scale - b)
    return case


def awkward_floats(rng, shape, dtype):
    """Close together and far from 0, so that any regrouping shows, with some infinities and zeros of both signs."""
    offset = 1 / np.finfo(dtype).eps
    specials = rng.choice([np.inf, -np.inf, 0.0, -0.0, -0.0], shape)
    return np.where(rng.random(shape) < 0.15, specials, offset + rng.integers(0, 4, shape)).astype(dtype)


def _exact_op(rng, rows):
    """A function of two tables and three index vectors that has no reduction, and gives another such table."""
    known, mask = rng.integers(-rows, rows, rows), rng.random((rows, 1)) < 0.5
    return pick(
        rng,
        [
            lambda x, y, i, j, k: (x[i] - x[j]) * 0.1 + (y[k] - x[j]) * 0.3,
            lambda x, y, i, j, k: x[i] - y[j] + 1,
            lambda x, y, i, j, k: -x[i] * y,
            lambda x, y, i, j, k: x[known] / 3 - y[known[::-1]] / 3,
            lambda x, y, i, j, k: x[i][j],
            lambda x, y, i, j, k: np.where(mask, x[i], 0) - np.where(mask, -0.0, y[j]),
            lambda x, y, i, j, k: np.where(mask, x[i], y),
            lambda x, y, i, j, k: np.concatenate([x[i[:2]], y[2:]]),
            lambda x, y, i, j, k: np.pad(x[i[1:]], ((1, 0), (0, 0))),
            lambda x, y, i, j, k: np.take_along_axis(x, k[:, None], 0) * 0.7 - y[i] * 0.7,
            lambda x, y, i, j, k: x * 0.1 - np.diagonal(y)[:1] * 0.1,
            lambda x, y, i, j, k: np.tril(x[i]),
            lambda x, y, i, j, k: (np.roll(x, 1, 0) - x) * 0.1 + y,
        ],
    )


def exact_case(seed, world=None):
    """Picks and arithmetic with no reduction. A third of them have a stencil large enough for kernels and halos."""
    case = Case(seed)
    rng = case.rng
    world = world or pick(rng, [2, 3, 4, 6])
    mesh, other = random_mesh(rng, world, whole=True), random_mesh(rng, world)
    shape, dtype = (pick(rng, [5, 7, 12]), pick(rng, [2, 3])), pick(rng, ["float32", "float64"])
    by_rows = mesh.layout(*[S(0)] * len(mesh.shape))

    def table(shape, layout):
        array = awkward_floats(rng, shape, dtype)
        return case.given(array, layout), array

    pool = [table(shape, by_rows), table(shape, random_layout(rng, mesh, shape, ()))]
    indices = rng.integers(-shape[0], shape[0], (3, shape[0]))
    lazy = [case.given(index, mesh.layout()) for index in indices]
    with np.errstate(all="ignore"):
        for _ in range(rng.integers(2, 6)):
            (x, a), (y, b), op = pick(rng, pool[:2] + pool), pick(rng, pool), _exact_op(rng, shape[0])
            made = op(x, y, *lazy)
            for _ in range(pick(rng, [0, 0, 1, 2])):
                made = made.to(random_layout(rng, mesh, shape, ()))
            pool.append((made, op(a, b, *indices)))
        for x, a in pool[-3:]:
            case.output(x, a, random_layout(rng, mesh, shape) if rng.random() < 0.7 else None, exact=True)
        x, a = pick(rng, pool)
        case.output(x.to(random_layout(rng, other, shape, ()))[1:3], a[1:3], exact=True)
        if seed % 3 == 0:
            x, a = table((world * 70, 1024), by_rows)
            step = int(rng.integers(1, 3))
            smooth = lambda u: (u[2 * step :] - u[step:-step]) * 0.1 + (u[: -2 * step] - u[step:-step]) * 0.3  # noqa: E731
            case.output(smooth(x), smooth(a), exact=True)
    return case
