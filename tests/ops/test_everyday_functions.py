"""Functions that are composed from other ops, against NumPy on uneven and empty shards. Also the MPI job's script."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import boxing as bx
from boxing import S
from boxing.ir import Example
from tests.launch import mpirun
from tests.ops import checker

RNG = np.random.default_rng(0)
X, V = RNG.normal(size=(5, 3)), np.sort(RNG.normal(size=5))
WIDTHS = ((2, 12), (7, 1))

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:Arrays of 2-dim:DeprecationWarning")


def ints(x):
    return (x * 4).astype("int16")


def holes(x):
    return np.where(x > 0.6, np.nan, x)


EXACT = {
    "interp": lambda x, v: [
        np.interp(x, v, v**3),
        np.interp(v, v, x[:, 0]),
        np.interp(holes(x), [-1, 0, 0, 0.5, 0.5], [1, 2, np.inf, np.inf, 3], left=7, right=v[0]),
        np.interp(holes(x), [0], [2], -1),
        np.interp(0.1, v, v * (1 + 2j)),
        np.interp(x * 9, v[::-1], x[:, 1], period=2),
    ],
    "cross": lambda x, v: [
        np.cross(x, x[::-1]),
        np.cross([1, 2, 3], x.T, axisb=0, axisc=0),
        np.cross(x[:, :2], x),
        np.cross(x, x[0, 1:]),
        np.cross(x[:, :2], x[:, 1:]),
        np.linalg.cross(ints(x).T, x.T, axis=0),
    ],
    "kron": lambda x, v: [np.kron(x, x.T), np.kron(np.eye(2), v), np.kron(v, 2), np.kron(x[:0], ints(v))],
    "polynomials": lambda x, v: [
        np.polyval(v, x),
        np.polyval([1, 2, 3], x.astype("float32")),
        np.polyval(v, 2),
        np.polyder(v, 2),
        np.vander(v),
        np.vander(ints(v), 3, increasing=True),
        np.vander(v, 0),
    ],
    "gradient": lambda x, v: [
        *np.gradient(x, v, 0.3),
        *np.gradient(x, V, [0, 3, 6], edge_order=2),
        np.gradient(x.astype("float32"), 0.1, axis=0, edge_order=2),
        np.gradient(ints(x), ints(v * 0) + 3 * np.arange(5), axis=0),
        np.ediff1d(x, [1, 2], v[0]),
    ],
    "insert": lambda x, v: [
        np.insert(x, 1, v, 1),
        np.insert(x, [1], v[:, None], 1),
        np.insert(x, -1, [[1], [2]], 0),
        np.insert(x, [5, 0, 2, 2], x[1:], 0),
        np.insert(ints(x), slice(1, None, 4), 9),
        np.insert(v, np.arange(20) % 6, np.arange(20)),
        np.insert(v, [], []),
    ],
    "delete": lambda x, v: [
        np.delete(x, -1, 0),
        np.delete(x, [4, 0, 4], 0),
        np.delete(x, slice(3, 0, -1), 0),
        np.delete(x, slice(None, None, 2)),
        np.delete(x, [True, False, True], 1),
        np.delete(np.tile(v, 8), np.arange(1, 40, 2)),
        np.delete(v, []),
        np.compress([0, 1, 1], x, 0),
    ],
    "rearranging": lambda x, v: [
        *(np.rot90(x, k) for k in range(-1, 3)),
        *(np.rollaxis(x[None], 0, start) for start in (-1, 3)),
        np.resize(x, (4, 8)),
        np.resize(v, 2),
        np.block([[x, v[:, None]], [np.ones(3), 7]]),
        np.diagflat(x[:2, :2], 1),
        np.linalg.diagonal(x[None], offset=-1),
        x[np.triu_indices_from(x, 1)],
        np.dsplit(x[None], 3)[1],
        sliding_window_view(x, (3, 2)),
        sliding_window_view(np.tile(x, (14, 1)), 66, 0),
        np.ascontiguousarray(v[0], "float32", like=v),
    ],
    "flat indices": lambda x, v: [
        *np.unravel_index(x.argmax(), x.shape),
        *np.unravel_index(abs(ints(x)), (2, 3, 4), "F"),
        np.ravel_multi_index((ints(x), ints(v)[:, None]), (3, 4), ("wrap", "clip")),
        np.ravel_multi_index(abs(ints(x)).T, (20, 21, 22), order="F"),
    ],
    "elementwise": lambda x, v: [
        np.choose(ints(x) % 3, [x, 2, v[:, None]]),
        np.choose(ints(v), x.T, mode="clip"),
        np.choose(ints(v), [1, 2], mode="wrap"),
        np.fix(x * 3),
        np.isreal(x),
        np.iscomplex(x + 1j * (x > 0)),
        np.array_equiv(v, v[None]),
        np.isin(ints(x), ints(v)),
        *(np.digitize(x, bins, right) for bins in (v, v[::-1]) for right in (False, True)),
    ],
    "ranges": lambda x, v: [
        *np.linspace(v[0], x, 7, retstep=True, axis=-1),
        np.linspace(0, v.astype("float32"), 4, False),
        np.linspace(v[0], v, 7),
        np.linspace(ints(v), 9, 4, dtype=int),
        np.logspace(v, 2, 3, base=[[2], [3]]),
        np.geomspace(v, v * 50, 4, axis=1),
    ],
    "histograms": lambda x, v: [
        *np.histogram(x),
        *np.histogram(x.astype("float32"), 7, (0, v[-1].astype("float32"))),
        *np.histogram(ints(x) * 0, 3, density=True),
        *np.histogram(x, v),
        np.histogram(x[:0], 2)[0],
        np.histogram_bin_edges(ints(x), 3),
        *np.histogram2d(x[:, 0], v, 3),
        *np.histogram2d(ints(v), x[:, 1].astype("float32"), (2, v), density=True),
        np.histogram2d(v, v, [-1, 0, 1])[0],
        np.histogramdd(x, 2, [None, (-1, 1), None])[0],
    ],
    "pad by values": lambda x, v: [
        np.pad(x, WIDTHS, "linear_ramp"),
        np.pad(x.astype("float32"), 3, "linear_ramp", end_values=((0.1, 2), (3, 4))),
        np.pad(ints(x), (0, 3), "linear_ramp", end_values=(5, -4)),
        np.pad(x, WIDTHS, "maximum", stat_length=2),
        np.pad(ints(x), 1, "minimum"),
        np.pad(ints(x), 2, "mean", stat_length=((2, 9), (1, 2))),
        np.pad(x, 2, "median"),
    ],
    "pad by reflection": lambda x, v: [
        np.pad(x, WIDTHS, "reflect", reflect_type="odd"),
        np.pad(ints(x), WIDTHS, "symmetric", reflect_type="odd"),
        np.pad(x[:1], 2, "reflect", reflect_type="odd"),
        np.pad(x, 1, "empty")[1:-1, 1:-1],
    ],
}
REDUCING = {
    "integrals": lambda x, v: [
        np.trapezoid(x, v, axis=0),
        np.trapezoid(ints(x), dx=0.5),
        np.trapezoid(x, x**2),
        np.unwrap(x * 5, axis=0),
        np.unwrap(ints(x), period=4),
    ],
    "convolutions": lambda x, v: [
        function(a, b, mode)
        for function in (np.convolve, np.correlate)
        for a, b in [(v, [np.inf, 2, 3]), (x[:4, 0], v * 1j)]
        for mode in ("full", "same", "valid")
    ],
    "products": lambda x, v: [
        *([np.matvec(x, x), np.vecmat(v * 1j, x)] if hasattr(np, "matvec") else []),
        *(np.linalg.matrix_power(x[:3], n) for n in (0, 1, 6, -2)),
        np.linalg.trace(ints(x)[None], offset=1),
    ],
    "weights": lambda x, v: [
        *np.average(x, 0, v**2, returned=True),
        *np.average(x, 1, returned=True),
        np.cov(x, rowvar=False, fweights=[1, 2, 3, 1, 2], aweights=v**2),
        np.cov(x.T, v, fweights=[1, 2, 3, 1, 2], ddof=2),
        np.corrcoef(x.T, dtype="float32"),
        np.histogram2d(v, x[:, 0], 2, weights=v)[0],
    ],
    "nans": lambda x, v: [
        np.nanprod(holes(x), axis=0),
        np.nancumsum(holes(x), 0),
        np.nancumprod(holes(x)),
        np.nanargmax(holes(x), 0),
        np.nanargmin(holes(x)),
        np.nanmedian(holes(x), 0),
        np.nanmedian(holes(x + 1), 1, keepdims=True),
        np.nanquantile(holes(x), [0.1, 1], 0),
        np.nanpercentile(holes(x), 30),
    ],
}
CASES = EXACT | REDUCING


def assert_matches(name, results):
    for number, (got, expected) in enumerate(zip(results, CASES[name](X, V), strict=True)):
        if name in EXACT:
            np.testing.assert_array_equal(got, expected, strict=True, err_msg=f"{name} {number}")
        else:
            checker.assert_same(got, np.asarray(expected), f"{name} {number}")


@pytest.mark.parametrize("mesh", [bx.Mesh(x=6), bx.Mesh(x=2, y=2)], ids=["empty", "uneven"])
@pytest.mark.parametrize("name", CASES)
def test_function_gives_numpys_answer(name, mesh):
    layouts = [mesh.layout(*[S(0), S(1)][: len(mesh.shape)]), mesh.layout(x=S(0))]
    assert_matches(name, checker.simulate(CASES[name], [X, V], layouts))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.interp(x, V, V**2),
        lambda x: np.cross(x, x**2),
        lambda x: np.kron(x, np.ones((2, 2))),
        lambda x: np.polyval(V, x),
        lambda x: np.vander(x[:, 0], 4),
        lambda x: np.trapezoid(x, x[:, 0], axis=0),
        lambda x: np.gradient(x, x[:, 0], axis=0, edge_order=2),
        lambda x: np.unwrap(x, axis=0),
        lambda x: np.insert(x, [5, 70_000], 0, 0),
        lambda x: np.delete(x, [5, 70_000], 0),
        lambda x: np.delete(x, np.s_[::100], 0),
        lambda x: np.isin(x, V),
        lambda x: np.histogram(x)[0],
        lambda x: np.histogram2d(x[:, 0], x[:, 1], 4)[0],
        lambda x: np.convolve(x[:, 0], V, "same"),
        lambda x: np.cumulative_sum(x, axis=0, include_initial=True),
        lambda x: np.unravel_index(x.astype(int), (4, 5))[0],
        *(lambda x, mode=mode: np.pad(x, 2, mode) for mode in ("mean", "maximum", "linear_ramp")),
        lambda x: np.pad(x, 2, "reflect", reflect_type="odd"),
    ],
)
def test_split_rows_are_not_gathered(function):
    g = bx.Graph()
    x = g.input("x", (90_000, 3), float, bx.Mesh(x=3).layout(S(0)))
    g.output("y", function(x))
    assert bx.compile(g).bytes_received < x.nbytes / 100


def test_interp_has_the_gradient_of_its_lines():
    checker.check_gradients("interp", Example(lambda x, y: np.interp(x, V, y), [(5, 3), (5,)], ["float64"]))


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: np.histogram(holes(x))[0], "not finite"),
        (lambda x: np.histogram(x, x[:, 0])[0], "must not fall"),
        (lambda x: np.digitize(x, x[:, 0]), "neither rise nor fall"),
        (lambda x: np.unravel_index(ints(x), (2, 2))[0], "not from 0 to 3"),
        (lambda x: np.ravel_multi_index([ints(x)], [2]), "not from 0 to 1"),
        (lambda x: np.choose(ints(x), [1, 2]), "not from 0 to 1"),
        (lambda x: np.nanargmax(x * np.nan, 0), "all NaN"),
        (lambda x: np.geomspace(x * 0, 1, 3), "can't include 0"),
        (lambda x: np.delete(x, 5, 0), "out of bounds"),
        (lambda x: np.delete(x, [True], 0), "one for each"),
        (lambda x: np.pad(x, 1, "edge", stat_length=1), "doesn't take stat_length"),
        (lambda x: np.interp(x, V, V[1:]), "one length"),
        (lambda x: np.cross(x.T, x.T), "5 and 5 components"),
        (lambda x: np.block([[x], x]), "different depths"),
        (lambda x: np.cumulative_sum(x), "needs an axis"),
    ],
)
def test_bad_values_are_refused_with_the_users_line(function, words):
    with pytest.raises(bx.BoxingError, match=rf"test_everyday_functions.py:\d+: .*{words}"):
        checker.simulate(function, [X], [bx.Mesh(x=3).layout(S(0))])


def main():
    rows = bx.Mesh(x=bx.world_size()).layout(S(0))
    for name in ("interp", "histograms", "elementwise", "insert", "pad by values", "integrals"):
        with bx.compile(checker.record(CASES[name], [X, V], [rows, rows])).load() as run:
            results = run(a0=X, a1=V)
            assert_matches(name, [results[str(number)].numpy() for number in range(len(results))])


@pytest.mark.parametrize("ranks", [3, 6])
def test_functions_give_numpys_answer_under_mpi(ranks):
    mpirun(ranks, "-m", __name__)


if __name__ == "__main__":
    main()
