import math
from dataclasses import dataclass

import numpy as np
import pytest

import boxing as bx
import boxing.numpy as bnp
from tests.frontend.support import N, assert_same, data, simulated
from tests.shared_job import on_ranks


@pytest.fixture
def mesh():
    with simulated() as mesh:
        yield mesh


def train(wide):
    @bx.jit
    def step(w, x, y, lr):
        loss = ((x @ w - y) ** 2).mean()
        w -= lr * bx.grad(loss, [w])[0]
        return loss

    x, y, expected = data(N, N), data(N, wide), np.zeros((N, wide))
    w = bnp.zeros((N, wide))
    with bx.monitor() as monitor:
        for lr in 0.1, 0.2, 0.3:
            loss = step(w, x, y, lr)
            error = x @ expected - y
            expected -= lr * 2 * x.T @ error / error.size
    np.testing.assert_allclose(float(loss), (error**2).mean())
    np.testing.assert_allclose(w.numpy(), expected, atol=1e-12)
    assert monitor.compiled <= 2 and monitor.plans[-1] is monitor.plans[-3]


@pytest.mark.parametrize("wide", [3, N])
def test_a_training_step_writes_the_callers_weights(wide):
    with simulated():
        train(wide)
    on_ranks(3, train, wide)


@dataclass
class State:
    u: object
    name: str


def test_arguments_and_results_nest_and_changes_to_containers_reach_the_caller(mesh):
    @bx.jit
    def f(state, more, scale=1.0):
        more["a"] = more["a"] * scale
        more["b"][0] += 1
        return {"state": State(state.u + 1, state.name), "pair": (more["b"][0].max(), None)}

    b = bx.asarray(data())
    more = {"a": data(3), "b": [b]}
    got = f(State(bx.asarray(data()), "first"), more, scale=2.0)
    assert got["state"].name == "first" and got["pair"][1] is None and more["b"][0] is b
    assert_same([got["state"].u, got["pair"][0], more["a"], b], [data() + 1, data().max() + 1, data(3) * 2, data() + 1])


def test_what_selects_a_plan(mesh):
    calls = []

    @bx.jit(static="mode")
    def f(x, number, mode=None):
        calls.append(None)
        return x * number

    x = bx.asarray(data().astype(np.float32))
    for number, recordings in (0.1, 1), (0.3, 1), (np.int64(2), 2), (np.int64(3), 2), (1, 3), (True, 4), (1, 4):
        assert_same(f(x, number), data().astype(np.float32) * number)
        assert len(calls) == recordings
    for mode, recordings in (0.0, 5), (-0.0, 6), (math.nan, 7), (float("nan"), 7), ([1, 2], 8), ([1, 2], 8):
        f(x, 1, mode)
        assert len(calls) == recordings
    f(x.to(mesh.layout(bx.S(1))), 1)
    assert len(calls) == 9


def test_a_float_has_no_value_while_recording(mesh):
    for f in (lambda x, lr: x if lr > 0 else -x), (lambda x, lr: x * math.sqrt(lr * 2)):
        with pytest.raises(bx.BoxingError, match=r"test_jit.py:\d+.*lr is a float.*static"):
            bx.jit(f)(data(3), 2.0)
        assert_same(bx.jit(f, static=["lr"])(data(3), 2.0), f(data(3), 2.0))


@pytest.mark.parametrize("whole", [data(), data(5, 5)], ids=["split", "small"])
def test_arguments_that_alias(mesh, whole):
    def f(one, other):
        one += 1
        other *= 2
        return one[1:], one + other

    jitted = bx.jit(f)
    for pick in (
        (lambda a: (a, a)),
        (lambda a: (a[1:], a[:-1])),
        (lambda a: (a, a.T)),
        (lambda a: (a[:, 1], a.copy()[0])),
    ):
        ours, theirs = bx.asarray(whole), whole.copy()
        got, expected = jitted(*pick(ours)), f(*pick(theirs))
        assert_same([ours, got], [theirs, expected])
        got[0][...] = expected[0][...] = 0
        assert_same(ours, theirs)


def test_other_names_and_pending_readers_of_a_written_argument(mesh):
    x = bx.asarray(data())
    row, before = x[3], x * 2
    bx.jit(lambda x: x.fill(1))(x)
    assert_same([row, before], [np.ones(N), data() * 2])


def test_a_write_to_a_numpy_argument_is_refused(mesh):
    def f(x):
        x += 1

    with pytest.raises(bx.BoxingError, match=r"writes to x.*bx\.asarray"):
        bx.jit(f)(data())


WEIGHTS = None


class Model:
    def __init__(self):
        self.layers = {"w": bx.asarray(data())}

    @bx.jit
    def decay(self, rate):
        self.layers["w"] = self.layers["w"] * rate


def test_arrays_that_it_closes_over(mesh):
    global WEIGHTS
    WEIGHTS, total, frozen = bx.asarray(data()), bnp.zeros(N), np.ones(N)

    def weights():
        return WEIGHTS

    @bx.jit
    def f(x):
        total[:] += x
        return weights() * frozen + x

    assert_same(f(1.0), data() + 1)
    frozen[:] = 5
    WEIGHTS[0] = 0
    assert_same(f(2.0)[0], np.full(N, 2.0))
    WEIGHTS = bx.asarray(data(seed=1))
    assert_same([f(0.0), total], [data(seed=1), np.full(N, 3.0)])

    @bx.jit
    def g(x):
        x += 1
        return WEIGHTS + 0

    assert_same(g(WEIGHTS[:5]), np.concatenate([data(seed=1)[:5] + 1, data(seed=1)[5:]]))
    model = Model()
    model.decay(0.5)
    model.decay(0.25)
    assert_same(model.layers["w"], data() * 0.125)


def test_out_gives_the_layouts(mesh):
    columns = mesh.layout(bx.S(1))
    one, other = bx.jit(lambda x: (x + 1, x.sum(0)), out=(columns, None))(data())
    assert (one.layout, other.layout) == (columns, mesh.layout())
    with pytest.raises(bx.BoxingError, match="not nested like"):
        bx.jit(lambda x: x, out=(columns, None))(data())


def test_plan_needs_no_arrays_and_no_mpi():
    mesh = bx.Mesh(x=512)
    f = bx.jit(lambda x, w, scale: (x.T @ x) @ w * scale)
    plan = f.plan(bx.abstract((2**30, 8), "float32", mesh.layout(bx.S(0))), np.ones(8, "float32"), 2.0)
    assert "all_reduce" in str(plan) and plan.bytes_received <= 2 * 511 * 8 * 8 * 4


def test_called_on_tensors_it_is_recorded(mesh):
    @bx.jit
    def f(x):
        y = bnp.zeros(x.shape)
        y[1:] = x[:-1]
        return y

    g = bx.Graph()
    g.output("y", f(g.input("x", (5,), "float64", mesh.layout(bx.S(0)))))
    expected = np.append(0, data(5)[:-1])
    assert_same([bx.compile(g).simulate(x=data(5))["y"], bx.jit(lambda x: f(x))(data(5))], [expected] * 2)


def test_a_float_serves_stages_on_several_meshes():
    first, second = bx.Mesh(x=2, ranks=[0, 1]), bx.Mesh(x=1, ranks=[2])
    with simulated():
        x, w = bx.asarray(data(), first.layout(bx.S(0))), bx.asarray(data(), second.layout())
        got = bx.jit(lambda x, w, scale: (x * scale).to(second.layout()) + w * (scale / 2))(x, w, 4.0)
        assert_same(got, data() * 4 + data() * 2)
        small = bx.asarray(data(3), second.layout())
        assert small.layout == bx.jit(np.negative)(small).layout == second.layout()


def test_a_plan_that_cannot_be_compiled_loses_nothing(mesh):
    x = bx.asarray(data())
    with pytest.raises(MemoryError):
        bx.jit(lambda x: x.fill(x.T @ x), memory_limit=1000)(x)
    assert_same(x, data())


def test_results_that_alias_each_other(mesh):
    def f(x):
        y = x * 2
        return y[1:], y

    part, whole = bx.jit(f)(data())
    whole[1] = 7
    assert_same(part[0], np.full(N, 7.0))


def test_it_sees_a_longer_list_a_changed_setting_and_fresh_entropy(mesh):
    class Settings:
        scale = 1

    arrays, settings = [bnp.ones((N, N))], Settings()
    f = bx.jit(lambda settings: sum(each.sum() for each in arrays) * settings.scale)
    assert f(settings) == N * N
    arrays.append(bnp.ones(2))
    assert f(settings) == N * N + 2
    settings.scale = 2
    assert f(settings) == 2 * (N * N + 2)
    unseeded = bx.jit(lambda: bnp.random.default_rng().random())
    assert unseeded() != unseeded()
