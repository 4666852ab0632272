import copy
import pickle
import warnings
from dataclasses import dataclass

import numpy as np
import pytest

import boxing as bx
import boxing.numpy as bnp
from boxing.errors import CommunicationError
from tests.frontend.support import N, assert_same, data, received, simulated
from tests.recording.write_cases import CASES, arguments


@pytest.fixture
def mesh():
    with simulated() as mesh:
        yield mesh


@pytest.mark.parametrize("case", CASES)
def test_writes_mean_what_they_do_in_numpy(case, mesh):
    expected = case(*arguments())
    for layout in None, mesh.layout(bx.S(0)):
        assert_same(case(*[bx.asarray(each, layout) for each in arguments()]), expected)
    assert_same(bx.jit(case)(*[bx.asarray(each, mesh.layout(bx.S(1))) for each in arguments()]), expected)


def test_nothing_runs_until_a_value_is_read(mesh):
    x = bx.asarray(whole := data())
    with bx.monitor() as monitor:
        y = (x * 2)[1:].max(0)
        assert "pending" in repr(y) and y.shape == (N,) and y.layout == mesh.layout()
        assert "all_reduce" in str(bx.plan_of(y)) and not monitor.plans
        assert float(y[3]) == (whole * 2)[1:, 3].max()
    assert len(monitor.plans) == monitor.compiled == 1
    assert "test_lazy.py" in str(monitor) and "all_reduce" in str(monitor)


def test_default_layouts(mesh):
    assert bx.asarray(data(4, 4)).layout == mesh.layout()
    assert bx.asarray(data()).layout == bnp.zeros((N, N)).layout == mesh.layout(bx.S(0))
    assert bx.asarray(data(2, 9000)).layout == mesh.layout(bx.S(1))
    assert bx.asarray(data()).sum().layout == mesh.layout()


def test_a_layout_that_was_read_holds(mesh):
    y = bx.asarray(data())[5:] + 1
    before = y.layout
    y[...] = bx.asarray(data(N - 5, N), mesh.layout(bx.S(1)))
    bx.compute(y)
    assert y.layout == before


def test_errors_of_shape_and_dtype_raise_at_their_line(mesh):
    x = bx.asarray(data())
    for small_or_large in x, bx.asarray(data(3, 3)):
        with pytest.raises(ValueError, match=r"test_lazy.py:\d+"):
            small_or_large + np.ones(2)
        with pytest.raises(IndexError, match="out of bounds"):
            small_or_large[N]
        with pytest.raises(TypeError):
            small_or_large.astype(int).__iadd__(0.5)
    with pytest.raises(bx.BoxingError, match=r"bx\.jit"):
        bx.grad(x.sum(), [x])


def test_an_error_in_a_run_names_the_line_and_its_results_raise_again(mesh):
    x, other = bx.asarray(data()), bx.asarray(data())
    indices = bx.asarray(np.full(20_000, N))
    x[0] = x[indices].max(0)
    for _ in range(2):
        with pytest.raises(IndexError) as caught:
            x.numpy()
        assert "test_lazy.py" in str(caught.value) + "".join(getattr(caught.value, "__notes__", []))
    assert_same(other + 1, data() + 1)


def test_numpy_operands_are_taken_at_their_line(mesh):
    x, row = bx.asarray(whole := data()), np.ones(N)
    first = x + row
    row += 1
    assert_same([first, x + row], [whole + 1, whole + 2])


def test_scalars_are_snapshots_that_work_as_indices(mesh):
    x = bx.asarray(whole := data())
    corner, place = x[0, 0], x[:, 0].argmax()
    x[0, 0] = 7
    other = corner
    other += 1
    assert corner == whole[0, 0] and list(range(N))[place] == whole[:, 0].argmax()
    assert f"{corner:.3f}" == f"{whole[0, 0]:.3f}" and bnp.isscalar(corner) and not isinstance(corner, bnp.ndarray)
    assert_same(x[place, 1:], whole[whole[:, 0].argmax(), 1:])


def test_local_is_a_read_only_view_of_a_recorded_array(mesh):
    y = bx.asarray(whole := data()) + 1
    assert_same(y.local, (whole + 1)[:44])
    assert not y.local.flags.writeable


def test_concrete_arrays_keep_their_released_behaviour(mesh):
    g = bx.Graph()
    g.output("y", g.input("x", (N, N), "float64", mesh.layout(bx.S(0))) + 1, mesh.layout())
    y = bx.compile(g).simulate(x=data())["y"]
    assert type(np.sin(y)) is type(np.ones(N) + y) is np.ndarray and {y: 1}[y]
    doubled = y * 2
    assert isinstance(doubled, bx.Array) and isinstance(bnp.sin(y), bx.Array)
    for shard in y.shards.values():
        shard[...] = 0
    assert_same([doubled, y + 1], [(data() + 1) * 2, np.ones((N, N))])


def test_the_fallback_warns_once_for_a_line_and_writes_back(mesh):
    x = bx.asarray(whole := data())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            got = np.apply_along_axis(np.sum, 0, x)
        np.place(x, whole > 0, [1.0, 2.0])
    assert len(caught) == 2 and "134 KiB" in str(caught[0].message)
    assert_same(got, np.apply_along_axis(np.sum, 0, whole))
    np.place(whole, whole > 0, [1.0, 2.0])
    assert_same(x, whole)
    with bx.use(implicit="error"), pytest.raises(CommunicationError, match="gathers"):
        np.asarray(bx.asarray(whole))


@dataclass(frozen=True)
class Double(bx.extend.Op):
    def infer(self, x):
        return x

    def rule(self, x):
        return bx.extend.Rule(["ij"], ["ij"])

    def kernel(self, shard, x, out):
        out[...] = 2 * x


def test_our_own_functions_take_lazy_arrays(mesh):
    rows = mesh.layout(bx.S(0))
    for whole in data(), data(5, 4):
        x = bx.asarray(whole)
        np.testing.assert_allclose(bx.nn.softmax(x).numpy(), np.exp(whole) / np.exp(whole).sum(1, keepdims=True))
        np.testing.assert_allclose(bx.mean_stddev(x)[1].numpy(), whole.std(0))
        assert_same(bx.top_k(x, 2)[0], -np.sort(-whole)[:, :2])
        assert_same(bx.dynamic_slice(x, [1, 2], [2, 2]), whole[1:3, 2:4])
        assert_same([bx.extend.apply(Double(), x), bx.stop_gradient(x)], [2 * whole, whole])
        assert_same(bx.local_map(np.negative, x, in_layouts=rows, out=(x.shape, x.dtype, rows)), -whole)
        assert bx.all_to_all(x.to(rows), "x", 1).layout == mesh.layout(bx.S(1))
        assert bx.all_gather(x, "x").layout == mesh.layout()


def test_copies_and_pickles(mesh):
    x = bx.asarray(data(3, 3))
    twins = copy.copy(x), copy.deepcopy(x), pickle.loads(pickle.dumps(x))
    x[0] = 0
    assert_same(twins, [data(3, 3)] * 3)


def test_simulated_and_other_arrays_of_a_session_keep_their_options():
    with simulated(implicit="error"):
        x = bx.asarray(data())
    with pytest.raises(CommunicationError):
        bx.compute(x @ x)


def test_scalar_loops_compile_nothing_for_each_element(mesh):
    def fill(table):
        for i in range(1, 40):
            for j in range(1, 6):
                table[i, j] = max(table[i - 1, j], table[i, j - 1]) + float(table[i, j] > 0)
        return table

    for whole, most in (data(40, 6), 0), (data(), 16):
        with bx.monitor() as monitor:
            assert_same(fill(bx.asarray(whole)), fill(whole.copy()))
        assert monitor.compiled <= most


def test_a_loop_over_a_triangle_compiles_few_plans(mesh):
    def solve(lower, x):
        for i in range(1, N):
            lower[i, :i] -= lower[i - 1, :i] * x[:i]
            x[i] = lower[:i, :i].max() % 1
        return lower, x

    with bx.monitor() as monitor:
        assert_same(solve(bx.asarray(data()), bx.asarray(data(N))), solve(data(), data(N)))
    assert monitor.compiled <= 6


def test_a_write_to_one_row_sends_nothing_and_copies_nothing(mesh):
    x = bx.asarray(data(3000, 100))
    address = x.local.ctypes.data
    with bx.monitor() as monitor:
        x[5] += 1
        bx.compute(x)
    assert received(monitor) == 0 and x.local.ctypes.data == address


class Dataset:
    """Notes what is read of it."""

    chunks = shape = dtype = None

    def __init__(self, array):
        self.array, self.shape, self.dtype, self.sizes = array, array.shape, array.dtype, []

    def __getitem__(self, index):
        self.sizes.append(self.array[index].size)
        return self.array[index]


def test_each_rank_reads_its_part_of_a_dataset(mesh):
    dataset = Dataset(data())
    g = bx.Graph()
    g.output("y", g.input("x", (N, N), "float64", mesh.layout(bx.S(0))) + 0)
    assert_same([bx.asarray(dataset), bx.compile(g).simulate(x=dataset)["y"]], [data()] * 2)
    assert dataset.sizes == [44 * N, 44 * N, 43 * N] * 2


def reshaped_in_place(np, a):
    row = a[1]
    a.shape = -1
    a[N] = 5
    return a, row


def thomas(np, u):
    c = np.zeros(u.shape)
    c[:, 0] = u[:, 0]
    c[:, 1] = u[:, 1] - c[:, 0]
    return c[:, 0] * c[:, 1]


@pytest.mark.parametrize(
    "idiom",
    [
        reshaped_in_place,
        thomas,
        lambda np, a: np.cross(a.reshape(-1, 1) * np.ones(3), a.reshape(-1, 1) + np.arange(3)),
        lambda np, a: len([0] * (a > 3).sum()),
        lambda np, a: (a[a[0, 0] > 0], a[a[0, 0] < 0]),
        lambda np, a: [np.shares_memory(a[::2], other) for other in (a.T, a[1::2], a + 1)],
        lambda np, a: (np.repeat(a, (a[:, 0] > 0) * 2, 0), np.repeat(a, (a > 1).astype(int).ravel())),
        lambda np, a: np.random.Generator(np.random.PCG64(1)).random(3).shape,
    ],
)
def test_idioms_of_scripts(mesh, idiom):
    assert_same(idiom(bnp, bx.asarray(data())), idiom(np, data()))


def test_what_numpy_refuses_or_would_share_raises():
    with simulated(1):
        a = bx.asarray(data())
        with pytest.raises(ValueError, match="copy=False"):
            a.T.reshape(-1, copy=False)
        with pytest.raises(OverflowError):
            a.astype("uint8")[0] = 300
        with pytest.raises(ValueError, match="read-only"):
            np.asarray(a)[0] = 1


def sweep(u):
    new = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
    u[1:-1, 1:-1] = new
    return new


@pytest.mark.parametrize("wrap", [lambda f: f, bx.jit], ids=["lazy", "jit"])
def test_a_kept_stencil_sends_only_halos_and_cuts_do_not_drift(mesh, wrap):
    u = bx.asarray(whole := data(150, 150))
    with bx.monitor() as monitor:
        bx.compute(new := wrap(sweep)(u), u)
    assert_same([new, u], [sweep(whole), whole])
    assert received(monitor) == 2 * 2 * 148 * 8
    shifted, history = wrap(lambda u: np.concatenate([u[1:], u[:1]])), [u]
    with bx.monitor() as monitor:
        for _ in range(6):
            history.append(shifted(history[-1]))
            bx.compute(history[-1])
    assert_same(history[-1], np.roll(whole, -6, 0))
    assert monitor.compiled == 1


def test_the_colours_of_a_sweep_exchange_only_halos():
    def sweep(u):
        for _ in range(12):
            for a, b in (1, 1), (2, 2), (1, 2), (2, 1):
                u[a:-1:2, b:-1:2] = u[a - 1 : -2 : 2, b:-1:2] - u[a + 1 :: 2, b:-1:2] + u[a:-1:2, b + 1 :: 2]
        return u

    with simulated(), bx.monitor() as m:
        assert_same(sweep(bx.asarray(data(300, 200))), sweep(data(300, 200)))
    assert received(m) <= 12 * 4 * 2 * 200 * 8  # at most a row across each of the two cuts, for each colour


def test_a_few_sweeps_from_zeros_are_each_made_once():
    def sweeps(np):
        u = np.zeros((4 * N, N))
        u[0] = 1
        for _ in range(6):
            u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
        return u

    with simulated():
        u = sweeps(bnp)
        assert bx.plan_of(u).peak_bytes < 6 * u.nbytes / 3
        assert_same(u, sweeps(np))


def test_calls_that_differ_only_in_a_function_or_the_sign_of_zero_stay_apart():
    X = np.where(data() > 1, np.nan, data())
    with simulated() as mesh:
        x, rows = bx.asarray(X), mesh.layout(bx.S(0))
        made = [bx.local_map(f, [x], in_layouts=[rows], out=(X.shape, X.dtype, rows)) for f in (np.floor, np.ceil)]
        made += [np.nan_to_num(x, nan=zero) * 2 for zero in (0.0, -0.0)]
        bx.compute(made)
        assert_same(made, [np.floor(X), np.ceil(X), *[np.nan_to_num(X, nan=zero) * 2 for zero in (0.0, -0.0)]])


@pytest.mark.parametrize("shape", [(3, 2), (301, 200)])
@pytest.mark.parametrize("other", [None, "auto"])
def test_comparing_with_none_or_text_is_elementwise(shape, other):
    def program(a):
        return a == other, other != a[1:], a[a != other], a.sum() == other, other in a

    assert_same(program(bx.asarray(data(*shape))), program(data(*shape)))
