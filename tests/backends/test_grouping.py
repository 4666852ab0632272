"""What the pass joins at its real thresholds, and what it leaves."""

import subprocess
import sys

import numpy as np
import pytest

import boxing as bx
from boxing import S
from boxing.ir.program import format_program
from boxing.passes.fusion.kernel_groups import MAX_STEPS
from boxing.schedule.collective import Collective, Wait
from boxing.schedule.fused import Fused
from tests.backends.support import checked, kernels_of, noise, planned, program_of, softmax
from tests.backends.test_executors import adam
from tests.passes.random_programs import random_case

LARGE = np.broadcast_to(np.float32(0), (2048, 2048))
ROWS = bx.Mesh(x=2).layout(S(0))
SHARD_BYTES = LARGE.nbytes // 2


def test_softmax_is_one_kernel_with_no_temporary_tensor():
    plan = planned(lambda x: [softmax(x)], [LARGE], [ROWS])
    assert kernels_of(plan) == [["max", "subtract", "exp", "sum", "divide"]]
    assert plan.peak_bytes < 2.05 * SHARD_BYTES


def test_the_gradient_of_softmax_is_one_kernel():
    def function(x, seed):
        y = softmax(x @ x) @ x
        return bx.grad((y * seed).sum(), [x])

    assert any(names.count("sum") and names[-1] != "sum" for names in kernels_of(planned(function, [LARGE] * 2))[1:])


def test_an_optimiser_writes_all_its_variables_in_place():
    g = bx.Graph()
    state = [g.variable(name, LARGE.shape, LARGE.dtype, ROWS, init=0.0) for name in "pmv"]
    for variable, new in zip(state, adam(*state, g.input("gradient", LARGE.shape, LARGE.dtype, ROWS))):
        g.assign(variable, new)
    plan = bx.compile(g)
    assert len(kernels_of(plan)) == 1
    assert plan.peak_bytes < 4.1 * SHARD_BYTES


def test_a_small_chain_is_fused_only_if_it_is_repeated():
    def layers(count):
        def function(x):
            for _ in range(count):
                x = np.tanh(x @ x + 1)
            return [x]

        return kernels_of(checked(function, [noise(4, 4)], tolerance=1e-5))

    assert layers(2) == []
    assert layers(16) == [["add", "tanh"]] * 16


def test_a_value_that_a_product_reads_ends_its_kernel():
    def function(x):
        h = np.tanh(x + 1)
        return [(h @ x) * h + 2]

    assert kernels_of(planned(function, [LARGE])) == [["add", "tanh"], ["multiply", "add"]]


def test_a_long_chain_becomes_several_kernels():
    def function(x):
        for k in range(2 * MAX_STEPS + 2):
            x = x + k
        return [x]

    assert list(map(len, kernels_of(planned(function, [LARGE])))) == [MAX_STEPS, MAX_STEPS, 2]


def test_a_running_sum_of_products_does_not_keep_them_all():
    def function(x):
        return [sum(np.roll(x, k, 1) @ x for k in range(12))]

    plain = planned(function, [LARGE], disable="fuse_kernels")
    assert planned(function, [LARGE]).peak_bytes < plain.peak_bytes + LARGE.nbytes / 8


@pytest.mark.parametrize("seed", range(20))
def test_collectives_keep_their_order_and_their_bytes(tiny, seed):
    def transfers(plan):
        return [node.op.describe() for node in program_of(plan) if isinstance(node.op, Collective | Wait)]

    graph = random_case(seed).graph
    plan, plain = bx.compile(graph), bx.compile(graph, disable="fuse_kernels")
    assert (transfers(plan), plan.bytes_received) == (transfers(plain), plain.bytes_received)


def test_reproducible_plans_fuse_no_reduction():
    assert kernels_of(planned(lambda x: [softmax(x)], [LARGE], reproducible=True)) == [["subtract", "exp"]]


def test_the_description_tells_kernels_apart_and_counts_their_arithmetic():
    a, b, c = (planned(lambda x, k=k: [x * k + x], [LARGE]) for k in (2, 2, 3))
    assert format_program(program_of(a)) == format_program(program_of(b)) != format_program(program_of(c))
    (node,) = (node for node in program_of(a) if isinstance(node.op, Fused))
    assert node.op.describe() == "fused[v1=multiply[_, 2.0](v0); *v2=add(v1, v0)]"
    assert node.op.flops(*node.specs) == LARGE.size


def test_llvm_is_not_loaded_for_small_work():
    script = """
import sys, numpy as np, boxing as bx
g = bx.Graph()
g.output("y", np.tanh(g.input("x", (32, 32), "float32", bx.Mesh(x=1).layout()) * 2 + 1))
bx.compile(g).simulate(x=np.ones((32, 32), "float32"))
sys.exit("llvmlite.binding" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)
