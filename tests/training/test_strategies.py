import numpy as np
import pytest

import boxing as bx
from boxing import S

MESH = bx.Mesh(data=2, model=3)


def activation(strategy):
    return strategy.graph().input("h", (4, 5, 6), float, strategy.mesh.layout())


def assert_only_copies(h, *dims):
    nodes, value = list(h.tape.nodes), h.value
    first, second = bx.annotate(h, *dims), bx.annotate(h, *dims)
    assert h.tape.nodes == nodes and first.value is second.value is value
    first[0] = 1
    assert first.value is not value and h.value is value
    h[0] = 2
    assert h.value is not value and second.value is value


@pytest.mark.parametrize(
    "name, spec", [("batch", ["data"]), ("fsdp", ["data"]), ("tensor", ["data"]), ("2d", ["data", None, "model"])]
)
def test_an_annotation_lays_out_the_tensor_and_its_gradient(name, spec):
    h = activation(bx.Strategy(name, MESH))
    annotated = bx.annotate(h, "batch", "seq", "embed")
    assert annotated.layout == bx.grad(annotated.sum(), [h])[0].layout == MESH.spec(*spec)


@pytest.mark.parametrize(
    "name, mesh, dims",
    [
        ("none", MESH, ("batch", "seq", "embed")),
        ("batch", MESH, (None, "seq", "embed")),
        ("2d", bx.Mesh(data=1, model=1), ("batch", "seq", "embed")),
        ("tensor", bx.Mesh(data=1, model=3), ("batch", "seq", "embed")),
    ],
)
def test_an_annotation_with_no_rule_or_only_axes_of_size_one_does_nothing(name, mesh, dims):
    assert_only_copies(activation(bx.Strategy(name, mesh)), *dims)


def test_without_a_strategy_an_annotation_does_nothing():
    assert_only_copies(bx.Graph().input("h", (4,), float, MESH.layout()), "batch")
    assert bx.annotate(h := np.ones(4), "batch") is h


def test_rules_apply_in_order_while_their_axes_are_free():
    rules = [("expert", ("model", "data")), ("batch", "data"), ("embed", "data"), ("embed", "model")]
    strategy = bx.Strategy(rules, MESH, names=["expert"])
    assert strategy.layout((6, 6), "embed", "expert") == MESH.spec(None, ("model", "data"))
    assert strategy.layout((6, 6), "embed", "batch") == MESH.spec("model", "data")
    assert strategy.layout((6, 6), "embed", "embed") == MESH.spec("data", "model")


@pytest.mark.parametrize("ranks, sizes", [(2, [384, 192]), (4, [192, 192, 192, 0])])
def test_blocks_keep_whole_heads_together(ranks, sizes):
    mesh = bx.Mesh(tp=ranks)
    strategy = bx.Strategy("tensor", mesh, blocks={"heads": 3}, model="tp")
    assert strategy.layout((576, 8), "heads", "embed") == mesh.layout(S(0, sizes=sizes))


@pytest.mark.parametrize(
    "misuse, cause",
    [
        (lambda: bx.annotate(activation(bx.Strategy("none", MESH)), "batch", "seq", "embd"), "Did you mean 'embed'"),
        (lambda: bx.annotate(activation(bx.Strategy("none", MESH)), "batch", "seq"), "one name, or None, for each"),
        (lambda: bx.Strategy(None, MESH), "Give pairs"),
        (lambda: bx.Strategy("fdsp", MESH), "Did you mean 'fsdp'"),
        (lambda: bx.Strategy({"bacth": "data"}, MESH), "Did you mean 'batch'"),
        (lambda: bx.Strategy({"batch": "dat"}, MESH), "no axis 'dat'"),
        (lambda: bx.Strategy("2d", bx.Mesh(data=4)), "no axis 'model'"),
        (lambda: bx.Strategy("tensor", bx.Mesh(dta=2, model=2)), "an axis 'dta'"),
        (lambda: bx.Strategy("none", bx.Mesh(dta=2)), "an axis 'dta'"),
        (lambda: bx.Strategy("tensor", MESH, blocks={"heads": 3}).layout((8,), "heads"), "not 3 equal blocks"),
        (lambda: bx.Strategy("2d", MESH).weight(bx.Graph(), "w", (2,), float, ["mlp"]), r"strategy\.graph\(\)"),
    ],
)
def test_a_misspelling_is_an_error_under_every_strategy(misuse, cause):
    with pytest.raises(bx.BoxingError, match=cause):
        misuse()


@pytest.mark.parametrize("ranks", [2, 4])
@pytest.mark.parametrize("backward, count", [(False, 2), (True, 4)])
def test_a_megatron_block_has_two_all_reduces_forward_and_two_backward(ranks, backward, count):
    strategy = bx.Strategy("tensor", bx.Mesh(model=ranks), blocks={"heads": 4})
    g, whole = strategy.graph(), strategy.mesh.layout()
    q, k, v = (strategy.weight(g, name, (64, 64), "float32", ("embed", "heads")) for name in "qkv")
    o = strategy.weight(g, "o", (64, 64), "float32", ("heads", "embed"))
    up = strategy.weight(g, "up", (64, 256), "float32", ("embed", "mlp"))
    down = strategy.weight(g, "down", (256, 64), "float32", ("mlp", "embed"))
    gains = [strategy.weight(g, f"gain{i}", (64,), "float32", [None]) for i in range(2)]
    x = g.input("x", (2, 16, 64), "float32", whole)
    normed = bx.nn.layer_norm(x, gains[0])
    queries, keys, values = ((normed @ w).reshape(2, 16, 4, 16).swapaxes(1, 2) for w in (q, k, v))
    h = x + (bx.nn.softmax(queries @ keys.mT / 4) @ values).swapaxes(1, 2).reshape(x.shape) @ o
    y = h + bx.nn.gelu(bx.nn.layer_norm(h, gains[1]) @ up) @ down
    g.output("y", y, whole)
    if backward:
        weights = [q, k, v, o, up, down, *gains]
        dx, *gradients = bx.grad((y * y).sum(), [x, *weights])
        g.output("dx", dx, whole)
        bx.optim.AdamW().step(g, weights, gradients)
    found = [(c.kind, c.bytes_received) for c in bx.compile(g).collectives]
    assert found == [("all_reduce", 2 * x.nbytes * (ranks - 1))] * count
