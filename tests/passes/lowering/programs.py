"""Random layouts, programs and groupings into hosts, each with NumPy's answer."""

import random
from typing import NamedTuple

import ml_dtypes
import numpy as np

import boxing as bx
from boxing import B, P, S

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
DTYPES = ["float32", "float64", "int32", "int8", "complex64", "float16", BFLOAT16]
REDUCERS = {"sum": np.add, "avg": np.add, "max": np.maximum, "min": np.minimum, "prod": np.multiply}


class Case(NamedTuple):
    graph: bx.Graph
    ranks: int
    shards: dict
    """For each input, every rank's array."""
    expected: dict
    """For each output, its layout and whole value."""


def compiled(graph, **options):
    return bx.compile(graph, **options)._compilation.compiled


def steps_of(lowered, kind, rank=0):
    return [step for step in lowered.ranks[rank].steps if isinstance(step, kind)]


def boxing_of(ranks, shape, source, target, dtype="float32", count=1, before=lambda x: x):
    """A graph that takes inputs x0, x1... from one placement to outputs y0, y1... in another."""
    mesh, graph = bx.Mesh(x=ranks), bx.Graph()
    for k in range(count):
        graph.output(f"y{k}", before(graph.input(f"x{k}", shape, dtype, mesh.layout(source))), mesh.layout(target))
    return graph


def groupings(ranks):
    """Every way to put the ranks on hosts."""
    if ranks == 0:
        return [[]]
    found = []
    for hosts in groupings(ranks - 1):
        found.append([*hosts, (ranks - 1,)])
        found += [[*hosts[:at], (*host, ranks - 1), *hosts[at + 1 :]] for at, host in enumerate(hosts)]
    return found


def alone(ranks):
    return [(rank,) for rank in range(ranks)]


def together(ranks):
    return [tuple(range(ranks))]


def random_mesh(rng, ranks, whole=False):
    size = ranks if whole else rng.randint(1, ranks)
    outer = rng.choice([n for n in range(1, size + 1) if size % n == 0])
    return bx.Mesh(x=outer, y=size // outer, ranks=rng.sample(range(ranks), size))


def random_layout(rng, mesh, shape, reduction=None):
    choices = [B, *(S(dim) for dim in range(len(shape)))] + [P(reduction or "sum")] * (2 if reduction else 0)
    x, y = rng.choice(choices), rng.choice(choices)
    if isinstance(x, S) and rng.random() < 0.3:
        cuts = sorted(rng.randint(0, shape[x.dim]) for _ in range(mesh.shape[0] - 1))
        x = S(x.dim, np.diff([0, *cuts, shape[x.dim]]))
    return mesh.layout(x, y)


def random_shards(rng, layout, shape, dtype):
    """Each rank's array, and the whole value. All sums and products of these are exact."""
    mesh, numbers = layout.mesh, np.random.default_rng(rng.getrandbits(32))
    count, reduction = mesh.count(layout.partial_axes), dict(layout.partial).get(max(layout.partial_axes, default=0))
    addends = numbers.integers(-2, 3, (count, *shape)).astype(dtype)
    whole = REDUCERS[reduction or "sum"].reduce(addends, dtype=dtype) if count > 1 else addends[0]
    shards = {
        rank: addends[(mesh.index_along(layout.partial_axes, position), *layout.slices(shape, rank))]
        for position, rank in enumerate(mesh.ranks)
    }
    return shards, whole / count if reduction == "avg" else whole


def random_boxings(seed):
    """A few tensors, most of which go between the same two layouts, so that their collectives fuse."""
    rng = random.Random(seed)
    ranks = rng.choice([2, 3, 4, 4, 6])
    mesh = random_mesh(rng, ranks, whole=True)
    meshes = (mesh, mesh) if rng.random() < 0.7 else rng.sample([mesh, random_mesh(rng, ranks)], 2)
    reduction = rng.choice([None, None, "sum", "sum", "avg", "max", "min", "prod"])
    dtypes = [name for name in DTYPES if reduction != "avg" or np.dtype(name).kind != "i"]
    dtype, ndim, layouts_seed = rng.choice(dtypes), rng.choice([0, 1, 2, 2, 3]), rng.random()
    graph, shards, expected = bx.Graph(), {}, {}
    for name in "abc"[: rng.randint(1, 3)]:
        shape = tuple(rng.choice([1, 2, 5, 6, 7]) for _ in range(ndim))
        layouts = random.Random(layouts_seed) if rng.random() < 0.8 else rng
        source, target = random_layout(layouts, meshes[0], shape, reduction), random_layout(layouts, meshes[1], shape)
        own_dtype = dtype if reduction else rng.choice(dtypes)
        shards[name], whole = random_shards(rng, source, shape, own_dtype)
        tensor = graph.input(name, shape, own_dtype, source, donate=rng.random() < 0.3)
        if rng.random() < 0.3:
            tensor, whole, target = tensor.T, whole.T, random_layout(layouts, meshes[1], shape[::-1])
        graph.output(name, tensor, target)
        expected[name] = target, whole
    return Case(graph, ranks, shards, expected)


def random_program(seed):
    """A graph with views, boxings and variables, and a function that does one run of it in NumPy."""
    rng = random.Random(seed)
    ranks = rng.choice([2, 3, 4, 4, 6])
    mesh, side = random_mesh(rng, ranks, whole=True), rng.choice([1, 4, 6, 7])
    graph, shape = bx.Graph(), (side, side)

    def layout():
        return random_layout(rng, mesh, shape)

    layouts = {name: layout() for name in ["a", "b", "u", "v", "w"]}
    tensors = [graph.input(name, shape, "int64", layouts[name], donate=rng.random() < 0.5) for name in "ab"]
    tensors += [graph.variable(name, shape, "int64", layouts[name], init=1) for name in "uvw"]
    constant = np.arange(side * side).reshape(shape)
    functions = [
        lambda x, y: x + y,
        lambda x, y: x * y,
        lambda x, y: 3 * x,
        lambda x, y: x - constant,
        lambda x, y: x @ y,
        lambda x, y: x.T,
        lambda x, y: x[::-1],
        lambda x, y: x.reshape(-1).reshape(shape),
        lambda x, y: x - y.sum(axis=0),
        lambda x, y: np.maximum(x, y.max(axis=1)),
        None,
        None,
        None,
    ]
    script = []
    for _ in range(rng.randint(1, 14)):
        function = rng.choice(functions)
        first, second = (rng.choice([len(tensors) - 1, rng.randrange(len(tensors))]) for _ in range(2))
        tensors.append(function(tensors[first], tensors[second]) if function else tensors[first].to(layout()))
        script.append((function or (lambda x, y: x), first, second))
    outputs = {"y": len(tensors) - 1, "z": rng.randrange(len(tensors))}
    assigned = {name: rng.randrange(len(tensors)) for name in "uvw" if rng.random() < 0.7}
    for name, at in outputs.items():
        layouts[name] = layout()
        graph.output(name, tensors[at], layouts[name])
    for name, at in assigned.items():
        graph.assign(tensors["abuvw".index(name)], tensors[at])

    def run(state):
        values = [state[name] for name in "abuvw"]
        for function, first, second in script:
            values.append(function(values[first], values[second]))
        return state | {name: values[at] for name, at in (outputs | assigned).items()}

    return graph, ranks, layouts, shape, run
