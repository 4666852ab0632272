"""What crosses the network, in how many messages, and with what rounding."""

import numpy as np
import pytest

import boxing as bx
from boxing import B, P, S
from boxing.passes.lowering import limits, lower
from boxing.passes.lowering.refs import nbytes
from boxing.runtime.transports.simulator import Simulated
from boxing.schedule.steps import PRIVATE, SHARED, Await, Call, Compute, Copy, Poll, Receive, Reduce, Send, Space
from tests.passes.lowering.programs import BFLOAT16, alone, boxing_of, compiled, groupings, steps_of, together

SHAPE, BYTES = (120, 120), 120 * 120 * 4


def run(plan, hosts, layout, shards, shape):
    transport = Simulated(hosts)
    with plan.load(transport=transport) as exe:
        return exe(x0=bx.from_shards(dict(enumerate(shards)), layout, shape))["y0"].shards, transport.bytes_moved


@pytest.mark.parametrize(
    ("source", "target", "kind"),
    [(P(), B, "all_reduce"), (P(), S(0), "reduce_scatter"), (S(0), B, "all_gather"), (S(0), S(1), "all_to_all")],
)
def test_ranks_alone_make_one_named_call_for_uneven_fused_tensors(source, target, kind):
    lowered = lower(compiled(boxing_of(3, (7, 5), source, target, count=4)), alone(3))
    assert [step.kind for step in steps_of(lowered, Call)] == [kind]
    assert not steps_of(lowered, Send | Receive | Await)


@pytest.mark.parametrize(("source", "target", "kind"), [(P(), None, "reduce"), (None, B, "broadcast")])
def test_to_or_from_one_rank_is_one_named_call(source, target, kind):
    three, one, graph = bx.Mesh(x=3), bx.Mesh(x=1, ranks=[1]).layout(), bx.Graph()
    x = graph.input("x", (2,), "float32", three.layout(source) if source else one)
    graph.output("y", x, three.layout(target) if target else one)
    assert [(step.kind, step.root) for step in steps_of(lower(compiled(graph), alone(3)), Call)] == [(kind, 1)]


@pytest.mark.parametrize(("source", "target"), [(P(), B), (P(), S(0)), (S(0), B)])
def test_contiguous_data_is_not_packed(source, target):
    assert not steps_of(lower(compiled(boxing_of(3, (7, 5), source, target)), alone(3)), Copy)


def test_256_tensors_are_reduced_by_one_call_or_one_addition():
    program = compiled(boxing_of(2, (1024,), P(), B, count=256))
    assert [type(step) for step in steps_of(lower(program, alone(2)), Call | Copy | Reduce)] == [Call]
    shared = lower(program, together(2))
    assert len(steps_of(shared, Reduce)) == 1 and len(steps_of(shared, Copy)) <= 1


def test_an_exchange_is_one_message_a_pair_and_packs_once_for_several_peers():
    source, target, graph = bx.Mesh(x=1), bx.Mesh(x=2, y=2, ranks=[1, 2, 3, 4]), bx.Graph()
    for name, dtype in ("a", "int8"), ("b", "float64"):
        graph.output(name, graph.input(name, (6, 6), dtype, source.layout()), target.layout(S(1), B))
    lowered = lower(compiled(graph, optimize=True), alone(5))
    assert sorted(step.peer for step in steps_of(lowered, Send)) == [1, 2, 3, 4]
    assert sum(nbytes(step.target) for step in steps_of(lowered, Copy)) == 36 * 9


@pytest.mark.parametrize(
    ("dtype", "reduction", "by_mpi"),
    [
        ("float32", "sum", True),
        ("complex128", "prod", True),
        ("int64", "max", True),
        ("float32", "max", False),
        ("int8", "sum", False),
        ("float16", "sum", False),
        ("bool", "max", False),
    ],
)
def test_mpi_reduces_only_what_it_reduces_as_numpy_does(dtype, reduction, by_mpi):
    lowered = lower(compiled(boxing_of(3, (9,), P(reduction), B, dtype)), alone(3))
    assert bool(steps_of(lowered, Call)) == by_mpi


@pytest.mark.parametrize("hosts", [[(0, 1, 2), (3, 4, 5)], [(0, 3), (1, 4), (2, 5)], [(0, 1, 2, 3, 4), (5,)]])
@pytest.mark.parametrize(
    ("source", "target", "dtype", "trips"),
    [(P(), B, "float32", 2), (P("max"), B, "float32", 2), (P(), S(0), "float32", 1), (S(0), B, "float32", 1)],
)
def test_hosts_exchange_what_as_many_single_ranks_would(hosts, source, target, dtype, trips):
    layout = bx.Mesh(x=6).layout(source)
    shards = [np.ones(SHAPE, dtype)[layout.slices(SHAPE, rank)] for rank in range(6)]
    _, moved = run(bx.compile(boxing_of(6, SHAPE, source, target, dtype)), hosts, layout, shards, SHAPE)
    assert moved == trips * (len(hosts) - 1) * BYTES


def test_a_large_gathered_result_is_one_buffer_that_its_producers_write():
    lowered = lower(compiled(boxing_of(4, SHAPE, S(0), B, before=np.tanh)), together(4))
    assert len({part.outputs["y0"] for part in lowered.ranks.values()}) == 1
    assert lowered.sizes[Space(SHARED, 0)] == BYTES and lowered.sizes[Space(PRIVATE, 0)] == BYTES // 4
    assert not steps_of(lowered, Copy)


def test_an_all_reduce_of_a_temporary_needs_no_second_buffer():
    mesh, graph = bx.Mesh(x=2), bx.Graph()
    x = graph.input("x", (960, 120), "float32", mesh.layout(S(0)))
    graph.output("y", x.T @ x, mesh.layout(B))
    lowered = lower(compiled(graph), alone(2))
    assert [step.source for step in steps_of(lowered, Call)] == [None]
    assert lowered.sizes[Space(PRIVATE, 0)] == 4 * BYTES + BYTES


@pytest.mark.parametrize("target", [B, S(0)])
@pytest.mark.parametrize("length", [5, 20_000])
def test_reproducible_sums_add_in_rank_order_on_any_hosts(target, length):
    addends = np.random.default_rng(0).standard_normal((4, length)).astype("float32")
    expected = ((addends[0] + addends[1]) + addends[2]) + addends[3]
    mesh, plan = bx.Mesh(x=4), bx.compile(boxing_of(4, (length,), P(), target), reproducible=True)
    for hosts in groupings(4):
        shards, _ = run(plan, hosts, mesh.layout(P()), addends, (length,))
        for rank, shard in shards.items():
            assert shard.tobytes() == expected[mesh.layout(target).slices((length,), rank)].tobytes()


def test_replicas_agree_where_hosts_cut_their_groups_differently():
    mesh, graph = bx.Mesh(x=2, y=3), bx.Graph()
    graph.output("y0", graph.input("x0", (500,), "float32", mesh.layout(B, P())), mesh.layout())
    addends = np.random.default_rng(0).standard_normal((3, 500)).astype("float32")
    plan = bx.compile(graph, optimize=False)
    shards, _ = run(plan, [(0, 1), (2, 3), (4, 5)], mesh.layout(B, P()), [*addends, *addends], (500,))
    assert len({shard.tobytes() for shard in shards.values()}) == 1


@pytest.mark.parametrize(("dtype", "large"), [("float16", 2048), (BFLOAT16, 256)])
def test_half_floats_accumulate_in_float32(dtype, large):
    addends = np.array([[large], [1], [1], [-large]], dtype)
    plan = bx.compile(boxing_of(4, (1,), P(), B, dtype))
    for hosts in groupings(4):
        assert run(plan, hosts, bx.Mesh(x=4).layout(P()), addends, (1,))[0][3] == 2


@pytest.mark.parametrize("reduce_avg", [True, False])
def test_an_average_overflows_only_if_it_sums_first(reduce_avg):
    addends = np.full((4, 3), 2.0**127, "float32")
    plan = bx.compile(boxing_of(4, (3,), P("avg"), B), reduce_avg=reduce_avg)
    for hosts in groupings(4):
        with np.errstate(over="ignore"):
            shards, _ = run(plan, hosts, bx.Mesh(x=4).layout(P("avg")), addends, (3,))
        assert (shards[2] == (2.0**127 if reduce_avg else np.inf)).all()


@pytest.mark.parametrize(("source", "target"), [(P(), B), (P(), S(0)), (S(0), B), (S(0), S(1))])
def test_no_message_is_past_the_limit_with_billions_of_elements(source, target):
    lowered = lower(compiled(boxing_of(2, (2**17, 2**17), source, target)), alone(2))
    refs = [
        getattr(step, end, None) for step in steps_of(lowered, Call | Send | Receive) for end in ("source", "target")
    ]
    assert refs and max(nbytes(ref) for ref in refs if ref) <= limits.MAX_MESSAGE_BYTES < 2**31


def test_mpi_is_polled_after_each_compute_during_a_transfer():
    mesh, graph = bx.Mesh(x=2), bx.Graph()
    graph.output("y", graph.input("x", (999,), "float32", mesh.layout(P())), mesh.layout(B))
    w = graph.input("w", (8, 8), "float32", mesh.layout(B))
    graph.output("z", w @ w @ w)
    kinds = [type(step) for step in steps_of(lower(compiled(graph), alone(2)), Call | Compute | Poll)]
    assert kinds == [Call, Compute, Poll, Compute, Poll]


def test_one_host_is_lowered_as_it_is_among_all():
    program, hosts = compiled(boxing_of(5, SHAPE, P(), S(1), count=2)), [(0, 2), (1, 3), (4,)]
    everyone, some = lower(program, hosts), lower(program, hosts, [3])
    assert some.ranks == {rank: everyone.ranks[rank] for rank in (1, 3)}
