from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import pytest

import boxing as bx
from boxing import S
from boxing.cost.model import node_seconds
from boxing.extend import Op, Rule, apply
from boxing.passes.scheduling.pipelining import is_pipelined
from boxing.schedule.collective import Collective
from tests.passes.support import verify_every_stage
from tests.shared_job import on_ranks

WAYS = ["one grad", "a grad for each"]
CLOCKS = {}


def stages(count, width=1):
    return [bx.Mesh(x=width, ranks=range(s * width, (s + 1) * width)) for s in range(count)]


def gradients(losses, weights, way):
    """`losses` is lazy, so that a micro-batch's backward pass can be recorded right after its forward pass."""
    if way == "one grad":
        return bx.grad(sum(losses), weights)
    totals = None
    for loss in losses:
        terms = bx.grad(loss, weights)
        totals = terms if totals is None else [total + term for total, term in zip(totals, terms)]
    return totals


@dataclass(frozen=True)
class Slot(Op):
    """One slot of a stage's time. Its data says when it was made, and the stage logs what it ran."""

    stage: int
    held: int = 1

    def infer(self, *args):
        return args[0]

    def rule(self, *args):
        return Rule([[None]] * len(args), [[None]])

    def kernel(self, shard, *args, out):
        log = CLOCKS.setdefault(self.stage, [(0, 0)])
        out[...] = now = max(log[-1][0], *(arg[0] for arg in args)) + 1
        log.append((now, self.held))

    def gradient(self, grad, result, x, w):
        return [back := apply(Slot(self.stage, -1), grad, result), back]


def slots_and_held(p, m, way, transport):
    g, layouts = bx.Graph(), [mesh.layout() for mesh in stages(p)]
    weights = [g.variable(f"w{s}", (4,), "float64", layout, init=0) for s, layout in enumerate(layouts)]

    def loss(number):
        h = g.input(f"x{number}", (4,), "float64", layouts[0])
        for s, layout in enumerate(layouts):
            h = apply(Slot(s), h.to(layout), weights[s])
        return h.sum()

    for s, gradient in enumerate(gradients(map(loss, range(m)), weights, way)):
        g.output(f"g{s}", gradient, layouts[s])
    CLOCKS.clear()
    with bx.compile(g).load(transport=transport) as exe:
        exe(**{f"x{number}": np.zeros(4) for number in range(m)})
    return max(log[-1][0] for log in CLOCKS.values()), max(max(accumulate(n for _, n in x)) for x in CLOCKS.values())


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("p", "m"), [(2, 2), (2, 7), (3, 2), (4, 8), (4, 33), (8, 12)])
def test_equal_stages_take_the_slots_of_1f1b_and_hold_few_micro_batches(p, m, way):
    slots, held = slots_and_held(p, m, way, "simulate")
    assert slots <= 2 * (m + p - 1) and held <= p + 1


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("transport", ["shared", "mpi"])
def test_real_ranks_follow_that_order(way, transport):
    assert max(on_ranks(3, slots_and_held, 3, 8, way, transport))[0] <= 2 * (8 + 3 - 1)


def matmul_pipeline(p, m, way, layers=2, rows=2048, width=2048, **options):
    g, layouts = bx.Graph(), [mesh.layout() for mesh in stages(p) for _ in range(layers)]
    weights = [g.variable(f"w{k}", (width, width), "float32", layout) for k, layout in enumerate(layouts)]
    table = g.variable("table", (8, width), "float32", layouts[0])

    def loss(number):
        h = table[g.input(f"ids{number}", (rows,), "int8", layouts[0])]
        for w, layout in zip(weights, layouts):
            h = np.tanh(h.to(layout) @ w)
        return h.sum()

    for w, gradient in zip([table, *weights], gradients(map(loss, range(m)), [table, *weights], way)):
        g.assign(w, w - gradient)
    return bx.compile(g, **options)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("p", "m"), [(2, 8), (4, 8), (4, 16), (8, 16)])
def test_weight_gradients_fill_half_of_1f1bs_idle_time(p, m, way):
    plan, work = matmul_pipeline(p, m, way), {}
    for node in plan._compilation.compiled.program:
        if node.results and not isinstance(node.op, Collective):
            mesh = node.results[0].layout.mesh
            work[mesh] = work.get(mesh, 0) + node_seconds(node, bx.Topology())
    busy = max(work.values())
    assert plan.predicted_run_seconds - busy <= 0.5 * (p - 1) * busy / m


@pytest.mark.parametrize("way", WAYS)
def test_memory_does_not_grow_with_the_micro_batches(way):
    p, layers, rows, width = 4, 8, 8192, 256
    few, many = (matmul_pipeline(p, m, way, layers, rows, width).peak_bytes for m in (8, 24))
    activations = (layers + 1) * rows * width * 4
    # Beside the activations, there are the gradients of the micro-batch that is running.
    assert many <= 1.02 * few and many <= (p + 2) * activations


@pytest.mark.parametrize("way", WAYS)
def test_under_a_memory_limit_a_pipeline_recomputes_and_stays_one(way):
    free = matmul_pipeline(4, 8, way, 6, 4096, 512)
    tight = matmul_pipeline(4, 8, way, 6, 4096, 512, memory_limit=0.6 * free.peak_bytes)
    assert tight.peak_bytes <= 0.6 * free.peak_bytes and tight.predicted_run_seconds <= 1.5 * free.predicted_run_seconds


def irregular(seed, transport, ranks=6):
    """Unequal stages, several chunks on a mesh, skip connections and a tied table, against the model on one rank."""
    rng = np.random.default_rng(seed)
    count, m, way = int(rng.choice([2, 3, ranks])), rng.integers(2, 7), WAYS[seed % 2]
    places = [k % count for k in range(count * rng.integers(1, 3)) for _ in range(rng.integers(1, 4))]
    skips = [rng.integers(k + 1) if rng.random() < 0.3 else None for k in range(len(places))]
    values = {f"w{k}": rng.normal(0, 0.3, (16, 16)) for k in range(len(places))} | {"table": rng.normal(size=(11, 16))}
    ids = rng.integers(0, 11, (m, 5))

    def run(meshes, transport, **options):
        g = bx.Graph()
        homes = [*(meshes[k] for k in places), meshes[0]]
        weights = [g.input(name, x.shape, x.dtype, at.layout()) for (name, x), at in zip(values.items(), homes)]
        table = weights[-1]
        head = table.to(homes[-2].layout())

        def loss(number):
            seen = [table[g.constant(ids[number], layout=meshes[0].layout(S(0)))]]
            for w, mesh, skip in zip(weights, homes, skips):
                h = np.tanh(seen[-1].to(mesh.layout(S(0))) @ w)
                seen.append(h if skip is None else h + seen[skip].to(mesh.layout(S(0))))
            return bx.nn.cross_entropy(seen[-1] @ head.T, ids[number])

        for name, w, gradient in zip(values, weights, gradients(map(loss, range(m)), weights, way)):
            g.output(f"d{name}", gradient, w.layout)
        plan = bx.compile(g, **options)
        verify_every_stage(plan)
        with plan.load(transport=transport) as exe:
            exe(**values)
            return plan, [each.numpy() for each in exe(**values).values()]

    slow = bx.Topology(flops=1e6)
    plan, found = run(stages(count, ranks // count), transport, topology=slow)
    if seed % 4 > 1:
        with suppress(MemoryError):
            found = run(stages(count, ranks // count), transport, topology=slow, memory_limit=plan.peak_bytes - 1)[1]
    for actual, expected in zip(found, run([bx.Mesh(x=1)] * count, "simulate")[1], strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-10)
    return plan._compilation.stages["pipeline"] != plan._compilation.stages["recompute_marked"]


def test_irregular_pipelines_give_the_right_gradients():
    assert sum(irregular(seed, "simulate") for seed in range(8)) >= 7


@pytest.mark.parametrize(("seed", "transport"), [(20, "shared"), (21, "mpi"), (22, "mpi"), (23, "shared")])
def test_irregular_pipelines_do_not_hang_on_real_ranks(seed, transport):
    on_ranks(6, irregular, seed, transport)


def test_a_jitted_step_is_pipelined_too():
    layouts, rng = [mesh.layout() for mesh in stages(3)], np.random.default_rng(0)
    x, values = rng.normal(size=(4, 50, 200)), rng.normal(size=(3, 200, 200))

    @bx.jit(topology=bx.Topology(flops=1e6))
    def step(weights, batch):
        loss = 0
        for h in batch:
            for w in weights:
                h = h.to(w.layout) @ w
            loss = loss + h.sum()
        return bx.grad(loss, weights)

    with bx.use(bx.Mesh(x=3), transport="simulate"):
        args = [bx.asarray(w, layout) for w, layout in zip(values, layouts)], bx.asarray(x, layouts[0])
        assert any(map(is_pipelined, step.plan(*args)._compilation.compiled.program))
        expected = np.outer((x @ values[0]).sum((0, 1)), values[2].sum(1))
        np.testing.assert_allclose(step(*args)[1].numpy(), expected)
