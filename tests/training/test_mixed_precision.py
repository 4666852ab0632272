import json

import ml_dtypes
import numpy as np
import pytest

import boxing as bx
from boxing import S
from tests.passes.support import verify_every_stage
from tests.shared_job import on_ranks

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)


def block(mesh, dtype, tokens, width, wide):
    """A Megatron block, forward and backward."""
    g, weights = bx.Graph(), []

    def linear(x, columns, split):
        weights.append(g.input(f"w{len(weights)}", (x.shape[1], columns), dtype, mesh.layout(S(split))))
        return np.dot(x, weights[-1])

    first = x = g.input("x", (tokens, width), dtype, mesh.layout())
    q, k, v = (linear(x, width, 1) for _ in "qkv")
    x = x + linear(np.tanh(q * k) * v, width, 0).to(mesh.layout())
    x = x + linear(bx.nn.silu(linear(x, wide, 1)) * linear(x, wide, 1), width, 0).to(mesh.layout())
    tensors = [first, *weights]
    for number, (tensor, gradient) in enumerate(zip(tensors, bx.grad((x * x).sum(), tensors))):
        g.output(f"g{number}", gradient, tensor.layout)
    return g


def sent(plan):
    return {tensor["dtype"] for each in json.loads(plan.to_json())["collectives"] for tensor in each["tensors"]}


def warnings_of(g):
    return [each for each in json.loads(bx.compile(g).to_json())["warnings"] if each["code"] == "widened"]


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_reduce_dtype_halves_a_blocks_traffic(dtype):
    g = block(bx.Mesh(tp=8), dtype, 4096, 4096, 11008)
    plan = bx.compile(g, reduce_dtype=dtype)
    assert sent(plan) == {dtype} and 2 * plan.bytes_received == bx.compile(g).bytes_received
    assert len(plan.collectives) == 4 and plan.bytes_received == 8 * 224 * 2**20 and not warnings_of(g)


def test_other_sums_keep_their_type():
    for dtype in "float32", "float16":
        assert sent(bx.compile(block(bx.Mesh(tp=3), dtype, 5, 7, 8), reduce_dtype="bfloat16")) == {"float32"}
    with pytest.raises(bx.BoxingError, match='Give "bfloat16" or "float16"'):
        bx.compile(bx.Graph(), reduce_dtype="int8")


def rounded_addends(transport, optimize):
    mesh, g, rng = bx.Mesh(tp=3), bx.Graph(), np.random.default_rng(0)
    a, b = (rng.integers(-99, 99, shape).astype(BFLOAT16) for shape in [(5, 7), (7, 4)])
    x = g.input("a", a.shape, a.dtype, mesh.layout(S(1, [4, 0, 3])))
    g.output("y", np.dot(x, g.input("b", b.shape, b.dtype, mesh.layout(S(0, [4, 0, 3])))), mesh.layout())
    plan = bx.compile(g, reduce_dtype="bfloat16", optimize=optimize)
    verify_every_stage(plan)
    addends = [(a[:, part] @ b[part]).astype(BFLOAT16).astype("float32") for part in (slice(4), slice(4, 7))]
    with plan.load(transport=transport) as exe:
        np.testing.assert_array_equal(exe(a=a, b=b)["y"].numpy(), sum(addends).astype(BFLOAT16), strict=True)


@pytest.mark.parametrize("optimize", [True, False])
def test_each_addend_is_rounded_once(optimize):
    rounded_addends("simulate", optimize)
    on_ranks(3, rounded_addends, "mpi", optimize)


@pytest.mark.parametrize(
    ("f", "warns"),
    [
        (lambda x: x @ x, True),
        (lambda x: x * 0.5, True),
        (lambda x: np.where(x > 0, x, -1e9), True),
        (lambda x: np.dot(x, x.astype("float32")[::-1]), True),
        (lambda x: x[:8] * 0.5, False),
        (lambda x: (x @ x * 0.5).astype(x.dtype), False),
        (lambda x: x * x.dtype.type(0.5), False),
        (lambda x: x.astype("float32") * 0.5, False),
        (lambda x: bx.nn.softmax(np.dot(x, x)), False),
        (lambda x: bx.grad(bx.nn.attention(x, x, bx.nn.rms_norm(x)).sum(), [x])[0], False),
    ],
)
def test_the_report_names_the_line_where_a_large_tensor_widens_silently(f, warns):
    g = bx.Graph()
    y = f(g.input("x", (1024, 1024), BFLOAT16, bx.Mesh(x=3).layout(S(0))))
    g.output("y", y)
    assert [each["source"].rpartition(":")[2] for each in warnings_of(g)] == [str(f.__code__.co_firstlineno)] * warns
