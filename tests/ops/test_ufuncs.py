import itertools

import numpy as np
import pytest

import boxing as bx
from boxing import P, S
from boxing.ir import Example
from boxing.ir.spec import BFLOAT16
from boxing.ops.elementwise.derivatives import DERIVATIVES
from tests.ops import checker

MESH = bx.Mesh(x=2)
UFUNCS = sorted(
    {each for each in vars(np).values() if isinstance(each, np.ufunc) and not each.signature} - {np.isnat},
    key=lambda ufunc: ufunc.__name__,
)
DTYPES = [*map(np.dtype, ["bool", "uint8", "int8", "int64", "uint64", "float16", "float32", "complex64"]), BFLOAT16]
SCALARS = [True, 3, 300, 2.5, 1j, np.int8(3), np.float32(2.5), np.array(2.5)]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_ufunc_has_numpys_dtypes_values_and_refusals(ufunc):
    g, expected = bx.Graph(), {}
    arrays = {str(dtype): np.array([0, 1, 2, 5, 7]).astype(dtype) for dtype in DTYPES}
    pairs = [(g.input(name, 5, array.dtype, MESH.layout(S(0))), array) for name, array in arrays.items()]
    rng = checker.generator(ufunc.__name__)
    for operands in itertools.product(pairs + [(each, each) for each in SCALARS], repeat=ufunc.nin):
        lazy, eager = zip(*operands)
        if not any(isinstance(each, bx.Tensor) for each in lazy):
            continue
        try:
            wanted = checker.listed(ufunc(*eager))
        except (TypeError, OverflowError) as refusal:
            with pytest.raises(TypeError if isinstance(refusal, TypeError) else OverflowError) as caught:
                ufunc(*lazy)
            assert isinstance(caught.value, bx.BoxingError)
            continue
        for tensor, array in zip(checker.listed(ufunc(*lazy)), wanted, strict=True):
            assert tensor.dtype == array.dtype, eager
            if ufunc.nin == 1 or rng.random() < 0.1:
                g.output(name := str(len(expected)), tensor)
                expected[name] = array, eager
    results = bx.compile(g).simulate(**arrays)
    for name, (array, operands) in expected.items():
        checker.assert_same(results[name].numpy(), array, str(operands))


@pytest.mark.parametrize("ufunc", DERIVATIVES, ids=lambda ufunc: ufunc.__name__)
def test_derivative_matches_finite_differences(ufunc):
    a, b = np.array([0.3, -0.45, 0.8]), np.array([0.7, 0.2, -0.35])
    if ufunc in (np.sqrt, np.log, np.log2, np.log10, np.arccosh, np.power, np.float_power):
        a = abs(a) + 1
    if ufunc.nin == 1:
        example, arrays = Example(ufunc, [(3,)], ["float64"]), [a]
    elif ufunc is np.ldexp:
        example, arrays = Example(lambda x: np.ldexp(x, 3), [(3,)], ["float64"]), [a]
    else:
        example = Example(lambda x, y: (ufunc(x, y), ufunc(x, 0.55), ufunc(0.55, y)), [(3,), (3,)], ["float64"])
        arrays = [a, b]
    assert np.isfinite(example.function(*arrays)).all()
    checker.check_gradients(ufunc.__name__, example, arrays)


def test_every_float_ufunc_has_a_derivative():
    real = [ufunc for ufunc in UFUNCS if any(types[0] == types[-1] == "d" for types in ufunc.types)]
    assert set(real) - set(DERIVATIVES) == {np.divmod}, "divmod is recorded as floor_divide and remainder"


@pytest.mark.parametrize(
    ("function", "stays_pending"),
    [
        (lambda x: x + x, True),
        (lambda x: -x * 3 / 4, True),
        (lambda x: x.mean(), True),
        (lambda x: x + 0, True),
        (lambda x: x + 5, False),  # One addend would take it in, and round.
        (lambda x: x * np.inf, False),
        (lambda x: x / 0, False),
        (lambda x: x / np.inf, False),
        (lambda x: 1 / x, False),
        (lambda x: x / np.ones(4), False),
        (lambda x: x.astype("float32"), False),
    ],
)
def test_pending_sum_crosses_only_linear_ops(function, stays_pending):
    x = bx.Graph().input("x", 4, "float64", MESH.layout(P()))
    assert bool(function(x).layout.partial) == stays_pending


def test_augmented_operator_keeps_its_targets_dtype():
    def update(x, y):
        x += y
        return x

    arrays = [np.ones(3, "float32"), np.full(3, 0.1)]
    (got,) = checker.simulate(update, arrays, [MESH.layout(S(0))] * 2)
    checker.assert_same(got, update(*arrays))


def test_functions_without_an_out_work_on_tensors_larger_than_a_block():
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=(3, 300, 250)), rng.normal(size=(300, 1))]

    def function(x, y):
        return np.where(x > y, x, y), np.isclose(x, y, atol=0.5), np.round(x.ravel(), 1)

    for got, expected in zip(checker.simulate(function, arrays, [MESH.layout()] * 2), function(*arrays)):
        np.testing.assert_array_equal(got, expected)
