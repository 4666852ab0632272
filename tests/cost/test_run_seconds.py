"""Predicted times against formulas."""

import json

import numpy as np
import pytest

import boxing as bx
from boxing import B, P, S
from boxing.passes.lowering import lower
from boxing.schedule.steps import Send
from tests.passes.support import Case, kinds

FAST, SLOW, GIB = 300e9, 25e9, 2**30
CLUSTER = bx.Topology(
    ranks_per_host=8, bandwidth=FAST, network_bandwidth=SLOW, copy_bandwidth=1e18, latency=0, network_latency=0
)
MATMUL = 2 * 4096**3 / 60e9


def products(meshes, chained=False, dtype="float32"):
    graph, y = bx.Graph(), None
    for index, mesh in enumerate(meshes):
        x = y.to(mesh.layout()) if chained and index else graph.input(f"x{index}", (4096, 4096), dtype, mesh.layout())
        graph.output(f"y{index}", y := x @ x, mesh.layout())
    return bx.compile(graph)


def on(*ranks):
    return bx.Mesh(x=len(ranks), ranks=ranks)


@pytest.mark.parametrize(
    ("meshes", "chained", "in_turn"),
    [
        ([on(0), on(1), on(2), on(3)], False, 1),
        ([on(0), on(1), on(2), on(3)], True, 4),
        ([on(0), on(0)], False, 2),
        ([on(0, 1), on(1, 2), on(3, 4)], False, 2),
    ],
)
def test_work_adds_up_only_where_it_shares_a_rank_or_waits_for_a_result(meshes, chained, in_turn):
    plan = products(meshes, chained)
    assert plan.predicted_run_seconds == pytest.approx(in_turn * MATMUL, rel=0.02)
    assert json.loads(plan.to_json())["predicted_run_seconds"] == plan.predicted_run_seconds


def test_float64_products_take_twice_as_long():
    assert products([on(0)], dtype="float64").predicted_run_seconds == pytest.approx(2 * MATMUL, rel=0.02)


def boxed(source, target):
    graph = bx.Graph()
    graph.output("y", graph.input("x", (2**14, 2**14), "float32", source), target)
    return bx.compile(graph, topology=CLUSTER)


@pytest.mark.parametrize(
    ("source", "target", "near", "far"),
    [
        (P(), B, 2 * 7 / 8, 2 * 7 / 64),
        (P(), S(0), 7 / 8, 7 / 64),
        (S(0), B, 7 / 8, 7 / 64),
        (S(0), S(1), 7 / 64**2, 56 / 64**2),
    ],
)
def test_a_collective_over_eight_hosts_is_priced_in_two_levels(source, target, near, far):
    mesh = bx.Mesh(x=64)
    plan = boxed(mesh.layout(source), mesh.layout(target))
    assert plan.predicted_run_seconds == pytest.approx(near * GIB / FAST + far * GIB / SLOW, rel=1e-3)


def test_a_replicated_tensor_is_predicted_to_cross_the_network_once_an_eighth_a_rank():
    plan = boxed(bx.Mesh(tp=8).layout(), bx.Mesh(tp=8, ranks=range(8, 16)).layout())
    assert plan.predicted_run_seconds == pytest.approx(GIB / 8 / SLOW + 7 / 8 * GIB / FAST, rel=1e-3)
    assert plan.bytes_received == 8 * GIB


@pytest.mark.parametrize("shares_memory", [True, False])
def test_a_replicated_tensor_crosses_the_network_once_in_the_steps_that_run(shares_memory):
    case = Case()
    x, a = case.input((301, 100), on(0, 1, 2).layout())
    case.output(x, a, on(3, 4, 5).layout())
    plan = case.compile(topology=bx.Topology(ranks_per_host=3))
    assert kinds(plan) == ["exchange", "all_gather"]
    hosts = [(0, 1, 2), (3, 4, 5)] if shares_memory else [(rank,) for rank in range(6)]
    steps = lower(plan._compilation.compiled, hosts).ranks
    sent = [[s.source for s in steps[rank].steps if isinstance(s, Send)] for rank in range(3)]
    sizes = [sum(ref.view.size * ref.dtype.itemsize for ref in refs) for refs in sent]
    assert sizes == [part.nbytes for part in np.array_split(a, 3)]


def test_halos_that_go_opposite_ways_travel_at_the_same_time():
    g = bx.Graph()
    u = g.variable("u", (256, 2**15), "float32", bx.Mesh(x=2).layout(bx.S(0)))
    g.assign(u, u.at[1:-1].set(u[:-2] + u[2:]))
    (exchange,) = bx.compile(g).facts.transfers
    assert exchange.seconds == pytest.approx(bx.Topology().latency + 4 * 2**15 / bx.Topology().bandwidth)


def seconds_of(function, donate=False, **settings):
    g, mesh = bx.Graph(), bx.Mesh(x=1)
    u = g.input("u", (4096, 4096), "float32", mesh.layout(), donate=donate)
    g.output("y", function(u, g.input("k", (), "int64", mesh.layout())))
    return bx.compile(g, topology=bx.Topology(step_latency=0, flops=1e200, **settings)).predicted_run_seconds


def test_a_step_is_charged_for_the_memory_that_it_touches():
    row = 4 * 4096 / bx.Topology().copy_bandwidth
    assert seconds_of(lambda u, k: u[k]) == pytest.approx(row)
    assert seconds_of(lambda u, k: u[k], cache_bandwidth=4 * bx.Topology().copy_bandwidth) == pytest.approx(row / 4)
    assert seconds_of(lambda u, k: u.at[k].set(1), donate=True) == pytest.approx(row)
    assert seconds_of(lambda u, k: u.at[k].set(1)) == pytest.approx(4097 * row)
    assert seconds_of(lambda u, k: u[2:] + u[1:-1] + u[:-2]) == pytest.approx(4096 * row, rel=0.01)
