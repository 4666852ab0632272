import numpy as np
import pytest

import boxing as bx
from boxing import P, S
from tests.passes.support import Case, attention_block, kinds, megatron_weights, traffic

MESH = bx.Mesh(x=3)
WHOLE, ROWS, COLUMNS, PENDING = MESH.layout(), MESH.layout(S(0)), MESH.layout(S(1)), MESH.layout(P())
SHAPE = (12, 6)
N = 12 * 6 * 8
GATHER = SCATTER = N * 2
REDUCE = 2 * N * 2


def test_all_reduce_then_keeping_a_slice_is_a_reduce_scatter():
    case = Case()
    x, a = case.input(SHAPE, PENDING)
    case.output(np.tanh(bx.all_reduce(x, "x")), np.tanh(a), ROWS)
    assert traffic(case.compile()) == [("reduce_scatter", SCATTER)]
    assert traffic(case.compile(optimize=False)) == [("all_reduce", REDUCE)]


def test_all_reduce_stays_when_the_full_sum_is_read_too():
    case = Case()
    x, a = case.input(SHAPE, PENDING)
    total = bx.all_reduce(x, "x")
    case.output(np.tanh(total), np.tanh(a), ROWS)
    case.output(total, a, WHOLE)
    assert traffic(case.compile()) == [("all_reduce", REDUCE)]


def test_work_between_a_scatter_and_a_gather_stays_split():
    case = Case()
    x, a = case.input(SHAPE, PENDING)
    case.output(bx.all_gather(np.tanh(bx.reduce_scatter(x, "x", 0)), "x"), np.tanh(a))
    assert traffic(case.compile()) == [("reduce_scatter", SCATTER), ("all_gather", GATHER)]


def test_gather_then_elementwise_work_then_the_same_split_sends_nothing():
    case = Case()
    x, a = case.input(SHAPE, ROWS)
    case.output(np.tanh(bx.all_gather(x, "x")), np.tanh(a), ROWS)
    assert kinds(case.compile()) == []


@pytest.mark.parametrize(
    ("through", "share"),
    [
        (lambda t: t, 1),
        (lambda t: -2.5 * t, 1),
        (lambda t: t.T, 1),
        (lambda t: t.reshape(8, 9), 1),
        (lambda t: t[3:9], 2),
    ],
    ids=["plain", "scaling", "transpose", "reshape", "slice"],
)
def test_sum_of_two_all_reduces_is_one(through, share):
    case = Case()
    (x, a), (y, b) = case.input(SHAPE, PENDING), case.input(SHAPE, PENDING)
    case.output(through(bx.all_reduce(x, "x")) + through(bx.all_reduce(y, "x")), through(a) + through(b))
    assert traffic(case.compile()) == [("all_reduce", REDUCE // share)]
    assert traffic(case.compile(optimize=False)) == [("all_reduce", REDUCE)] * 2


@pytest.mark.parametrize("combine", [lambda a, b: np.abs(a) + np.abs(b), np.maximum, lambda a, b: a / (b + 0.5)])
def test_two_sums_stay_apart_before_a_step_that_is_not_linear(combine):
    case = Case()
    (x, a), (y, b) = case.input(SHAPE, PENDING), case.input(SHAPE, PENDING)
    case.output(combine(bx.all_reduce(x, "x"), bx.all_reduce(y, "x")), combine(a, b), WHOLE)
    assert case.compile().bytes_received == 2 * REDUCE


@pytest.mark.parametrize(("split", "expected"), [(False, REDUCE), (True, 4 * SCATTER)])
def test_micro_batches_are_reduced_once_unless_the_accumulator_is_split(split, expected):
    case = Case()
    total, reference = case.graph.zeros(SHAPE, "float64"), np.zeros(SHAPE)
    total = total.to(ROWS) if split else total
    for _ in range(4):
        (x, a), (y, b) = case.input((9, 12), ROWS), case.input((9, 6), ROWS)
        total, reference = total + bx.all_reduce(x.T @ y, "x"), reference + a.T @ b
    case.output(total, reference)
    assert case.compile().bytes_received == expected


@pytest.mark.parametrize(("between", "count"), [(lambda t: 2 * t, 1), (np.abs, 1)])
def test_all_reduces_over_one_axis_and_then_another_are_one(between, count):
    case, mesh = Case(), bx.Mesh(a=2, b=3)
    x, a = case.input(SHAPE, mesh.layout(P(), P()))
    case.output(between(bx.all_reduce(x, "a")), between(a), mesh.layout())
    plan = case.compile()
    assert traffic(plan) == [("all_reduce", 2 * N * 5)] * count
    assert plan.collectives[0].groups == ((0, 1, 2, 3, 4, 5),)


def test_all_reduces_over_two_axes_stay_apart_when_the_first_is_an_output():
    case, mesh = Case(), bx.Mesh(a=2, b=3)
    x, a = case.input(SHAPE, mesh.layout(P(), P()))
    y, b = case.input(SHAPE, mesh.layout(P(), S(0)))
    case.output(bx.all_reduce(y, "a"), b)
    case.output(x, a, mesh.layout())
    assert sorted(len(c.groups) for c in case.compile().collectives) == [1, 3]


def test_elementwise_op_on_two_gathers_gathers_only_its_result():
    case = Case()
    (x, a), (y, b) = case.input(SHAPE, ROWS), case.input(SHAPE, ROWS)
    case.output(bx.all_gather(x, "x") * bx.all_gather(y, "x"), a * b)
    assert traffic(case.compile()) == [("all_gather", GATHER)]


def test_two_small_gathers_stay_when_their_outer_product_is_larger():
    case = Case()
    (x, a), (y, b) = case.input((12, 1), ROWS), case.input((1, 6), COLUMNS)
    case.output(bx.all_gather(x, "x") * bx.all_gather(y, "x"), a * b)
    assert traffic(case.compile()) == [("all_gather", (12 + 6) * 8 * 2)]


@pytest.mark.parametrize(
    ("op", "elements", "itemsize"),
    [
        (lambda t: t.astype("float32"), 72, 4),
        (lambda t: t.astype("complex128"), 72, 8),
        (lambda t: t[:, :2], 24, 8),
        (lambda t: t.sum(1), 12, 8),
        (lambda t: np.broadcast_to(t, (5, 12, 6)), 72, 8),
    ],
    ids=["narrowing", "widening", "slice", "reduction", "broadcast"],
)
@pytest.mark.parametrize("written_first", [True, False])
def test_gather_goes_on_the_smaller_side(op, elements, itemsize, written_first):
    case = Case()
    x, a = case.input(SHAPE, ROWS)
    case.output(op(x.to(WHOLE)) if written_first else op(x).to(WHOLE), op(a))
    assert traffic(case.compile()) == [("all_gather", elements * itemsize * 2)]


def test_pending_sum_does_not_cross_a_narrowing_cast():
    case = Case()
    x, a = case.input(SHAPE, PENDING)
    case.output(bx.all_reduce(x, "x").astype("float32"), a.astype("float32"))
    assert traffic(case.compile()) == [("all_reduce", REDUCE)]


def test_conversion_that_several_readers_share_is_paid_for_once():
    case = Case()
    x, a = case.input(SHAPE, ROWS)
    for _ in range(3):
        # Gathering one weight is cheaper than gathering x, but gathering all three is not.
        w, b = case.input((6, 9), COLUMNS)
        case.output(np.tanh(x @ w), np.tanh(a @ b))
    assert traffic(case.compile()) == [("all_gather", GATHER)]


def test_split_that_saves_compute_is_kept_even_if_undoing_it_would_send_less():
    case = Case()
    (x, a), (w, b) = case.input(SHAPE, WHOLE), case.input((6, 6), WHOLE)
    case.output(x.to(ROWS) @ w, a @ b, WHOLE)
    assert traffic(case.compile()) == [("all_gather", GATHER)]


@pytest.mark.parametrize("ranks", [2, 3, 6])
@pytest.mark.parametrize("length", [6, 24, 48])
def test_megatron_block_has_two_all_reduces_or_two_gathers_and_two_scatters(ranks, length):
    mesh, shape = bx.Mesh(tp=ranks), (2, length, 24)
    size = 2 * length * 24 * 8 * (ranks - 1)
    for layout, expected in [
        (mesh.layout(), [("all_reduce", 2 * size)] * 2),
        (mesh.layout(S(1)), [("all_gather", size), ("reduce_scatter", size)] * 2),
    ]:
        case = Case()
        x, a = case.input(shape, layout)
        weights, values = megatron_weights(case, mesh, 24)
        case.output(attention_block(x, *weights, heads=6), attention_block(a, *values, heads=6), layout)
        assert traffic(case.compile()) == expected


def test_split_weights_are_not_gathered_where_the_user_moves_the_activations():
    case = Case()
    (x, a), (up, b), (down, c) = case.input((600, 6), ROWS), case.input((6, 6), COLUMNS), case.input((6, 6), ROWS)
    case.output(np.tanh(x.to(WHOLE) @ up) @ down, np.tanh(a @ b) @ c, ROWS)
    assert kinds(case.compile()) == ["all_gather", "reduce_scatter"]


def test_small_split_weights_are_gathered_where_something_must_move():
    case = Case()
    (x, a), (up, b), (down, c) = case.input((600, 6), ROWS), case.input((6, 6), COLUMNS), case.input((6, 6), ROWS)
    case.output(np.tanh(x @ up) @ down, np.tanh(a @ b) @ c, ROWS)
    assert case.compile().bytes_received == 2 * 6 * 6 * 8 * 2


def test_carries_of_a_cumsum_count_against_splitting_it():
    case = Case()
    x, a = case.input(SHAPE, WHOLE)
    case.output(np.cumsum(x, 0), np.cumsum(a, 0), ROWS)
    (y, b), (z, c) = case.input(SHAPE, PENDING), case.input(SHAPE, PENDING)
    case.output(bx.all_reduce(y, "x") + bx.all_reduce(z, "x"), b + c)
    assert traffic(case.compile()) == [("all_reduce", REDUCE)]


def test_slow_network_steers_which_axis_carries_the_traffic():
    mesh = bx.Mesh(hosts=2, cores=2)

    def groups(**options):
        case = Case()
        (x, a), (y, b) = case.input((8, 8), mesh.layout(hosts=S(0))), case.input((8, 8), mesh.layout(cores=S(0)))
        case.output(x + y, a + b)
        return {group for c in case.compile(**options).collectives for group in c.groups}

    assert groups(topology=bx.Topology(ranks_per_host=2)) == {(0, 1), (2, 3)}


def test_pythons_sum_of_all_reduces_is_one_all_reduce_even_with_scalars_added():
    case = Case()
    tensors, arrays = zip(*(case.input(SHAPE, PENDING) for _ in range(4)))
    case.output(sum(3 - x.to(WHOLE) for x in tensors), sum(3 - a for a in arrays), WHOLE)
    assert traffic(case.compile()) == [("all_reduce", REDUCE)]


def test_pending_maximum_of_half_floats_passes_a_maximum():
    case = Case()
    x, a = case.input(SHAPE, MESH.layout(P("max")), "float16")
    case.output(x.to(WHOLE).max(0), a.max(0), WHOLE)
    assert traffic(case.compile()) == [("all_reduce", 2 * 6 * 2 * 2)]


def test_all_reduce_then_a_slice_is_a_scatter_with_fewer_rows_than_ranks():
    case, mesh = Case(), bx.Mesh(x=6)
    x, a = case.input((2, 5000), mesh.layout(P()))
    case.output(x.to(mesh.layout()), a, mesh.layout(S(0)))
    assert traffic(case.compile()) == [("reduce_scatter", 5 * a.nbytes)]


def test_products_are_not_repeated_on_every_rank_to_save_their_gradients_a_scatter():
    graph, mesh, width, layers = bx.Graph(), bx.Mesh(x=4), 1024, 8
    h = graph.input("x", (4096, width), "float32", mesh.layout(S(0)))
    weights = [graph.variable(f"w{k}", (width, width), "float32", mesh.layout(S(0))) for k in range(layers)]
    for w in weights:
        h = np.tanh(h @ w.to(mesh.layout()))
    for w, gradient in zip(weights, bx.grad((h * h).mean(), weights)):
        graph.assign(w, w - gradient)
    plan = bx.compile(graph)
    for kind in "all_gather", "reduce_scatter":
        assert sum(size for each, size in traffic(plan) if each == kind) == layers * width * width * 4 * 3
    assert plan.peak_bytes <= bx.compile(graph, optimize=False).peak_bytes
