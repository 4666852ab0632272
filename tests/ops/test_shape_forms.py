"""The ways in which users call the shape, indexing and creation ops, each against NumPy's own result."""

import ml_dtypes
import numpy as np
import pytest

import boxing as bx
from boxing import S

MESH = bx.Mesh(x=2, y=3)
LAYOUTS = [MESH.layout(S(0), S(2)), MESH.layout(S(1), S(1))]
X = np.arange(60.0).reshape(4, 5, 3) - 20
ROWS = np.array([3, -1, 0, 3])
AT = np.s_


def assert_forms_match(forms, references=None, whole=X):
    for layout in LAYOUTS:
        g = bx.Graph()
        x = g.input("x", whole.shape, whole.dtype, layout)
        rows = g.input("rows", ROWS.shape, "int32", MESH.layout(x=S(0)))
        for number, form in enumerate(forms):
            g.output(str(number), form(x, rows))
        results = bx.compile(g).simulate(x=whole, rows=ROWS.astype("int32"))
        for number, reference in enumerate(references or forms):
            got, expected = results[str(number)].numpy(), np.asarray(reference(whole, ROWS))
            np.testing.assert_array_equal(got, expected, strict=True, err_msg=f"form {number} on {layout}")


def test_reshapes_and_transposes_match_numpy():
    assert_forms_match(
        [
            lambda x, i: x.reshape(-1, 6),
            lambda x, i: x.reshape((3, 20), order="F"),
            lambda x, i: x.reshape(2, 2, 1, 15).squeeze(),
            lambda x, i: x.T.ravel(),
            lambda x, i: x[:0].reshape(5, -1, 3),
            lambda x, i: np.expand_dims(x, (0, -1)).squeeze(0),
            lambda x, i: np.moveaxis(x, (0, 1), (-1, 0)),
            lambda x, i: x.swapaxes(0, -1).mT.copy(),
            lambda x, i: np.atleast_3d(x[0, 0]),
            lambda x, i: np.atleast_2d(x[0, 0, 0], x)[0],
            lambda x, i: np.broadcast_arrays(x[:, :1], np.ones((2, 1, 5, 1)))[0],
        ]
    )


SUBSCRIPTS = [
    lambda i: AT[1],
    lambda i: AT[-1, 2, 0],
    lambda i: AT[()],
    lambda i: AT[..., None, ::-2],
    lambda i: AT[9:, -99:2],
    lambda i: AT[3:0:-1, np.int8(2)],
    lambda i: AT[i],
    lambda i: AT[:, i, 1:],
    lambda i: AT[:, i[1]],
    lambda i: AT[0, :, i % 3],
    lambda i: AT[:, 0, i % 3],
    lambda i: AT[i, :, i % 3],
    lambda i: AT[:, i, None, i % 3],
    lambda i: AT[None, i, 2, i % 3],
    lambda i: AT[:, i, ..., 0],
    lambda i: AT[np.arange(4), i],
    lambda i: AT[np.arange(4)[:, None], [0, 4], i[:, None] % 3],
    lambda i: np.ix_(i, [1, 2], [True, False, True]),
    lambda i: AT[X[..., 0] > 3],
    lambda i: AT[:, []],
]


def test_subscripts_match_numpy():
    assert_forms_match([lambda x, i, each=each: x[each(i)] for each in SUBSCRIPTS])


def test_an_integer_between_index_arrays_leaves_their_dims_in_place():
    assert_forms_match([lambda x, i: x[:, i, 1, i % 2]], whole=np.arange(120).reshape(4, 5, 3, 2))


@pytest.mark.parametrize(("method", "in_place"), [("set", np.ndarray.__setitem__), ("add", np.add.at)])
def test_updates_match_numpy(method, in_place):
    def values(subscript):
        shape = X[subscript(ROWS)].shape
        return np.arange(np.prod(shape, dtype=int)).reshape(shape)

    def updated(x, i, subscript):
        x = x.copy()
        in_place(x, subscript(i), values(subscript))
        return x

    assert_forms_match(
        [lambda x, i, each=each: getattr(x.at[each(i)], method)(values(each)) for each in SUBSCRIPTS],
        [lambda x, i, each=each: updated(x, i, each) for each in SUBSCRIPTS],
    )


@pytest.mark.parametrize("dtype", ["float64", "int8", "bool"])
def test_adding_many_rows_counts_every_repeated_index(dtype):
    rng = np.random.default_rng(0)
    ids, rows = np.minimum(rng.integers(0, 90, 2000), 59), rng.integers(-9, 9, (2000, 40)).astype(dtype)
    expected = np.zeros((60, 40), dtype)
    np.add.at(expected, ids, rows)
    g = bx.Graph()
    split = bx.Mesh(x=2).layout(S(0))
    lazy_ids, lazy_rows = g.input("ids", ids.shape, ids.dtype, split), g.input("rows", rows.shape, dtype, split)
    g.output("sums", g.zeros((60, 40), dtype).at[lazy_ids].add(lazy_rows))
    np.testing.assert_array_equal(bx.compile(g).simulate(ids=ids, rows=rows)["sums"].numpy(), expected, strict=True)


def test_takes_match_numpy():
    assert_forms_match(
        [
            lambda x, i: np.take(x, i * 7),
            lambda x, i: x.take(2, axis=-1),
            lambda x, i: np.take(x, i * 9, 1, mode="wrap"),
            lambda x, i: np.take(x, i * 9, 1, mode="clip"),
            lambda x, i: np.take_along_axis(x, i[:, None, None], 1),
            lambda x, i: np.take_along_axis(x[:1], i[:, None, None], 1),
            lambda x, i: np.take_along_axis(x, i, None),
            lambda x, i: np.signbit((x * 0)[i]),
        ]
    )


def test_dynamic_slice_matches_a_plain_slice():
    assert_forms_match(
        [
            lambda x, i: bx.dynamic_slice(x, (i[2], i[0], -2), (3, 2, 1)),
            lambda x, i: bx.dynamic_slice(x, i[:3], (1, 1, 3)),
        ],
        [lambda x, i: x[:3, 3:, 1:2], lambda x, i: x[3:, 4:]],
    )


def test_joins_and_splits_match_numpy():
    assert_forms_match(
        [
            lambda x, i: np.concatenate([x, np.ones((4, 2, 3), "int8"), x[:, :0]], -2),
            lambda x, i: np.concatenate([x, i], None, dtype="float32"),
            lambda x, i: np.stack([x, -x], -1),
            lambda x, i: np.stack([x[0, 0, 0], 2.0]),
            lambda x, i: np.hstack([x[0, 0], 1.5]),
            lambda x, i: np.vstack([x[0], x[1, 1]]),
            lambda x, i: np.dstack([x, x[..., 0]]),
            lambda x, i: np.column_stack([x[:, 0], i]),
            lambda x, i: np.append(x, [1, 2]),
            lambda x, i: np.split(x, 2)[1],
            lambda x, i: np.split(x, [1, -1, 9], axis=1)[1],
            lambda x, i: np.array_split(x, 3, axis=1)[2],
            lambda x, i: np.unstack(x, axis=2)[1],
            lambda x, i: np.roll(x, 7),
            lambda x, i: np.roll(x, (1, -7, 2), (0, 1, 0)),
            lambda x, i: np.roll(x, 1, (0, 2)),
            lambda x, i: np.flip(np.flip(x)[1:], (0, 1)),
            lambda x, i: np.diff(x**2, 2, axis=1, prepend=0),
            lambda x, i: np.diff(x > 0, append=x[..., :1] > 3),
        ]
    )


def test_repeats_and_diagonals_match_numpy():
    assert_forms_match(
        [
            lambda x, i: x.repeat(2),
            lambda x, i: x.repeat(0, axis=1),
            lambda x, i: x.repeat([2, 0, 0, 1, 4], axis=1),
            lambda x, i: np.tile(x, (2, 1, 9, 2)),
            lambda x, i: np.tile(x, 0),
            lambda x, i: np.tril(x, -1),
            lambda x, i: np.triu(x[0, 0] < 0, 1),
            lambda x, i: x.diagonal(1),
            lambda x, i: x.diagonal(-1, 2, 0),
            lambda x, i: x.diagonal(9),
            lambda x, i: np.diag(x[:, 0, 0], 2),
            lambda x, i: np.diag(x[0, :, 0], -1),
            lambda x, i: np.diag(x[1], -3),
        ]
    )


def test_pads_match_numpy():
    modes, widths = ["edge", "reflect", "symmetric", "wrap"], ((9, 1), (0, 12), (2, 2))
    assert_forms_match(
        [
            *(lambda x, i, mode=mode: np.pad(x, widths, mode) for mode in modes),
            lambda x, i: np.pad(x[:1], 2, "reflect"),
            lambda x, i: np.pad(x, (1, 2), constant_values=np.nan),
            lambda x, i: np.pad(x, 1, constant_values=((1, 2), (3, 4), (5, 6))),
            lambda x, i: np.pad(x, 1, constant_values=x[0, 0, 0]),
            lambda x, i: np.pad(x, 0),
        ]
    )


def test_constructors_match_numpy():
    calls = [
        ("zeros", ((5, 2),), {}),
        ("ones", (7, "int8"), {}),
        ("full", ((7, 2), [1, 2]), {}),
        ("full", (7, 2.5, ml_dtypes.bfloat16), {}),
        ("eye", (5, 4, -1), {}),
        ("arange", (7,), {}),
        ("arange", (5, 2), {}),
        ("arange", (0.1, 5.3, 0.3), {}),
        ("arange", (1, -2, -0.1), {"dtype": "float32"}),
        ("arange", (0.5, 9, 1.5), {"dtype": "int32"}),
        ("arange", (0, 3, 0.1), {"dtype": "float16"}),
        ("arange", (9, 0, -2), {"dtype": "uint8"}),
    ]
    g = bx.Graph()
    for number, (name, args, options) in enumerate(calls):
        g.output(str(number), getattr(g, name)(*args, **options, layout=MESH.layout(S(0), S(0))))
    results = bx.compile(g).simulate()
    for number, (name, args, options) in enumerate(calls):
        np.testing.assert_array_equal(results[str(number)].numpy(), getattr(np, name)(*args, **options), strict=True)
    assert_forms_match(
        [
            lambda x, i: np.zeros_like(x, bool),
            lambda x, i: np.ones_like(i, shape=(2, 3)).astype(int),
            lambda x, i: np.full_like(x, i[0]),
        ]
    )


@pytest.mark.parametrize(
    ("form", "builtin", "words"),
    [
        (lambda x, i: x[4], IndexError, "index 4 is out of bounds for axis 0 of length 4"),
        (lambda x, i: x[:, [0, -6]], IndexError, "index -6 is out of bounds for axis 1"),
        (lambda x, i: x[0, 0, 0, 0], IndexError, "too many indices"),
        (lambda x, i: x[1.5], IndexError, "not an index"),
        (lambda x, i: x[[[0], [1, 2]]], ValueError, "not an index"),
        (lambda x, i: x[i / 2], IndexError, "not an index"),
        (lambda x, i: x[i, [0, 1]], ValueError, "don't broadcast"),
        (lambda x, i: x[x > 0], TypeError, "np.where"),
        (lambda x, i: x[i[0] :], TypeError, "dynamic_slice"),
        (lambda x, i: x[::0], ValueError, "step is zero"),
        (lambda x, i: x.reshape(7, -1), ValueError, "60 elements"),
        (lambda x, i: x.transpose(0, 0, 1), ValueError, "twice"),
        (lambda x, i: x.squeeze(0), ValueError, "length 1"),
        (lambda x, i: np.flip(x, 3), IndexError, "axis 3 is out of bounds"),
        (lambda x, i: np.broadcast_to(x, (5, 3)), ValueError, "can't be broadcast"),
        (lambda x, i: np.concatenate([x, x.T]), ValueError, "can't be joined"),
        (lambda x, i: np.split(x, 3), ValueError, "array_split"),
        (lambda x, i: np.pad(x, -1), ValueError, "0 or more"),
        (lambda x, i: np.pad(x, 1, lambda *args: None), TypeError, "no lazy mode"),
        (lambda x, i: np.repeat(x, i, 0), TypeError, "NumPy counts"),
        (lambda x, i: x.at[0].set(np.ones(4)), ValueError, r"selects \(5, 3\)"),
        (lambda x, i: i.at[0].add(0.5), TypeError, "would lose"),
        (lambda x, i: np.full_like(i, 2**40), ValueError, "can't be held as int32"),
        (lambda x, i: bx.dynamic_slice(x, (i[0], 4, 0), (1, 2, 1)), IndexError, "don't fit in axis 1"),
    ],
)
def test_misuse_is_refused_when_recorded_and_names_the_line(form, builtin, words):
    g = bx.Graph()
    with pytest.raises(builtin, match=words) as caught:
        form(g.input("x", X.shape, X.dtype, LAYOUTS[0]), g.input("i", (4,), "int32", MESH.layout()))
    assert isinstance(caught.value, bx.BoxingError)
    assert str(caught.value).startswith(f"test_shape_forms.py:{form.__code__.co_firstlineno}:")


@pytest.mark.parametrize(
    ("form", "index"),
    [
        (lambda x, i: x[i], 4),
        (lambda x, i: x[i], -5),
        (lambda x, i: x.at[:, i].set(0), 5),
        (lambda x, i: bx.dynamic_slice(x, (i, 0, 0), (2, 5, 3)), 3),
        (lambda x, i: bx.dynamic_slice(x, (i, 0, 0), (2, 5, 3)), -1),
    ],
)
def test_a_run_time_index_out_of_range_names_the_line(form, index):
    g = bx.Graph()
    g.output("y", form(g.input("x", X.shape, X.dtype, LAYOUTS[0]), g.input("i", (), "int64", MESH.layout())))
    with pytest.raises(IndexError, match=f"test_shape_forms.py:{form.__code__.co_firstlineno}: index .* out of bounds"):
        bx.compile(g).simulate(x=X, i=np.array(index))
