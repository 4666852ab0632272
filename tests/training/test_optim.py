from collections import Counter

import numpy as np
import pytest

import boxing as bx
from boxing import B, S
from tests.shared_job import on_ranks

SHAPES = {"w": (5, 7), "b": (7,), "u": (7, 13), "gain": ()}
RNG = np.random.default_rng(0)
START = {name: RNG.normal(size=shape) for name, shape in SHAPES.items()}
BATCHES = RNG.normal(size=(6, 11, 5))


def record(optimizer, mesh, micro=False, shapes=SHAPES):
    g = bx.Graph()
    x = g.input("x", (11, shapes["w"][0]), float, mesh.layout(dp=S(0)))
    split = {"w": S(1), "b": S(0), "u": S(0)} if "tp" in mesh.names else {}
    weights = [
        optimizer.weight(
            g, name, shape, float, mesh.layout(tp=split[name]) if name in split else mesh.layout(), init(name, shape)
        )
        for name, shape in shapes.items()
    ]
    w, b, u, gain = weights
    loss = gain * ((np.tanh(x @ w + b) @ u) ** 2).mean()
    if micro:
        optimizer.accumulate(g, weights, bx.grad(loss, weights))
    else:
        norm = optimizer.step(g, weights, bx.grad(loss, weights))
        if optimizer.clip_norm:
            g.output("norm", norm)
    return g


def init(name, shape):
    return START[name] if shape == SHAPES[name] else 0


def gradients_of(p, x):
    h = np.tanh(x @ p["w"] + p["b"])
    y = h @ p["u"]
    dy = 2 * p["gain"] * y / y.size
    dz = dy @ p["u"].T * (1 - h * h)
    return {"w": x.T @ dz, "b": dz.sum(0), "u": h.T @ dy, "gain": (y * y).mean()}


def norm_of(gradients):
    return np.sqrt(sum((g * g).sum() for g in gradients.values()))


def adamw(batches, rates, decay=0.1, clip=np.inf):
    p, m, v = dict(START), Counter(), Counter()
    for t, (x, lr) in enumerate(zip(batches, rates), 1):
        gradients = gradients_of(p, x)
        for k, g in gradients.items():
            g = g * min(1, clip / (norm_of(gradients) + 1e-6))
            m[k], v[k] = 0.9 * m[k] + 0.1 * g, 0.999 * v[k] + 0.001 * g * g
            p[k] = p[k] * (1 - lr * decay) - lr * m[k] / (1 - 0.9**t) / (np.sqrt(v[k] / (1 - 0.999**t)) + 1e-8)
    return p


def assert_weights(exe, expected):
    for name, value in expected.items():
        np.testing.assert_allclose(exe.variables[name].numpy(), value, rtol=1e-9, err_msg=name)


def check_adamw(mesh, zero, transport):
    optimizer = bx.optim.AdamW(0.1, weight_decay=0.1, clip_norm=0.5, zero=zero, axes="dp")
    with bx.compile(record(optimizer, mesh)).load(transport=transport) as exe:
        norm = exe(x=BATCHES[0])["norm"]
        assert float(norm) == pytest.approx(norm_of(gradients_of(START, BATCHES[0]))) and float(norm) > 0.5
        exe.variables["optim.lr"] = 0.03
        for x in BATCHES[1:3]:
            exe(x=x)
        assert_weights(exe, adamw(BATCHES, [0.1, 0.03, 0.03], clip=0.5))


@pytest.mark.parametrize("zero", range(4))
@pytest.mark.parametrize("mesh", [bx.Mesh(dp=1), bx.Mesh(dp=4), bx.Mesh(dp=3, tp=2)], ids=repr)
def test_adamw_with_clipping_and_a_changing_rate_follows_its_formula(mesh, zero):
    check_adamw(mesh, zero, "simulate")


@pytest.mark.parametrize("momentum, nesterov, zero", [(0, False, 0), (0, False, 2), (0.8, False, 1), (0.8, True, 3)])
def test_sgd_with_a_schedule_and_decay_by_name_follows_its_formula(momentum, nesterov, zero):
    def decay(name):
        return 0.0 if name == "b" else 0.2

    optimizer = bx.optim.SGD(
        lambda done: 0.1 / (1 + done), momentum=momentum, nesterov=nesterov, weight_decay=decay, zero=zero, axes="dp"
    )
    exe, p, velocity = bx.compile(record(optimizer, bx.Mesh(dp=3))).load(transport="simulate"), dict(START), Counter()
    for done, x in enumerate(BATCHES[:3]):
        exe(x=x)
        for k, g in gradients_of(p, x).items():
            g = g + decay(k) * p[k]
            velocity[k] = momentum * velocity[k] + g
            p[k] = p[k] - 0.1 / (1 + done) * (g + momentum * velocity[k] if nesterov else velocity[k])
    assert_weights(exe, p)


def check_accumulation(mesh, zero, transport):
    optimizer = bx.optim.AdamW(0.1, weight_decay=0.1, zero=zero, axes="dp", accumulating=True)
    last = bx.compile(record(optimizer, mesh)).load(transport=transport)
    earlier = bx.compile(record(optimizer, mesh, micro=True)).load(transport=transport, share=last)
    groups = [BATCHES[:3], BATCHES[3:4], BATCHES[4:]]
    for group in groups:
        for x in group[:-1]:
            earlier(x=x)
        last(x=group[-1])
    assert_weights(last, adamw([np.concatenate(group) for group in groups], [0.1] * 3))


@pytest.mark.parametrize("zero", range(4))
def test_accumulating_micro_batches_equals_one_large_batch(zero):
    check_accumulation(bx.Mesh(dp=3), zero, "simulate")


@pytest.mark.parametrize("zero", [0, 1])
def test_below_stage_2_a_micro_batch_sends_nothing(zero):
    optimizer = bx.optim.AdamW(zero=zero, axes="dp", accumulating=True)
    assert bx.compile(record(optimizer, bx.Mesh(dp=4), micro=True)).collectives == []


UNEVEN = {"w": (101, 203), "b": (203,), "u": (203, 3), "gain": ()}
N = 8 * (101 * 203 + 203 + 203 * 3)


@pytest.mark.parametrize("n", [2, 3, 4, 6])
@pytest.mark.parametrize("zero", range(4))
def test_a_step_receives_twice_the_parameters_for_each_other_rank(n, zero):
    plan = bx.compile(record(bx.optim.AdamW(zero=zero, axes="dp"), bx.Mesh(dp=n), shapes=UNEVEN))
    assert plan.bytes_received == 2 * (N + 8) * (n - 1)
    assert ({c.kind for c in plan.collectives} == {"all_reduce"}) == (zero == 0)


@pytest.mark.parametrize("n", [3, 4])
@pytest.mark.parametrize("zero", [1, 2, 3])
def test_what_a_stage_splits_takes_one_nth_of_the_memory(n, zero):
    optimizer = bx.optim.AdamW(zero=zero, axes="dp", accumulating=True)
    variables = bx.compile(record(optimizer, bx.Mesh(dp=n), shapes=UNEVEN)).load(transport="simulate").variables
    for prefix, stage in ("optim.m.", 1), ("optim.v.", 1), ("optim.gradient.", 2), ("", 3):
        fullest = max(sum(variables[prefix + k].shards[rank].nbytes for k in UNEVEN) for rank in range(n))
        assert fullest == pytest.approx(N / n if zero >= stage else N, rel=0.03)


def test_under_a_memory_limit_stage_3_gathers_again_within_three_times_the_parameters():
    mesh, g, optimizer = bx.Mesh(dp=4), bx.Graph(), bx.optim.SGD(zero=3, axes="dp")
    h = g.input("x", (4, 128), "float32", mesh.layout(S(0)))
    weights = [optimizer.weight(g, f"w{k}", (128, 128), "float32", mesh.layout(B)) for k in range(12)]
    for w in weights:
        h = np.tanh(h @ w)
    optimizer.step(g, weights, bx.grad(h.sum(), weights))
    total = 12 * 128 * 128 * 4
    plan = bx.compile(g, memory_limit=0.75 * total)
    assert plan.peak_bytes <= 0.75 * total
    assert 2 * total * 3 < plan.bytes_received <= 3 * total * 3


def check_averaging(n, transport):
    """With a rate of 1 from zero, the weight ends as minus the reduced gradient."""
    mesh, rows = bx.Mesh(dp=n), np.random.default_rng(n).normal(size=(n, 500)).astype("float32")
    summands = rows * np.float32(n)
    formulas = {True: sum(summands * np.float32(1 / n)), False: sum(summands) / np.float32(n)}
    assert (formulas[True] != formulas[False]).any()
    for zero in range(4):
        g, optimizer = bx.Graph(), bx.optim.SGD(1.0, zero=zero, axes="dp" if zero else None)
        w = optimizer.weight(g, "w", (500,), "float32", mesh.layout(B), init=0)
        optimizer.step(g, [w], bx.grad((g.input("x", rows.shape, "float32", mesh.layout(S(0))) * w).sum(), [w]))
        for reduce_avg, expected in formulas.items():
            plan = bx.compile(g, reduce_avg=reduce_avg, reproducible=True)
            assert f"reduce_avg={reduce_avg}" in str(plan)
            with plan.load(transport=transport) as exe:
                exe(x=rows)
                np.testing.assert_array_equal(-exe.variables["w"].numpy(), expected)


@pytest.mark.parametrize("n", [3, 6])
def test_reduce_avg_governs_the_gradients_reduction_bit_for_bit(n):
    check_averaging(n, "simulate")


def check_all_on_real_ranks():
    n = bx.world_size()
    for transport in "shared", "mpi":
        check_averaging(n, transport)
    for zero in range(4):
        check_adamw(bx.Mesh(dp=3, tp=n // 3), zero, "auto")
    check_accumulation(bx.Mesh(dp=n), 1, "auto")


@pytest.mark.parametrize("n", [3, 6])
def test_the_same_holds_under_mpi(n):
    on_ranks(n, check_all_on_real_ranks)


def test_half_precision_weights_have_float32_state():
    mesh, g = bx.Mesh(dp=2), bx.Graph()
    w = g.variable("w", (4,), "float16", mesh.layout(B), init=1)
    x = g.input("x", (2, 4), "float16", mesh.layout(S(0)))
    bx.optim.AdamW(0.25, weight_decay=0).step(g, [w], bx.grad((x * w).sum(), [w]))
    exe = bx.compile(g).load(transport="simulate")
    exe(x=np.full((2, 4), 2**-12, "float16"))
    np.testing.assert_allclose(exe.variables["optim.v.w"].numpy(), 0.001 * 2**-22, rtol=1e-6)
    np.testing.assert_array_equal(exe.variables["w"].numpy(), np.full(4, 0.75, "float16"), strict=True)


@pytest.mark.parametrize(
    "misuse, cause",
    [
        (lambda g, w, d: bx.optim.AdamW(lr=-1), "lr is -1"),
        (lambda g, w, d: bx.optim.AdamW(betas=(0.9, 1)), "less than 1"),
        (lambda g, w, d: bx.optim.SGD(nesterov=True), "needs momentum"),
        (lambda g, w, d: bx.optim.SGD(clip_norm=0), "leave it out"),
        (lambda g, w, d: bx.optim.SGD(weight_decay={"v": 0.1}.get).step(g, [w], [d]), 'of "w" is None'),
        (lambda g, w, d: bx.optim.SGD(zero=1), 'axes="dp"'),
        (lambda g, w, d: bx.optim.SGD(zero=4, axes="dp"), "0, 1, 2 or 3"),
        (lambda g, w, d: bx.optim.SGD(zero=1, axes="pd").step(g, [w], [d]), "no axis 'pd'"),
        (lambda g, w, d: bx.optim.SGD(zero=3, axes="dp").step(g, [w], [d]), "needs split weights"),
        (lambda g, w, d: bx.optim.SGD().step(g, [w * 2], [d]), "not a variable"),
        (lambda g, w, d: bx.optim.SGD().step(g, [w, w], [d, d]), "listed twice"),
        (lambda g, w, d: bx.optim.SGD().step(g, [w], [d, d]), "1 weights and 2 gradients"),
        (lambda g, w, d: bx.optim.SGD().step(g, [w], [d[:1]]), "Check their order"),
        (lambda g, w, d: bx.optim.SGD().step(g, w, d), "two lists"),
        (lambda g, w, d: bx.optim.SGD().accumulate(g, [w], [d]), "accumulating=True"),
    ],
)
def test_misuse_is_an_error_that_names_its_cause(misuse, cause):
    g = bx.Graph()
    w = g.variable("w", (4,), float, bx.Mesh(dp=2).layout(B))
    with pytest.raises(bx.BoxingError, match=cause):
        misuse(g, w, w + 1)
