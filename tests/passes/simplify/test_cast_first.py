import json

import ml_dtypes
import numpy as np
import pytest

import boxing as bx
from boxing import S

HALF = ml_dtypes.bfloat16


def zero3_step(use, ranks=3, width=12, layers=2):
    mesh, g, optimizer = bx.Mesh(dp=ranks), bx.Graph(), bx.optim.SGD(0.5, zero=3, axes="dp")
    rng = np.random.default_rng(0)
    h = g.input("x", (2 * ranks, width), HALF, mesh.layout(S(0)))
    weights = [
        optimizer.weight(g, f"w{i}", (width, width), "float32", mesh.layout(), init=rng.normal(0, 0.3, (width, width)))
        for i in range(layers)
    ]
    for weight in weights:
        h = np.tanh(np.dot(h, use(weight)))
    optimizer.step(g, weights, bx.grad(h.astype("float32").sum(), weights))
    return g


def gathered(plan):
    steps = [step for step in json.loads(plan.to_json())["collectives"] if step["kind"] == "all_gather"]
    return {tensor["dtype"] for step in steps for tensor in step["tensors"]}, sum(s["bytes_received"] for s in steps)


@pytest.mark.parametrize("use", [lambda w: w.astype(HALF), lambda w: w.T.astype(HALF), lambda w: w.astype(HALF).T])
def test_zero_3_gathers_a_weight_in_the_dtype_that_the_model_casts_it_to(use):
    plans = [bx.compile(zero3_step(use), disable=names) for names in ((), "shrink_first")]
    assert gathered(plans[0]) == ({"bfloat16"}, 2 * 12 * 12 * 2 * (3 - 1))
    x = np.random.default_rng(1).normal(size=(6, 12)).astype(HALF)
    first, second = (plan.load(transport="simulate") for plan in plans)
    first(x=x), second(x=x)
    np.testing.assert_array_equal(first.variables["w0"].numpy(), second.variables["w0"].numpy())


def test_a_weight_that_is_also_read_wide_is_gathered_once_wide():
    plan = bx.compile(zero3_step(lambda w: w.astype(HALF) + np.tanh(w).astype(HALF)))
    assert gathered(plan) == ({"float32"}, 2 * 12 * 12 * 4 * (3 - 1))
