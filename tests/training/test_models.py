"""Parts that models are built from: dropout, smoothed labels, convolutions and fused weights."""

import numpy as np
import pytest
import safetensors.numpy
from numpy.lib.stride_tricks import sliding_window_view

import boxing as bx
from boxing import S
from tests.passes.support import Case, kinds
from tests.shared_job import on_ranks

MESH = bx.Mesh(x=3)


def dropped(layout, transport="simulate", steps=(0,), rate=0.25, seed=1):
    g = bx.Graph()
    x = g.input("x", (70, 100), "float32", layout)
    y = bx.nn.dropout(x, rate, seed, g.input("step", (), "int64", layout.mesh.layout()))
    g.output("y", y)
    g.output("slope", bx.grad(y.sum(), [x])[0])
    with bx.compile(g).load(transport=transport) as exe:
        return np.array([[a.numpy() for a in exe(x=np.full(x.shape, 3, "f4"), step=n).values()] for n in steps])


def test_dropout_keeps_the_mean_and_draws_anew_for_each_step_and_seed():
    (y, slope), (later, _) = dropped(MESH.layout(), steps=(0, 1))
    assert set(np.unique(y)) == {0, 4} and (y == 0).mean() == pytest.approx(0.25, abs=0.02)
    np.testing.assert_allclose(slope, y / 3)
    for other in later, dropped(MESH.layout(), seed=2)[0, 0]:
        assert ((y == 0) & (other == 0)).mean() == pytest.approx(0.25**2, abs=0.015)
    assert (dropped(MESH.layout(), rate=0)[0, 0] == 3).all() and not dropped(MESH.layout(), rate=1).any()
    with pytest.raises(bx.BoxingError, match="from 0 to 1"):
        dropped(MESH.layout(), rate=25)


def test_dropout_has_the_same_mask_on_any_layout():
    expected = dropped(bx.Mesh(x=1).layout())
    np.testing.assert_array_equal(dropped(bx.Mesh(x=2, y=3).layout(S(1), S(0))), expected)
    np.testing.assert_array_equal(on_ranks(3, dropped, MESH.layout(S(1, [91, 0, 9])), "auto")[1], expected)


@pytest.mark.parametrize("dim", [0, 1])
def test_label_smoothing_mixes_in_the_uniform_distribution(dim):
    case, labels = Case(), np.array([3, -100, 0, 6, 2])
    x, a = case.input((5, 7), MESH.layout(S(dim)))
    logs, counted = a - np.log(np.exp(a).sum(1, keepdims=True)), (labels >= 0)[:, None]
    wanted = 0.9 * np.eye(7)[labels.clip(0)] + 0.1 / 7
    loss = bx.nn.cross_entropy(x, labels, ignore_index=-100, label_smoothing=0.1)
    case.output(loss, -(wanted * logs * counted).sum() / 4)
    case.output(bx.grad(loss, [x])[0], (np.exp(logs) - wanted) * counted / 4)
    case.compile()


def convolve(image, taps):
    margin = len(taps) // 2
    padded = np.pad(image, [(margin, margin), (margin, margin), (0, 0)])
    return np.einsum("yxcij,ijco->yxo", sliding_window_view(padded, taps.shape[:2], (0, 1)), taps)


@pytest.mark.parametrize("size", [3, 5])
def test_a_convolution_of_an_image_split_by_rows_exchanges_only_halos(size):
    case, rows = Case(), MESH.layout(S(0))
    (x, a), (w, b) = case.input((61, 20, 2), rows), case.input((size, size, 2, 2), MESH.layout())
    dy, c = case.input(a.shape, rows)
    case.output(y := convolve(x, w), convolve(a, b), rows)
    # Each of the two cuts is crossed by the rows that one window spans, at most.
    halos = 2 * size * (20 + size - 1) * 2 * 8
    assert case.compile().bytes_received <= halos
    case.output(bx.grad(y, [x], dy)[0], convolve(c, b[::-1, ::-1].swapaxes(2, 3)), rows)
    assert case.compile().bytes_received <= 2 * halos


@pytest.mark.parametrize("tokens", [4, 32, 128])
def test_gpt2s_fused_weight_loads_by_heads_and_needs_no_exchange(tmp_path, tokens):
    rng, g = np.random.default_rng(0), bx.Graph()
    stored = {"qkv": rng.normal(0, 0.03, (768, 2304)), "out": rng.normal(0, 0.03, (768, 768))}
    safetensors.numpy.save_file(stored, path := tmp_path / "gpt2.safetensors")
    x = g.input("x", (tokens, 768), "float64", MESH.layout())
    qkv = g.variable("qkv", (768, 3, 768), "float64", MESH.layout(S(2)))
    out = g.variable("out", (768, 768), "float64", MESH.layout(S(0)))
    q, k, v = np.einsum("ti,ipo->pto", x, qkv).reshape(3, tokens, 12, 64).swapaxes(1, 2)
    y = (bx.nn.attention(q, k, v).swapaxes(0, 1).reshape(tokens, 768) @ out).to(MESH.layout())
    g.output("y", y)
    for number, (tensor, gradient) in enumerate(zip([x, qkv, out], bx.grad((y * y).sum(), [x, qkv, out]))):
        g.output(f"g{number}", gradient, tensor.layout)
    plan = bx.compile(g)
    assert kinds(plan) == ["all_reduce"] * 2
    exe, a = plan.load(transport="simulate"), rng.normal(size=x.shape)
    with pytest.raises(bx.BoxingError, match="pass reshape=True"):
        bx.load_checkpoint(path, exe)
    bx.load_checkpoint(path, exe, reshape=True)
    q, k, v = (each.reshape(tokens, 12, 64).swapaxes(0, 1) for each in np.split(a @ stored["qkv"], 3, -1))
    weights = np.exp(q @ k.mT / 8)
    mixed = (weights / weights.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(tokens, 768)
    np.testing.assert_allclose(exe(x=a)["y"].numpy(), mixed @ stored["out"], atol=1e-10)
