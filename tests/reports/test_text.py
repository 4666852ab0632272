import inspect
import json
import re

import numpy as np
import pytest

import boxing as bx
from boxing import B, P, S
from boxing.wording import duration, numbers, size
from examples.llm.config import Config
from examples.llm.finetuning import record_training
from examples.llm.model import make_strategy
from tests.passes.random_programs import random_case
from tests.reports import models
from tests.reports.models import LAYER_CODE, LAYER_LINE, hostile, mlp, stencil, sums


def words(text):
    return [" ".join(line.split()) for line in str(text).splitlines()]


def test_summary_comes_first_and_counts_bytes_by_the_formula():
    plan = bx.compile(sums("abcd", ranks=4))
    # 2N(n-1) for N = 4 KiB, a quarter of it on each rank.
    assert str(plan).startswith(
        "Plan for x=4: 1 collective (4 before optimising), 24.0 KiB received (6.0 KiB by the busiest rank), peak "
    )
    assert "4 tensors, fused: (P) -> (B)" in str(plan)
    assert repr(plan) == "<Plan for x=4: 1 collective, 24.0 KiB received>"


def test_busiest_rank_is_found_over_the_whole_run_and_not_collective_by_collective():
    mesh, g = bx.Mesh(x=2), bx.Graph()
    for name, sizes in {"a": [100, 0], "b": [0, 60]}.items():
        g.output(name, g.input(name, (sum(sizes),), "int8", mesh.layout(S(0, sizes))), mesh.layout(B))
    assert "160 B received (100 B by the busiest rank)" in str(bx.compile(g, disable="fuse"))


def test_thirty_layers_fold_into_one_line():
    lines = words(bx.compile(mlp(30)))
    why = "matmul contracts a split dim"
    # Each all-reduce is 2 groups x 2 x 32 KiB.
    assert lines[2:] == [
        f"1-30 30 x all_reduce tp 3.8 MiB matmul of down*: (S0, P) -> (S0, B) {LAYER_LINE} {why}",
        "Output layouts chosen: y (S0, B)",
    ]


def test_collectives_that_cannot_fold_are_cut_to_the_largest():
    g = bx.Graph()
    for at in range(40):
        mesh = bx.Mesh(x=2, ranks=[at, at + 1])
        g.output(f"y{at}", g.input(f"x{at}", (2 * at + 2,), "int8", mesh.layout(S(0))), mesh.layout(B))
    plan = bx.compile(g)
    assert words(plan)[-1].startswith(f"and 16 smaller ones, {sum(range(2, 34, 2))} B in all")
    assert sum(line.startswith("#") for line in words(plan.explain())) == 40


@pytest.mark.parametrize(("option", "form"), [(True, "by 1/n, then sum"), (False, "sum, then divide once")])
def test_the_form_of_an_average_is_stated(option, form):
    assert form in str(bx.compile(sums("a", "avg"), reduce_avg=option))
    assert "reduce_avg" not in str(bx.compile(sums("a"), reduce_avg=option))


def test_an_op_that_replicates_a_dim_is_named_and_warned_of_when_large():
    def sorting(length):
        mesh, g = bx.Mesh(x=4), bx.Graph()
        g.output("y", np.sort(g.input("x", (length,), "longdouble", mesh.layout(S(0)))))
        return bx.compile(g)

    assert "sort replicates it" in str(sorting(64))
    assert "Warnings" not in sorting(64).explain()
    assert "x is replicated along x, from 1.0 MiB to 4.0 MiB a rank, because sort" in sorting(2**18).explain()


def test_a_skewed_split_is_warned_of_once_where_it_begins():
    def split(sizes):
        g = bx.Graph()
        x = g.input("x", (1000, 256), "float32", bx.Mesh(x=4).layout(S(0, sizes)))
        g.output("y", np.exp(x))
        return bx.compile(g).explain()

    assert split([700, 100, 100, 100]).count("holds 700 KiB, 2.8 times the mean") == 1
    assert "Warnings" not in split([260, 240, 250, 250])


def test_large_copied_inputs_and_repeated_work_are_warned_of():
    mesh, g = bx.Mesh(x=4), bx.Graph()
    w = g.input("w", (4096, 4096), "float32", mesh.layout(B))
    g.output("y", w @ w, mesh.layout(B))
    text = bx.compile(g, optimize=False).explain()
    assert "w is replicated: 4 ranks hold the same 64.0 MiB" in text
    assert "4 ranks each compute the same matmul" in text


def test_explain_gives_every_fact_of_a_collective():
    topology = bx.Topology(latency=10e-6, bandwidth=32768 / 90e-6)
    assert words(bx.compile(mlp(2), topology=topology).explain(2)) == [
        "#2 all_reduce over tp",
        "groups 2 of 2 ranks: [0, 1] [2, 3]",
        "received 128 KiB in all, 32.0 KiB by the busiest rank",
        "predicted 100 us",
        "tensor matmul of down1: float32[128, 128] (S0, P) -> (S0, B), 128 KiB",
        "why matmul contracts a split dim (inferred)",
        f"line {LAYER_LINE} {LAYER_CODE}",
        "not fused it needs the result of the one before",
    ]


def test_one_collective_lists_all_its_tensors_and_says_that_they_were_asked_for():
    text = bx.compile(sums([f"t{at}" for at in range(20)])).explain(1)
    assert all(f"t{at}: float32[256]" in text for at in range(20))
    assert "asked for" in text and "inferred" not in text


@pytest.mark.parametrize("width", [4, 512], ids=["plain", "fused kernels"])
def test_a_gradient_goes_by_the_variable_that_it_updates(width):
    mesh, g = bx.Mesh(dp=2), bx.Graph()
    x = g.input("x", (128 * width, width), "float32", mesh.layout(S(0)))
    w = g.variable("w", (width, width), "float32", mesh.layout(B))
    g.assign(w, w - np.tanh(bx.grad(np.tanh(x @ w).sum(), [w])[0]))
    assert "for w: (P) -> " in str(bx.compile(g))


def test_a_tensor_with_no_name_goes_by_its_op_and_the_nearest_input():
    mesh, g = bx.Mesh(x=2), bx.Graph()
    x, rate = g.input("x", (64, 8), "float32", mesh.layout(S(0))), g.input("rate", (), "float32", mesh.layout(B))
    g.output("y", np.exp(x.T.sum(1)) + np.exp((np.tanh(x) * rate).max(0)))
    text = bx.compile(g).explain()
    assert "sum of x: float32[8]" in text and "max after x: float32[8]" in text


def test_a_halo_exchange_is_shown_between_whole_layouts_and_is_not_called_skewed():
    plan = bx.compile(stencil(2**15))
    text = plan.explain()
    # One row of 2^15 float32 travels in each direction.
    assert "u: float32[256, 32768] (S0) -> (S0[129,129]), halo only, 256 KiB" in text
    assert "add+divide" in text and "Warnings" not in text
    assert not any(re.search(r"S0\[(0,1|1,0)\]", report) for report in (str(plan), text, plan.to_json(), plan.to_dot()))


def test_the_reason_for_not_fusing_names_its_neighbour_after_reordering():
    moved = 0
    for seed in range(40):
        plan = bx.compile(random_case(seed).graph, topology=bx.Topology(ranks_per_host=1))
        collectives = json.loads(plan.to_json())["collectives"]
        for at, collective in enumerate(collectives):
            if found := re.fullmatch(
                r"(?:the one before|#(\d+)) is of another kind, (\w+)", str(collective["not_fused"])
            ):
                neighbour = collectives[int(found[1] or at) - 1]
                assert neighbour["kind"] == found[2] != collective["kind"]
                moved += bool(found[1])
    assert moved


def test_a_llama_training_step_fits_on_a_screen():
    config = Config(vocab=4096, embed=576, mlp=1536, layers=8, heads=9, kv_heads=3, head_size=64)
    plan = bx.compile(record_training(config, make_strategy("tensor", bx.Mesh(model=3), config), 8, 128))
    lines = str(plan).splitlines()
    assert len(plan.collectives) > 4 * 8 and len(lines) < 24 and max(map(len, lines)) < 160
    assert len(plan.explain().splitlines()) < 150


def test_explain_shows_what_each_pass_changed_and_the_ir_after_it():
    plan = bx.compile(sums("abc"))
    assert any(line.startswith("fuse ") and line.endswith("-2 all_reduce") for line in words(plan.explain()))
    counts = [plan.explain(after=name).count("all_reduce[") for name in ("record", "route", "fuse", "final")]
    assert counts == [0, 3, 1, 1]


def test_explain_refuses_what_the_plan_does_not_have():
    plan = bx.compile(sums("a"), disable="fuse")
    with pytest.raises(KeyError, match=r"no pass named 'fuse' ran.*Choose from record"):
        plan.explain(after="fuse")
    for number in 0, 2:
        with pytest.raises(IndexError, match="from 1 to 1"):
            plan.explain(number)


def test_a_name_cannot_start_a_line_or_reach_the_terminal():
    plan = bx.compile(hostile())
    for text in str(plan), repr(plan), plan.explain(), plan.explain(after="final"):
        assert "\x1b" not in text and "x->y\\n\\x1b[2J" in text


def test_drawing_shows_the_cuts_of_array_split():
    assert bx.Mesh(dp=2, tp=3).layout(S(0), S(1)).draw((5, 10)).splitlines()[1:] == [
        "      0:4   4:7   7:10",
        "    +-----+-----+------+",
        "0:3 |  0  |  1  |  2   |",
        "    +-----+-----+------+",
        "3:5 |  3  |  4  |  5   |",
        "    +-----+-----+------+",
    ]


def test_drawing_shows_chosen_ranks_empty_shards_addends_and_further_dims():
    lines = words(bx.Mesh(a=3, b=2, ranks=[5, 4, 3, 2, 1, 0]).layout(S(0), P("max")).draw([2]))
    assert lines[1] == "0:1 1:2 2:2" and lines[3] == "| 5, 4 | 3, 2 | 1, 0 |" and "pending max" in lines[-1]
    assert "split dim 2 along c: 0:3, 3:5" in bx.Mesh(a=2, b=2, c=2).spec("a", "b", "c").draw((2, 2, 5))
    assert "| 0, 1 |" in bx.Mesh(a=2).layout(B).draw(())


def test_drawing_stays_small_on_4096_ranks():
    lines = words(bx.Mesh(a=64, b=64).layout(S(0), S(1)).draw((640, 64)))
    assert len(lines) < 15 and lines[-2] == "630:640 | 4032 | 4033 | 4034 | ... | 4095 |"


@pytest.mark.parametrize("shape", [(4,), (4, -1), "ab", (2.5, 2)])
def test_drawing_refuses_a_shape_that_does_not_suit(shape):
    with pytest.raises(bx.BoxingError):
        bx.Mesh(a=2).layout(S(1)).draw(shape)


def test_figures_round_without_reaching_the_next_unit():
    assert [size(n) for n in (0, 1023, 1024, 2**20 - 1, 150 << 20)] == [
        "0 B",
        "1023 B",
        "1.0 KiB",
        "1.0 MiB",
        "150 MiB",
    ]
    assert [duration(t) for t in (2e-6, 0.00099999, 0.25, 3)] == ["2.0 us", "1.0 ms", "250 ms", "3.0 s"]
    assert [numbers(n) for n in ([1, 2, 3, 4, 7], range(0, 64, 2))] == ["1-4, 7", "0, 2, ..., 62"]


def test_a_boxing_that_the_user_did_not_write_is_blamed_on_what_did():
    config = Config(vocab=64, embed=32, mlp=64, layers=1, heads=2, kv_heads=2, head_size=16)
    plan = bx.compile(record_training(config, make_strategy("fsdp", bx.Mesh(data=2), config), 8, 16))
    text = plan.to_json()
    assert "using a weight asks for" in text and "the optimiser asks for" in text and ".to asks" not in text


def test_totals_by_line_come_first_and_give_each_line_its_share_of_a_bucket():
    plan, small, large = bx.compile(models.bucket()), models.SMALL_LINE, models.LARGE_LINE
    lines = words(plan)
    # 2N(n-1) for 7 KiB and for 2 KiB.
    assert lines[2].startswith(f"{small} 28.0 KiB 78% 1 ") and lines[3].startswith(f"{large} 8.0 KiB 22% 1 ")
    assert f"{small} 78%, {large} 22%: output small0 needs (B)" in lines[-1]
    assert f"shares {small} 78%, {large} 22%" in words(plan.explain())
    assert words(plan.explain()).index(lines[2]) < words(plan.explain()).index("#1 all_reduce over x")


def test_the_lines_and_the_memory_of_any_plan_add_up_to_its_totals():
    graphs = [random_case(seed).graph for seed in range(40)] + [stencil(2**15), models.trained(dp=2)]
    for graph in graphs:
        report = json.loads(bx.compile(graph).to_json())
        lines, totals, memory = report["lines"], report["totals"], report["memory"]
        received = [line["bytes_received"] for line in lines]
        assert sum(received) == totals["bytes_received"] and received == sorted(received, reverse=True)
        assert sum(line["predicted_seconds"] for line in lines) == pytest.approx(totals["predicted_seconds"])
        assert sum(memory["by_kind"].values()) == sum(memory["by_line"].values()) == memory["bytes_in_use"]
        assert memory["bytes_in_use"] <= report["peak_bytes"]


@pytest.mark.parametrize(("dp", "tokens"), [(1, 8), (1, 64), (1, 1024), (2, 64)])
def test_an_optimiser_is_not_blamed_for_the_all_reduce_of_an_activation(dp, tokens):
    graph = models.trained(3, dp, tokens)
    with pytest.raises(bx.BoxingError, match="nothing asked"):
        bx.compile(graph, implicit="error")
    tensors = [tensor for each in json.loads(bx.compile(graph).to_json())["collectives"] for tensor in each["tensors"]]
    activations = [tensor for tensor in tensors if tensor["shape"] == [tokens, 128]]
    assert len(activations) >= 5
    for tensor in activations:
        assert not tensor["asked"] and tensor["sources"][0].endswith((models.UP_LINE, models.DOWN_LINE))
        assert not any(source.endswith(models.OPTIMISER_LINE) for source in tensor["sources"])
    gradients = [tensor for tensor in tensors if "Pavg" in tensor["before"]["layout"]]
    assert len(gradients) >= 6 * (dp - 1) and all("the optimiser asks" in tensor["why"] for tensor in gradients)


def test_a_boxing_that_moves_ahead_of_its_call_is_still_asked_for():
    mesh, g = bx.Mesh(x=3), bx.Graph()
    x = g.input("x", (6, 4), "float32", mesh.layout(P()))
    g.output("y", (x @ g.input("w", (4, 512), "float32", mesh.layout(B))).to(mesh.layout(B)))
    text = bx.compile(g, implicit="error").explain(1)
    assert "x: float32[6, 4]" in text and ".to asks for (B) (asked for)" in text


def test_memory_at_the_peak_is_grouped_by_kind_and_by_line():
    plan = bx.compile(models.trained(2))
    memory = json.loads(plan.to_json())["memory"]
    weights = 2 * 4 * (128 + 2 * 128 * 512 // 4)
    # Two moments of each weight and the step; the rate is never assigned.
    assert (memory["by_kind"]["weights"], memory["by_kind"]["state"]) == (weights + 8, 2 * weights + 8)
    assert memory["by_kind"]["inputs"] == 64 * 128 * 4
    text = plan.explain()
    assert re.search(r"(?m)^ state +514 KiB +\d+% +13 tensors", text)
    assert re.search(rf"By the line that made it\n {models.OPTIMISER_LINE} ", text)


@pytest.mark.parametrize("place", [0, 3, 4, 15, 30, 31])
def test_drawing_never_hides_the_shard_that_holds_most(place):
    sizes = [1 + at % 2 for at in range(31)]
    sizes.insert(place, 500)
    start, lines = sum(sizes[:place]), words(bx.Mesh(x=32).layout(S(0, sizes)).draw((546, 4)))
    assert f"{start}:{start + 500} | {place} |" in lines and len(lines) < 20
    assert "Shards have from 1 to 500 of dim 0." in lines
    bands = [line.split()[0].split(":") for line in lines if "|" in line]
    assert [stop for _, stop in bands] == [*(start for start, _ in bands[1:]), "546"]


def test_the_norm_of_split_gradients_is_credited_to_the_optimisers_line():
    mesh, g = bx.Mesh(tp=4), bx.Graph()
    x = g.input("x", (8, 16), "float32", mesh.layout())
    w = g.variable("w", (16, 32), "float32", mesh.layout(S(1)))
    gradients = bx.grad(np.tanh(x @ w).sum(), [w])
    bx.optim.SGD(0.1, clip_norm=1.0).step(g, [w], gradients)
    step = f"{__file__}:{inspect.currentframe().f_lineno - 1}"
    lines = json.loads(bx.compile(g).to_json())["lines"]
    assert {line["source"].rpartition(":")[0] for line in lines} == {__file__}
    # 2N(n-1) for one float32.
    assert {line["source"]: line["bytes_received"] for line in lines if line["collectives"]} == {step: 2 * 4 * 3}


def test_settling_a_pending_sum_is_not_called_replicating():
    mesh, g = bx.Mesh(x=4), bx.Graph()
    g.output("y", np.tanh(g.input("a", (10,), "float64", mesh.layout(P()))), mesh.layout())
    plan = bx.compile(g)
    assert plan.bytes_received == 2 * 80 * 3
    assert "tanh needs it as (B)" in str(plan) and "replicate" not in str(plan)


def test_a_folded_row_gives_the_reason_of_every_layer():
    plan = models.gathered_pairs()
    assert plan.bytes_received == 12 * 4096 * 3
    (row,) = (line for line in words(plan) if "6 x all_gather" in line)
    assert row.endswith("sort replicates k* as (B)")


@pytest.mark.parametrize("zero", [0, 1, 2, 3])
def test_a_gradient_goes_by_its_weight_and_not_the_optimisers_state(zero):
    mesh, g, optimizer = bx.Mesh(dp=4), bx.Graph(), bx.optim.AdamW(zero=zero, axes="dp")
    x = g.input("x", (512, 16), "float32", mesh.layout(S(0)))
    w = optimizer.weight(g, "w", (16, 32), "float32", mesh.layout())
    optimizer.step(g, [w], bx.grad(np.tanh(x @ w).sum(), [w]))
    collectives = json.loads(bx.compile(g).to_json())["collectives"]
    (gradient,) = (tensor for each in collectives if each["reduction"] for tensor in each["tensors"])
    assert gradient["name"] == "matmul for w"
    assert gradient["bytes_received"] == (1 if zero else 2) * 16 * 32 * 4 * 3
