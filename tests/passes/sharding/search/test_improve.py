"""Programs whose layouts are given, against an expert's counts and bytes."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest

import boxing as bx
from boxing import S
from boxing.extend import Op, Rule, apply
from boxing.passes.sharding.search import improve
from tests.passes.random_programs import exact_case, random_case
from tests.passes.support import kinds


@dataclass(frozen=True)
class Transform(Op):
    axis: int

    def infer(self, x):
        return x

    def rule(self, x):
        dims = [None if dim == self.axis else dim for dim in range(x.ndim)]
        return Rule([dims], [dims])

    def kernel(self, shard, x, out):
        np.fft.fft(x, axis=self.axis, out=out)


def there_and_back(layout, length, axes):
    g = bx.Graph()
    u = g.input("u", (length,) * 3, "complex128", layout)
    for axis in *axes, *axes[::-1]:
        u = apply(Transform(axis), u)
    g.output("y", u, layout)
    return bx.compile(g)


@pytest.mark.parametrize(("dims", "axes"), [((0, 1), (2, 1, 0)), ((1, 2), (0, 1, 2)), ((2, 0), (1, 0, 2))])
def test_a_3d_transform_on_pencils_takes_four_all_to_alls_within_rows_or_columns(dims, axes):
    plan = there_and_back(bx.Mesh(a=32, b=32).layout(*map(S, dims)), 512, axes)
    assert kinds(plan) == ["all_to_all"] * 4
    assert plan.bytes_received == 4 * 512**3 * 16 * 31 // 32


def test_a_3d_transform_on_slabs_takes_two_all_to_alls():
    plan = there_and_back(bx.Mesh(a=64).layout(S(0)), 512, (2, 1, 0))
    assert (kinds(plan), plan.bytes_received) == (["all_to_all"] * 2, 2 * 512**3 * 16 * 63 // 64)


def test_a_3d_transform_on_uneven_pencils_is_numpys():
    u = np.random.default_rng(0).normal(size=(7, 7, 7)).astype("complex128")
    plan = there_and_back(bx.Mesh(a=2, b=3).layout(S(0), S(1)), 7, (2, 1, 0))
    np.testing.assert_allclose(plan.simulate(u=u)["y"].numpy(), np.fft.fftn(np.fft.fftn(u)), atol=1e-9)


@pytest.mark.parametrize("dtype", ["float32", "float16", ml_dtypes.bfloat16])
def test_a_megatron_block_takes_four_all_reduces_both_ways_in_any_precision(dtype):
    mesh, g, weights = bx.Mesh(tp=8), bx.Graph(), []

    def linear(x, width, dim):
        weights.append(g.input(f"w{len(weights)}", (x.shape[1], width), dtype, mesh.layout(S(dim))))
        return np.dot(x, weights[-1])

    first = x = g.input("x", (4096, 4096), dtype, mesh.layout())
    q, k, v = (linear(x, 4096, 1) for _ in range(3))
    x = x + linear(np.tanh(q * k) * v, 4096, 0).to(mesh.layout())
    x = x + linear(bx.nn.silu(linear(x, 11008, 1)) * linear(x, 11008, 1), 4096, 0).to(mesh.layout())
    for index, (tensor, gradient) in enumerate(zip([first, *weights], bx.grad((x * x).sum(), [first, *weights]))):
        g.output(f"g{index}", gradient, tensor.layout)
    plan = bx.compile(g)
    assert kinds(plan) == ["all_reduce"] * 4
    assert plan.bytes_received == 4 * 2 * 7 * 4096**2 * 4


def test_the_terms_of_a_half_gradient_are_rounded_once():
    g = bx.Graph()
    x = g.input("x", (1,), ml_dtypes.bfloat16, bx.Mesh(dp=1).layout())
    # In bfloat16, 256 + 1 is 256.
    g.output("dx", bx.grad((x + x + x + x + 256 * x).sum(), [x])[0])
    assert bx.compile(g).simulate(x=np.ones(1, x.dtype))["dx"].numpy() == 260


@pytest.mark.parametrize("make", [random_case, exact_case])
@pytest.mark.parametrize("seed", range(8))
def test_the_full_search_keeps_the_values_of_random_programs(make, seed, monkeypatch):
    monkeypatch.setattr(improve, "WORTH_SEARCHING", 0)
    make(seed).compile()
