"""Small graphs on one mesh axis, checked against NumPy."""

import numpy as np

import boxing as bx
from boxing.passes.pipeline import PHASES, ROUTE

COMBINE = {"sum": np.add, "avg": np.add, "max": np.maximum, "min": np.minimum, "prod": np.multiply}


def scattered(rng, shape, dtype, layout):
    """A random `bx.Array` in any layout, with addends of mixed signs, and its whole value."""
    mesh, dtype = layout.mesh, np.dtype(dtype)
    kinds = dict(layout.partial)
    counts = [mesh.shape[axis] for axis in kinds]
    addends = rng.integers(-3, 4, (*counts, *shape)).astype(dtype)
    whole = addends
    for count, kind in zip(counts, kinds.values()):
        whole = COMBINE[kind].reduce(whole, axis=0, dtype=dtype)
        whole = whole / dtype.type(count) if kind == "avg" else whole
    shards = {}
    for position, rank in enumerate(mesh.ranks):
        at = np.unravel_index(position, mesh.shape)
        shards[rank] = np.array(addends[tuple(at[axis] for axis in kinds)][layout.slices(shape, rank)])
    return bx.from_shards(shards, layout, shape), np.asarray(whole)


def bits(array):
    """With all NaNs alike, as arithmetic does not say which of two it hands on."""
    return np.where(array != array, np.array(np.nan, array.dtype), array).reshape(-1).view(np.uint8)


def verify_every_stage(plan):
    compilation = plan._compilation
    ROUTE.verify(compilation.baseline)
    for phase in PHASES:
        for each in phase.passes:
            if each.name in compilation.stages:
                phase.verify(compilation.stages[each.name])


class Case:
    """A graph whose inputs come with random values, and whose outputs come with NumPy's."""

    def __init__(self, seed=0):
        self.graph = bx.Graph()
        self.rng = np.random.default_rng(seed)
        self.values, self.wholes, self.expected = {}, {}, {}
        self.exact = set()

    def input(self, shape, layout, dtype="float64"):
        """The lazy tensor and its NumPy value."""
        name = f"x{len(self.values)}"
        self.values[name], self.wholes[name] = scattered(self.rng, shape, dtype, layout)
        return self.graph.input(name, shape, dtype, layout), self.wholes[name]

    def given(self, array, layout):
        """An input with this value."""
        name = f"x{len(self.values)}"
        self.values[name] = self.wholes[name] = array
        return self.graph.input(name, array.shape, array.dtype, layout)

    def output(self, tensor, expected, layout=None, exact=False):
        name = f"y{len(self.expected)}"
        if exact:
            self.exact.add(name)
        self.graph.output(name, tensor, layout)
        self.expected[name] = np.asarray(expected)

    def compile(self, **options):
        """The plan, once its results and the program after each pass have been checked."""
        plan = bx.compile(self.graph, **options)
        verify_every_stage(plan)
        with np.errstate(all="ignore"):
            self.check(plan.simulate(**self.values))
        return plan

    def check(self, results):
        for name, expected in self.expected.items():
            actual = results[name].numpy()
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
            if name in self.exact:
                np.testing.assert_array_equal(bits(actual), bits(expected), err_msg=name)
                continue
            tolerance = 1e-9 if expected.dtype == np.float64 else 1e-4
            np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, err_msg=name)


def kinds(plan):
    return [collective.kind for collective in plan.collectives]


def traffic(plan):
    return [(collective.kind, collective.bytes_received) for collective in plan.collectives]


def attention_block(x, wq, wk, wv, wo, w1, w2, heads):
    """A transformer block in plain NumPy, with no word about layouts."""

    def norm(h):
        centred = h - h.mean(-1, keepdims=True)
        return centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5)

    batch, length, width = x.shape
    h = norm(x)
    q, k, v = ((h @ w).reshape(batch, length, heads, -1).transpose(0, 2, 1, 3) for w in (wq, wk, wv))
    scores = q @ k.transpose(0, 1, 3, 2) / width
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    mixed = (weights / weights.sum(-1, keepdims=True)) @ v
    x = x + mixed.transpose(0, 2, 1, 3).reshape(batch, length, width) @ wo
    return x + np.tanh(norm(x) @ w1) @ w2


def megatron_weights(case, mesh, width):
    """The lazy weights of `attention_block`, and their values."""
    columns, rows = mesh.layout(tp=bx.S(1)), mesh.layout(tp=bx.S(0))
    square = (width, width)
    layouts = [(square, columns)] * 3 + [(square, rows), ((width, 4 * width), columns), ((4 * width, width), rows)]
    return zip(*(case.input(shape, layout) for shape, layout in layouts))
