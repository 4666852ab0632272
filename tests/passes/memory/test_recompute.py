import re

import numpy as np
import pytest

import boxing as bx
from boxing import S
from boxing.passes import retries
from tests.passes.support import verify_every_stage
from tests.shared_job import on_ranks

MESH = bx.Mesh(x=3)


def layer(h, w):
    return np.tanh(h @ w)


def noisy(h, w):
    return layer(bx.nn.dropout(h, 0.25, seed=7), w) @ w


def chain(rows, width, f=layer, layers=64, group=1, wrap=lambda f: f, mesh=MESH):
    g = bx.Graph()
    h = g.input("x", (rows, width), "float32", mesh.layout(S(0)))
    weights = [g.input(f"w{k}", (width, width), "float32", mesh.layout()) for k in range(layers)]

    def block(h, some):
        for w in some:
            h = f(h, w)
        return h

    for start in range(0, layers, group):
        h = wrap(block)(h, weights[start : start + group])
    for k, gradient in enumerate(bx.grad((h * h).sum(), weights)):
        g.output(f"g{k}", gradient, mesh.layout())
    return g


def results(plan, rows, width, layers=64, transport="simulate"):
    rng = np.random.default_rng(0)
    values = {f"w{k}": rng.normal(0, width**-0.5, (width, width)).astype("float32") for k in range(layers)}
    with plan.load(transport=transport) as exe:
        return np.stack([x.numpy() for x in exe(x=rng.normal(size=(rows, width)).astype("float32"), **values).values()])


def test_a_chain_trains_in_a_third_of_its_activations_for_little_more_time():
    g, activations = chain(3 * 16384, 1024), 64 * 16384 * 1024 * 4
    free = bx.compile(g)
    limit = free.peak_bytes - activations * 2 // 3
    tight = bx.compile(g, memory_limit=limit)
    assert tight.peak_bytes <= limit and tight.predicted_run_seconds <= 1.4 * free.predicted_run_seconds


def same_bits_under_a_limit(f, transport):
    g = chain(1000, 8, f, layers=16)
    free = bx.compile(g, reproducible=True)
    tight = bx.compile(g, reproducible=True, memory_limit=free.peak_bytes // 2)
    verify_every_stage(tight)
    np.testing.assert_array_equal(*(results(plan, 1000, 8, 16, transport) for plan in (tight, free)))


@pytest.mark.parametrize("f", [layer, noisy])
def test_gradients_and_random_draws_keep_their_bits(f):
    same_bits_under_a_limit(f, "simulate")


def test_recomputing_on_real_ranks():
    on_ranks(3, same_bits_under_a_limit, noisy, "auto")


def test_a_limit_is_refused_where_recomputing_is_disabled():
    g = chain(1000, 8, layers=16)
    with pytest.raises(MemoryError, match="memory_limit is"):
        bx.compile(g, memory_limit=bx.compile(g).peak_bytes // 2, disable=["recompute"])


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("f", [layer, noisy, bx.recompute(noisy)])
def test_marked_calls_keep_only_their_borders(f, optimize):
    plain, marked = (
        bx.compile(chain(1000, 8, f, 36, 6, wrap), optimize=optimize, reproducible=True)
        for wrap in (lambda f: f, bx.recompute)
    )
    verify_every_stage(marked)
    assert marked.peak_bytes < 0.55 * plain.peak_bytes
    np.testing.assert_array_equal(results(marked, 1000, 8, 36), results(plain, 1000, 8, 36))


def test_a_marked_function_may_nest_its_results_close_over_tensors_and_take_numpy_arrays():
    g, x = bx.Graph(), np.linspace(-1, 1, 7)
    t = g.input("x", (7,), float, MESH.layout(S(0)))
    outer = np.exp(t)
    f = bx.recompute(lambda a, power: {"y": [np.sin(a * outer) ** power], "same": a, "n": 3})
    found = f(t, power=2)
    assert found["same"] is t and found["n"] == 3 and bx.recompute(np.sin)(0.0) == 0
    g.output("slope", bx.grad(found["y"][0].sum(), [t])[0])
    expected = np.sin(2 * x * np.exp(x)) * (1 + x) * np.exp(x)
    np.testing.assert_allclose(bx.compile(g).simulate(x=x)["slope"].numpy(), expected, atol=1e-12)


def test_a_marked_function_may_write_to_its_argument():
    def double_and_square(a):
        a *= 2
        return np.sin(a) * a

    g, x = bx.Graph(), np.linspace(-1, 1, 7)
    t = g.input("x", (7,), float, MESH.layout(S(0)))
    h = t + 1
    y = bx.recompute(double_and_square)(h)
    g.output("slope", bx.grad((y + h).sum(), [t])[0])
    a = 2 * (x + 1)
    np.testing.assert_allclose(bx.compile(g).simulate(x=x)["slope"].numpy(), 2 * (np.cos(a) * a + np.sin(a) + 1))


def test_recompute_takes_a_function():
    with pytest.raises(bx.BoxingError, match="takes a function"):
        bx.recompute(bx.Graph().ones(3))


@pytest.mark.parametrize(("zero", "share"), [(0, 4), (1, 1 + 3 / 64), (2, 1 + 3 / 64), (3, 4 / 64)])
@pytest.mark.parametrize("clip_norm", [None, 1.0])
def test_zero_peaks_at_its_formula_and_two_layers(zero, share, clip_norm):
    mesh, g, weight = bx.Mesh(dp=64), bx.Graph(), 4096 * 4096 * 4
    optimizer = bx.optim.AdamW(zero=zero, axes="dp", clip_norm=clip_norm)
    h = g.input("x", (64, 4096), "float32", mesh.layout(S(0)))
    weights = [optimizer.weight(g, f"w{k}", (4096, 4096), "float32", mesh.layout(), init=0) for k in range(32)]
    for w in weights:
        h = layer(h, w)
    optimizer.step(g, weights, bx.grad(h.sum(), weights))
    assert bx.compile(g).peak_bytes <= (32 * share + 2.05) * weight


def test_a_jitted_step_recomputes_and_lazy_arrays_just_run():
    def step(x, weights, count, wrap):
        for w in weights:
            x = wrap(lambda h, w: layer(layer(bx.nn.dropout(h, 0.1, 3, count), w), w))(x, w)
        return bx.grad(x.sum(), weights)

    rng, jitted = np.random.default_rng(0), bx.jit(step)
    with bx.use(MESH, transport="simulate"):
        x = bx.asarray(rng.normal(size=(1000, 4)), MESH.layout(S(0)))
        args = x, [bx.asarray(rng.normal(size=(4, 4))) for _ in range(8)], np.int64(2)
        plain, marked = ((*args, wrap) for wrap in (lambda f: f, bx.recompute))
        assert jitted.plan(*marked).peak_bytes < 0.6 * jitted.plan(*plain).peak_bytes
        np.testing.assert_allclose(jitted(*marked)[0].numpy(), jitted(*plain)[0].numpy())
        np.testing.assert_allclose(bx.recompute(np.tanh)(x).numpy(), np.tanh(x.numpy()))
        assert (bx.nn.dropout(x, 0.5, 1).numpy() == 0).mean() == pytest.approx(0.5, abs=0.05)


def test_a_limit_far_out_of_reach_is_refused_without_scheduling_and_says_what_would_do(monkeypatch):
    g, activation = chain(3 * 4096, 8, layers=200), 4096 * 8 * 4
    with monkeypatch.context() as patch, pytest.raises(MemoryError, match="needs about") as refusal:
        patch.delattr(retries, "fit_memory")
        bx.compile(g, memory_limit=2 * activation)
    needed = int(re.search(r"about ([\d,]+)", str(refusal.value))[1].replace(",", ""))
    assert bx.compile(g, memory_limit=needed).peak_bytes <= needed < 50 * activation
