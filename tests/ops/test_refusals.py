import numpy as np
import pytest
from scipy.sparse import csr_array

import boxing as bx
from boxing import S, nn
from tests.ops import checker

MESH = bx.Mesh(x=2)


def add_in_place(x, other):
    x += other


@pytest.mark.parametrize(
    ("function", "builtin", "words"),
    [
        (lambda x: np.i0(x), TypeError, "i0.*no lazy form"),
        (lambda x: np.fft.fft(x, 0), ValueError, "0 points"),
        (lambda x: np.fft.fft(x, norm="unit"), ValueError, "ortho"),
        (lambda x: np.fft.fftn(x, (2, 3), (0,)), ValueError, "one for each"),
        (lambda x: np.fft.fft2(x[0]), IndexError, "axis -2"),
        (lambda x: np.fft.rfft(x * 1j), TypeError, "real transform"),
        (lambda x: np.subtract.accumulate(x), TypeError, "no lazy form"),
        (lambda x: bool(x > 0), ValueError, "np.where"),
        (lambda x: np.asarray(x), TypeError, "lazy"),
        (lambda x: np.eye(5)[x.argmax(0)], TypeError, "g.constant"),
        (lambda x: x.tobytes(), AttributeError, "no lazy form"),
        (lambda x: np.unique(x), TypeError, "depends on the data"),
        (lambda x: f"{x.sum():.2f}", TypeError, "g.output"),
        (lambda x: round(x.sum()), TypeError, "np.round"),
        (lambda x: np.concatenate([x, x], dtype=int), TypeError, "float64 into int64"),
        (lambda x: np.histogram(x, "auto"), TypeError, "depends on the data"),
        (lambda x: np.histogram(x, 3, (1, 0)), ValueError, "range="),
        (lambda x: np.digitize(x, [1, 0, 2]), ValueError, "sorted"),
        (lambda x: np.quantile(x, 50), ValueError, "0 to 1"),
        (lambda x: np.partition(x, 3), IndexError, "out of bounds"),
        (lambda x: np.gradient(x, np.arange(4), axis=0), ValueError, "coordinates"),
        (lambda x: x + bx.Graph().input("y", 3, float, MESH.layout()), ValueError, "two different graphs"),
        (lambda x: x + np.ones(4), ValueError, r"\(5, 3\) and \(4,\)"),
        (lambda x: x + "text", TypeError, "not supported"),
        (lambda x: x & x, TypeError, "bitwise_and.*float64"),
        (lambda x: x.astype("int8") + 300, OverflowError, "300.*int8"),
        (lambda x: x.astype(int) ** -1, ValueError, "negative"),
        (lambda x: x.astype(int, casting="safe"), TypeError, "casting"),
        (lambda x: add_in_place(x.astype(int), 0.5), TypeError, "keeps its target's dtype"),
        (lambda x: add_in_place(x[0], x), ValueError, "keeps its target's shape"),
        (lambda x: np.add(x, 1, out=np.ones((5, 3))), TypeError, "out="),
        (lambda x: np.add(x, 1, where=x > 0), TypeError, "np.where"),
        (lambda x: np.where(x > 0), TypeError, "depends on the data"),
        (lambda x: x @ x, ValueError, "length 3 with one of length 5"),
        (lambda x: x[:, :1] @ x, ValueError, "length 1 with one of length 5"),
        (lambda x: x @ 2, ValueError, "too few dims"),
        (lambda x: np.tensordot(x, x, ([0, 1], [0])), ValueError, "pair"),
        (lambda x: np.einsum("ijk->i", x), ValueError, "subscripts"),
        (lambda x: np.einsum("ii", x), ValueError, "subscripts"),
        (lambda x: np.einsum("ij->k", x), ValueError, "subscripts"),
        (lambda x: np.einsum("ij->ii", x), ValueError, "subscripts"),
        (lambda x: x.sum(2), IndexError, "axis 2"),
        (lambda x: x.sum(where=x), TypeError, "bools"),
        (lambda x: x.sum(where=np.ones(4, bool)), ValueError, "broadcast"),
        (lambda x: x.sum(out=np.ones(())), TypeError, "out="),
        (lambda x: x[:0].max(0), ValueError, "initial"),
        (lambda x: x.max(where=x > 0), ValueError, "initial"),
        (lambda x: x[:0].argmax(), ValueError, "no elements"),
        (lambda x: np.linalg.norm(x, 3), ValueError, "nuc"),
        (lambda x: np.linalg.solve(x, x), ValueError, "square"),
        (lambda x: np.bincount(x[0].astype(int)), ValueError, "minlength"),
        (lambda x: np.bincount(x[0], minlength=4), TypeError, "integer"),
        (lambda x: bx.top_k(x, 4), ValueError, "k is 4"),
        (lambda x: nn.cross_entropy(x, np.zeros(3, int)), ValueError, "one label for each row"),
        (lambda x: nn.cross_entropy(x, np.zeros(5)), TypeError, "integer"),
        (lambda x: nn.cross_entropy(x, np.zeros(5, int), reduction="avg"), ValueError, "mean"),
        (lambda x: bx.grad(x, [x]), ValueError, "scalar"),
        (lambda x: bx.grad(x.sum(), x), TypeError, "list"),
        (lambda x: x * np.ma.array([1, 2, 3], mask=[0, 1, 0]), TypeError, "mask would be lost"),
        (lambda x: x * np.eye(5, 3).view(np.matrix), TypeError, "matrix product"),
        (lambda x: x @ csr_array(np.eye(3)), TypeError, "csr_input"),
        (lambda x: bx.grad(np.sum, [x]), TypeError, "loss itself"),
        (lambda x: bx.grad(x.sum(), [x.astype(int)]), TypeError, "int64"),
        (lambda x: bx.grad(np.linalg.svdvals(x * 1j).sum(), [x]), TypeError, "real matrices"),
        (lambda x: bx.grad(np.maximum.accumulate(x).sum(), [x]), TypeError, "cummax has no gradient"),
    ],
)
def test_misuse_is_refused_at_the_line_that_records_it(function, builtin, words):
    x = bx.Graph().input("x", (5, 3), "float64", MESH.layout(S(0)))
    with pytest.raises(builtin, match=rf"test_refusals.py:\d+: .*{words}") as caught:
        function(x)
    assert isinstance(caught.value, bx.BoxingError)


@pytest.mark.parametrize("value", [-1, 4])
def test_bincount_refuses_a_value_beyond_its_length(value):
    with pytest.raises(ValueError, match=f"is {value}, not from 0 to 3"):
        checker.simulate(lambda x: np.bincount(x, minlength=4), [np.array([0, value])], [MESH.layout(S(0))])


def test_singular_matrix_raises_numpys_error():
    with pytest.raises(np.linalg.LinAlgError, match="singular"):
        checker.simulate(np.linalg.inv, [np.ones((2, 2))], [MESH.layout(S(0))])
