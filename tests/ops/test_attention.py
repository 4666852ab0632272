import ml_dtypes
import numpy as np
import pytest

import boxing as bx
from boxing import S
from boxing.ops.attention import blocks
from tests.ops import checker
from tests.shared_job import on_ranks

MIB = 2**20
THREE = bx.Mesh(x=3)


def dense(q, k, v, grad, causal=False, mask=None, scale=None):
    """The result and the three gradients, from the whole score matrix in float64."""
    q, k, v, grad = (each.astype(float) for each in (q, k, v, grad))
    group, scale = q.shape[-3] // k.shape[-3], scale or q.shape[-1] ** -0.5
    keys, values = np.repeat(k, group, -3), np.repeat(v, group, -3)
    seen = np.tri(q.shape[-2], k.shape[-2], k.shape[-2] - q.shape[-2] if causal else k.shape[-2], bool)
    scores = np.where(seen if mask is None else seen & mask, scale * q @ keys.mT, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-1e300))
    weights /= np.maximum(weights.sum(-1, keepdims=True), 1e-300)
    pulled = grad @ values.mT
    pulled = scale * weights * (pulled - (weights * pulled).sum(-1, keepdims=True))
    shared = [
        each.reshape(*k.shape[:-2], group, *each.shape[-2:]).sum(-3) for each in (pulled.mT @ q, weights.mT @ grad)
    ]
    return [weights @ values, pulled @ keys, *shared]


def planned(shapes, layouts, dtype="float64", mask=None, optimize=True, **options):
    """The result has the layout of its gradient, and each other gradient that of its tensor."""
    g = bx.Graph()
    q, k, v, grad = (g.input(name, *each) for name, *each in zip("qkvg", shapes, [dtype] * 4, layouts))
    out = bx.nn.attention(q, k, v, mask=None if mask is None else g.constant(mask, layout=layouts[4]), **options)
    results = [out, *bx.grad(out, [q, k, v], cotangent=grad)]
    for name, result, layout in zip(["out", "dq", "dk", "dv"], results, [layouts[3], *layouts]):
        g.output(name, result, layout.without_partial())
    return bx.compile(g, optimize=optimize)


def shapes_of(batch, heads, key_heads, queries, keys, width=4, value_width=3):
    by_query, by_key = (*batch, heads, queries), (*batch, key_heads, keys)
    return [(*by_query, width), (*by_key, width), (*by_key, value_width), (*by_query, value_width)]


def check(shapes, layouts, dtype="float64", tolerance=1e-12, transport="simulate", optimize=True, size=1, **options):
    rng = np.random.default_rng(0)
    arrays = [rng.normal(0, size, shape).astype(dtype) for shape in shapes]
    plan = planned(shapes, layouts, dtype, optimize=optimize, **options)
    with plan.load(transport=transport) as exe:
        for result, expected in zip(exe(**dict(zip("qkvg", arrays))).values(), dense(*arrays, **options), strict=True):
            assert result.dtype == dtype
            error = tolerance * abs(expected).max(initial=1)
            np.testing.assert_allclose(result.numpy().astype(float), expected, rtol=0, atol=error)
    return {each.kind for each in plan.collectives}


@pytest.mark.parametrize("seed", range(40))
def test_values_and_gradients_are_the_dense_ones_on_any_layouts(seed, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_ROWS", 4)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 128 if seed % 2 else 2048)
    rng = np.random.default_rng(seed)
    key_heads, group, queries, keys = rng.integers(1, [4, 4, 10, 12]).tolist()
    shapes = shapes_of([(), (2,)][seed % 3 == 0], key_heads * group, key_heads, queries, keys)
    mask_shape = [length if rng.random() < 0.7 else 1 for length in (*shapes[0][:-1], keys)]
    mesh = checker.MESHES[rng.integers(3)]
    choices = [
        [x for x in checker.layouts_of(mesh, shape, np.dtype(int)) if not x.partial] for shape in [*shapes, mask_shape]
    ]
    layouts = [checker.pick(rng, each) for each in choices]
    if seed % 4 < 2:
        layouts[:4] = [mesh.layout(x=S(-2), **({"y": S(-3)} if seed % 8 < 4 and mesh.size > 3 else {}))] * 4
    mask = rng.random(mask_shape) < 0.6 if rng.random() < 0.6 else None
    check(shapes, layouts, mask=mask, causal=bool(rng.integers(2)), optimize=seed % 5 > 1)


@pytest.mark.parametrize(("queries", "keys"), [(0, 5), (5, 0)])
def test_no_queries_or_no_keys(queries, keys):
    check(shapes_of((2,), 2, 1, queries, keys), [THREE.layout(S(2))] * 4, causal=True)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float16", 3e-3), (ml_dtypes.bfloat16, 2e-2)])
def test_compiled_blocks_match_with_large_scores_and_rows_that_see_nothing(dtype, tolerance):
    mask = np.random.default_rng(0).random((1, 301, 777)) < 0.9
    mask[:, 7], mask[:, 200:, :600] = False, False
    layouts = [bx.Mesh(x=2).layout(S(1))] * 5
    check(shapes_of((), 2, 1, 301, 777, 24, 40), layouts, dtype, tolerance, size=2, causal=True, mask=mask, scale=0.5)


def on_uneven_tokens(heads, key_heads):
    layout = THREE.layout(S(1, [250, 0, 50]))
    return check(shapes_of((), heads, key_heads, 300, 300, 16, 16), [layout] * 4, "float32", 1e-5, "auto", causal=True)


@pytest.mark.parametrize("heads", [(6, 6), (2, 1)])
def test_split_tokens_on_real_ranks(heads):
    assert all(on_ranks(3, on_uneven_tokens, *heads))


def test_split_heads_and_batches_send_nothing():
    layout = bx.Mesh(x=2, y=3).layout(S(0), S(1))
    assert not check(shapes_of((2,), 6, 3, 5, 5), [layout] * 4, causal=True)


def test_query_heads_may_be_split_more_finely_than_key_heads():
    heads, whole = THREE.layout(S(0)), THREE.layout()
    assert check(shapes_of((), 6, 2, 5, 5), [heads, whole, whole, heads]) == {"all_reduce"}


def long_context(key_heads):
    shapes = shapes_of((1,), 32, key_heads, 32768, 32768, 128, 128)
    return planned(shapes, [bx.Mesh(x=8).layout(S(2))] * 4, "float32", causal=True)


def test_many_heads_of_a_long_context_take_an_all_to_all():
    plan = long_context(32)
    assert {each.kind for each in plan.collectives} == {"all_to_all"}
    assert plan.bytes_received <= 8.1 * 512 * MIB * 7 / 8 and plan.peak_bytes <= 1024 * MIB


@pytest.mark.parametrize("key_heads", [1, 4])
def test_few_key_heads_go_round_a_ring(key_heads):
    plan = long_context(key_heads)
    # k and v make 7 moves in each pass, and their gradients 7 more.
    assert plan.bytes_received <= 6 * 7 * key_heads * 16 * MIB and plan.peak_bytes <= 640 * MIB


def test_one_query_goes_to_a_cache_that_is_split_by_position():
    whole, cache = THREE.layout(), THREE.layout(S(1))
    shapes, layouts = shapes_of((), 4, 2, 1, 3000), [whole, cache, cache, whole]
    assert check(shapes, layouts, causal=True) == {"all_reduce"} and planned(shapes, layouts).bytes_received < 2000


def test_dims_broadcast_and_the_scale_may_be_learned():
    g, rng = bx.Graph(), np.random.default_rng(0)
    q, k, v = rng.normal(size=(2, 3, 4, 5)), rng.normal(size=(6, 5)), rng.normal(size=(6, 2))
    scale = g.input("scale", (), float, THREE.layout())
    out = bx.nn.attention(q, k, v, scale=scale)
    g.output("out", out)
    g.output("slope", bx.grad(out.sum(), [scale])[0])
    g.output("flat", bx.nn.attention(q[0, 0], k, v, scale=scale))
    results = bx.compile(g).simulate(scale=0.3)
    expected, dq, *_ = dense(q, *(np.tile(x, (2, 1, 1, 1)) for x in (k, v)), np.ones(out.shape), scale=0.3)
    for name, value in {"out": expected, "slope": (dq * q).sum() / 0.3, "flat": expected[0, 0]}.items():
        np.testing.assert_allclose(results[name].numpy(), value, strict=True)


@pytest.mark.parametrize(
    ("shapes", "options", "words"),
    [
        ([(4, 5, 2), (3, 5, 2), (3, 5, 2)], {}, "a multiple of that"),
        ([(4, 5, 2), (4, 5, 3), (4, 5, 2)], {}, "as wide as k"),
        ([(4, 5, 2)] * 3, {"mask": np.zeros((5, 5))}, "Give a boolean one"),
        ([(4, 5, 2)] * 3, {"mask": np.ones((5, 4), bool)}, "broadcasts to"),
        ([(4, 5, 2)] * 3, {"causal": np.ones((5, 5), bool)}, "as mask="),
    ],
)
def test_misfits_are_refused(shapes, options, words):
    with pytest.raises(bx.BoxingError, match=words):
        bx.nn.attention(*map(bx.Graph().ones, shapes), **options)


def test_lazy_arrays_and_jitted_functions_attend_too():
    arrays = [np.random.default_rng(0).normal(size=shape) for shape in shapes_of((), 4, 2, 7, 7)]
    out, dq, *_ = dense(*arrays, causal=True)
    with bx.use(THREE, transport="simulate"):
        q, k, v, grad = (bx.asarray(each, THREE.layout(S(1))) for each in arrays)
        np.testing.assert_allclose(bx.nn.attention(q, k, v, causal=True).numpy(), out)
        slope = bx.jit(lambda q: bx.grad(bx.nn.attention(q, k, v, causal=True), [q], grad)[0])
        np.testing.assert_allclose(slope(q).numpy(), dq, atol=1e-12)
