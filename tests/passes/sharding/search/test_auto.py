"""`mesh.auto()`."""

import json
import math
import os
import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import boxing as bx
import boxing.numpy as bnp
from benchmarks import llama_layouts
from boxing import B, S
from boxing.errors import LayoutError, LimitError
from boxing.passes.sharding.search import ties
from tests.passes.support import Case, attention_block, kinds
from tests.shared_job import on_ranks


def training_step(mesh, batch, width, layers=1, optimizer=None, init=None):
    g, weights = bx.Graph(), []
    h = g.input("x", (batch, width), "float32", mesh.auto())
    for i in range(layers):
        up = g.variable(f"up{i}", (width, 4 * width), "float32", mesh.auto(), init and init((width, 4 * width)))
        down = g.variable(f"down{i}", (4 * width, width), "float32", mesh.auto(), init and init((4 * width, width)))
        h = np.tanh(h @ up) @ down
        weights += [up, down]
    loss = (h * h).mean()
    (optimizer or bx.optim.SGD(0.1)).step(g, weights, bx.grad(loss, weights))
    g.output("loss", loss, mesh.auto())
    return g


def test_a_wide_batch_gives_data_parallelism():
    mesh = bx.Mesh(x=8)
    plan = bx.compile(training_step(mesh, 2**16, 128, layers=2))
    assert plan.layouts["x"] == mesh.layout(S(0))
    assert {plan.layouts[name] for name in ("up0", "down0", "up1", "down1")} == {mesh.layout()}
    assert set(kinds(plan)) == {"all_reduce"}
    assert plan.bytes_received == 2 * 7 * 4 * (4 * 4 * 128**2 + 1)


def test_wide_weights_give_megatrons_columns_and_then_rows():
    mesh = bx.Mesh(x=8)
    plan = bx.compile(training_step(mesh, 64, 4096, layers=2))
    assert [plan.layouts[name] for name in ("up0", "down0", "up1", "down1")] == [
        mesh.layout(S(d)) for d in (1, 0, 1, 0)
    ]
    assert plan.bytes_received <= 3 * 2 * 7 * 4 * (64 * 4096 + 1)


def test_a_tight_memory_limit_gives_zero_3():
    mesh, weights = bx.Mesh(x=16), 16 * 4 * 1024**2 * 4
    g = training_step(mesh, 16 * 1024, 1024, layers=8, optimizer=bx.optim.AdamW())
    activations = 8 * 5 * 1024**2 * 4
    plan = bx.compile(g, memory_limit=activations + weights * 7 // 8)
    assert plan.peak_bytes <= activations + weights * 7 // 8
    assert plan.layouts["x"] == mesh.layout(S(0))
    assert all(layout.splits for name, layout in plan.layouts.items() if "up" in name or "down" in name)
    assert {"all_gather", "reduce_scatter"} <= set(kinds(plan))
    assert plan.bytes_received <= 3 * 15 * weights + 1024


def test_a_limit_that_no_layout_meets_is_refused():
    with pytest.raises(LimitError, match="memory_limit"):
        bx.compile(training_step(bx.Mesh(x=4), 64, 256), memory_limit=1000)


PROGRAMS = [
    lambda a, b, c: np.tanh(a @ b) @ c,
    lambda a, b, c: a @ (b @ c) + a,
    lambda a, b, c: bx.nn.softmax(a @ b) @ c - a.mean(0),
    lambda a, b, c: (a.T @ a) @ (b + c.T),
    lambda a, b, c: np.sort(a, 0) @ np.cumsum(b, 1) * c.sum(1),
    lambda a, b, c: np.exp(a - a.max(0)).sum(1, keepdims=True) * (b * c.T).sum(0),
]


def enumerated(seed, mesh):
    """The predicted time with every layout open, and the least over all that could be named."""
    rng = np.random.default_rng(seed)
    m, k, n = (int(length) for length in rng.choice([48, 384, 3072], 3))
    topology = bx.Topology(bandwidth=float(rng.choice([2e8, 8e9])))

    def seconds(*layouts):
        g = bx.Graph()
        inputs = map(g.input, "abc", [(m, k), (k, n), (n, k)], ["float32"] * 3, layouts)
        g.output("y", PROGRAMS[seed % len(PROGRAMS)](*inputs), layouts[3])
        return bx.compile(g, topology=topology).predicted_run_seconds

    named = [mesh.layout(*each) for each in product([B, S(0), S(1)], repeat=len(mesh.shape))]
    return seconds(*[mesh.auto()] * 4), min(seconds(*each) for each in product(named, repeat=4))


@pytest.mark.parametrize("seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(6, 60))])
def test_the_choice_is_within_2_percent_of_the_best_of_all_layouts(seed):
    chosen, best = enumerated(seed, bx.Mesh(x=3))
    assert chosen <= 1.02 * best


@pytest.mark.parametrize("mesh", [bx.Mesh(x=3), bx.Mesh(a=2, b=3)], ids=str)
def test_a_block_with_every_layout_open_gives_numpys_values(mesh):
    case = Case()
    arrays = [case.rng.normal(size=shape) for shape in [(5, 7, 8), *[(8, 8)] * 4, (8, 19), (19, 8)]]
    lazy = [case.given(array, mesh.auto()) for array in arrays]
    case.output(attention_block(*lazy, heads=2), attention_block(*arrays, heads=2), mesh.auto())
    # Slow arithmetic makes splitting pay even at this size.
    assert any(layout.splits for layout in case.compile(topology=bx.Topology(flops=1e5)).layouts.values())


def losses(mesh, transport):
    rng = np.random.default_rng(0)
    g = training_step(mesh, 7, 5, 2, bx.optim.AdamW(0.1), lambda shape: rng.normal(size=shape).astype("float32"))
    x = rng.normal(size=(7, 5)).astype("float32")
    with bx.compile(g, topology=bx.Topology(flops=1e5)).load(transport=transport) as exe:
        return [float(exe(x=x)["loss"].numpy()) for _ in range(3)]


def test_training_on_real_ranks_follows_one_ranks_losses():
    for found in on_ranks(3, losses, bx.Mesh(x=3), "auto"):
        np.testing.assert_allclose(found, losses(bx.Mesh(x=1), "simulate"), rtol=1e-4)


def test_tied_layers_do_as_well_as_free_ones(monkeypatch):
    g = training_step(bx.Mesh(x=4), 64, 1024, layers=12)
    free = bx.compile(g)
    monkeypatch.setattr(ties, "TIE_FROM", 100)
    assert bx.compile(g).predicted_run_seconds <= 1.02 * free.predicted_run_seconds


def test_named_layouts_stay_and_the_report_gives_the_next_best():
    mesh, g = bx.Mesh(x=4), bx.Graph()
    x = g.input("x", (4096, 256), "float32", mesh.layout(S(0)))
    g.output("y", x @ g.input("w", (256, 256), "float32", mesh.auto()), mesh.auto())
    plan = bx.compile(g)
    assert plan.layouts == {"x": mesh.layout(S(0)), "w": mesh.layout(), "y": mesh.layout(S(0))}
    assert not plan.collectives
    w, _ = json.loads(plan.to_json())["auto"]
    assert (w["name"], w["layout"]) == ("w", "(B)") and w["next_best"]["layout"] in ("(S0)", "(S1)")
    gather = 256 * 256 * 4 * 3 / 4 / bx.Topology().bandwidth
    assert math.isclose(w["next_best"]["extra_seconds"], gather, rel_tol=0.4)
    assert "next best" in str(plan)


def test_auto_is_refused_where_a_layout_must_be_known():
    mesh = bx.Mesh(x=2)
    with pytest.raises(LayoutError, match=r"mesh\.auto\(\)"):
        bx.Graph().input("x", (4,), "float32", mesh.layout()).to(mesh.auto())
    with pytest.raises(LayoutError, match=r"plan\.layouts"):
        mesh.auto().slices((4,), 0)


def test_the_plan_is_the_same_whatever_the_hash_seed():
    code = (
        "import boxing as bx; from tests.passes.sharding.search.test_auto import training_step;"
        "print(bx.compile(training_step(bx.Mesh(a=2, b=3), 512, 512)).explain(after='final'))"
    )
    root = Path(__file__).parents[4]
    runs = [
        subprocess.run(
            [sys.executable, "-c", code],
            env=os.environ | {"PYTHONHASHSEED": seed},
            cwd=root,
            capture_output=True,
            check=True,
            timeout=120,
        )
        for seed in "12"
    ]
    assert runs[0].stdout == runs[1].stdout


@pytest.mark.long
@pytest.mark.parametrize("ranks", llama_layouts.CASES)
def test_llama_7b_is_predicted_no_slower_than_under_any_named_strategy(ranks):
    auto, *named = (llama_layouts.predicted(name, ranks) for name in llama_layouts.NAMES)
    assert auto <= min(named) < math.inf


def test_a_lazy_array_with_no_layout_lies_as_suits_its_readers():
    def sorted_columns():
        x = bnp.random.default_rng(0).random((4096, 2048))
        return x, np.sort(x, 0)

    with bx.use(mesh=bx.Mesh(x=3), transport="simulate"):
        x, y = sorted_columns()
        assert not bx.plan_of(y).collectives
        np.testing.assert_array_equal(y.numpy(), np.sort(x.numpy(), 0))
        assert y.layout == bx.Mesh(x=3).layout(S(1))
        x, y = sorted_columns()
        promised = y.layout
        bx.compute(y)
        assert y.layout == promised == bx.Mesh(x=3).layout(S(0))
