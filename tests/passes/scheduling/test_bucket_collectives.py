import numpy as np
import pytest

import boxing as bx
from boxing import P, S
from tests.passes.support import Case, kinds, traffic

MESH = bx.Mesh(x=3)
WHOLE, ROWS, COLUMNS, PENDING = MESH.layout(), MESH.layout(S(0)), MESH.layout(S(1)), MESH.layout(P())


def independent(shapes, source, target, dtypes=("float64",)):
    case = Case()
    for index, shape in enumerate(shapes):
        case.output(*case.input(shape, source, dtypes[index % len(dtypes)]), target)
    return case


def test_256_small_all_reduces_become_one():
    case = independent([(4,)] * 256, PENDING, WHOLE)
    assert traffic(case.compile()) == [("all_reduce", 256 * 2 * 32 * 2)]
    assert len(bx.compile(case.graph, disable=["fuse"]).collectives) == 256


@pytest.mark.parametrize(
    ("source", "target", "kind"),
    [
        (ROWS, WHOLE, "all_gather"),
        (PENDING, ROWS, "reduce_scatter"),
        (ROWS, COLUMNS, "all_to_all"),
        (ROWS, bx.Mesh(y=2, ranks=[3, 1]).layout(S(1)), "exchange"),
    ],
)
def test_uneven_tensors_fuse_with_no_padding(source, target, kind):
    case = independent([(5, 7), (2, 4), (10, 2)], source, target)
    assert traffic(case.compile()) == [(kind, case.compile(optimize=False).bytes_received)]


def test_movement_fuses_across_dtypes_and_reductions_do_not():
    dtypes = ("int8", "float64", "int32")
    assert kinds(independent([(5, 3)] * 3, ROWS, WHOLE, dtypes).compile()) == ["all_gather"]
    assert kinds(independent([(5, 3)] * 6, PENDING, WHOLE, dtypes).compile()) == ["all_reduce"] * 3


def test_different_reductions_and_groups_stay_apart():
    case, mesh = Case(), bx.Mesh(a=2, b=3)
    for layout in [mesh.layout(a=P()), mesh.layout(a=P("max")), mesh.layout(b=P()), mesh.layout(a=P())]:
        case.output(*case.input((4,), layout), mesh.layout())
    assert len(case.compile().collectives) == 3


def test_buckets_keep_to_the_cap_and_a_larger_tensor_travels_alone():
    case = independent([(10,), (100,), (10,), (10,), (10,), (10,)], PENDING, WHOLE)
    sizes = [c.bytes_received // 4 for c in case.compile(bucket_bytes=240).collectives]
    assert sorted(sizes) == [160, 240, 800]


def twice_reduced(x):
    return (x.sum(0) ** 2 * x).sum(0)


def test_two_chains_of_two_all_reduces_need_two_collectives():
    case = Case()
    for _ in range(2):
        x, a = case.input((7, 3), ROWS)
        case.output(twice_reduced(x), twice_reduced(a))
    assert kinds(case.compile()) == ["all_reduce"] * 2


def test_merges_that_would_form_a_cycle_together_are_not_both_made():
    case = Case()
    (x, a), (y, b) = case.input((7, 3), ROWS), case.input((7, 3), ROWS)
    case.output((x.sum(0) ** 2 * x).max(0), (a.sum(0) ** 2 * a).max(0))
    case.output((y.max(0) ** 2 * y).sum(0), (b.max(0) ** 2 * b).sum(0))
    assert len(case.compile().collectives) == 3


def test_fused_step_keeps_every_members_line():
    case = Case()
    (x, a), (y, b) = case.input((4,), PENDING), case.input((5,), PENDING)
    first = bx.all_reduce(x, "x")
    second = bx.all_reduce(y, "x")
    case.output(first, a)
    case.output(second, b)
    (fused,) = case.compile().collectives
    with open(__file__) as file:
        lines = file.read().splitlines()
    named = [lines[int(source.rpartition(":")[2]) - 1].strip() for source in fused.sources]
    assert {'first = bx.all_reduce(x, "x")', 'second = bx.all_reduce(y, "x")'} <= set(named)


def test_gathers_of_a_weight_sharded_model_are_not_all_pulled_to_the_start():
    case, layers, weight = Case(), 12, 24 * 24 * 8
    h, reference = case.input((96, 24), ROWS)
    for _ in range(layers):
        w, b = case.input((24, 24), ROWS)
        h, reference = np.tanh(h @ w.to(WHOLE).T / 9), np.tanh(reference @ b.T / 9)
    case.output(h, reference, ROWS)
    plan, activation = case.compile(), 32 * 24 * 8
    assert plan.bytes_received == layers * weight * 2
    assert plan.peak_bytes <= layers * weight // 3 + 3 * weight + 4 * activation


def test_gradient_buckets_are_cut_for_overlap_only_across_hosts():
    mesh, graph = bx.Mesh(dp=2), bx.Graph()
    x = graph.input("x", (4096, 1024), "float32", mesh.layout(S(0)))
    for layer in range(4):
        x = np.tanh(x)
        graph.output(f"g{layer}", x.T @ x, mesh.layout())
    assert len(bx.compile(graph).collectives) == 1
    assert len(bx.compile(graph, topology=bx.Topology(ranks_per_host=1)).collectives) == 4


def test_halos_of_a_grid_larger_than_the_cap_share_one_exchange():
    graph = bx.Graph()
    u = graph.input("u", (6000, 6000), "float64", bx.Mesh(x=2, y=2).layout(S(0), S(1)))
    graph.output("v", u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
    assert traffic(bx.compile(graph, bucket_bytes=2**20)) == [("exchange", 4 * 5998 * 8)]


@pytest.mark.parametrize(("width", "calls"), [(12, 1), (1200, 8)])
def test_scatters_into_a_split_accumulator_fuse_only_while_waiting_costs_little_memory(width, calls):
    graph = bx.Graph()
    total = graph.input("total", (width, width), "float32", ROWS)
    for k in range(8):
        x = graph.input(f"x{k}", (6, width), "float32", ROWS)
        total = total + (x.T @ x).to(ROWS)
    graph.output("y", total, ROWS)
    plan = bx.compile(graph)
    assert kinds(plan) == ["reduce_scatter"] * calls
    assert calls == 1 or plan.peak_bytes <= bx.compile(graph, optimize=False).peak_bytes
