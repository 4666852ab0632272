"""Views, results in place, variables, and the size of the arena."""

import random
from itertools import pairwise

import numpy as np
import pytest

import boxing as bx
from boxing import P, S
from boxing.errors import VerificationError
from boxing.passes.lowering import lower
from boxing.passes.memory.arena import Arena, Piece, check_disjoint, live_bytes, pack
from boxing.passes.memory.peak_memory import memory_profile
from boxing.schedule.steps import Compute, Copy
from tests.passes.lowering.programs import alone, compiled, steps_of, together

SHAPE, BYTES = (64, 64), 64 * 64 * 4
ONE = bx.Mesh(x=1).layout()


def peak(graph):
    return memory_profile(compiled(graph)).peak_bytes


def test_a_chain_of_elementwise_ops_and_views_needs_one_buffer():
    graph = bx.Graph()
    x = graph.input("x", SHAPE, "float32", ONE)
    graph.output("y", np.exp(np.tanh(x.T[::-1]).reshape(-1)) + 1)
    assert peak(graph) == 2 * BYTES


@pytest.mark.parametrize(("donate", "buffers"), [(False, 3), (True, 2)])
def test_only_a_donated_input_is_reused(donate, buffers):
    graph = bx.Graph()
    x = graph.input("x", SHAPE, "float32", ONE, donate=donate)
    y = np.tanh(x)
    graph.output("y", y @ y)
    assert peak(graph) == buffers * BYTES


@pytest.mark.parametrize("function", [lambda x: x, lambda x: x + 1, lambda x: x @ x @ x @ x])
def test_an_output_holds_while_a_donated_input_is_written(function):
    graph = bx.Graph()
    graph.output("y", function(graph.input("x", SHAPE, "float32", ONE, donate=True)))
    with bx.compile(graph).load(transport="simulate") as exe:
        assert not np.shares_memory(exe.inputs["x"], exe.outputs["y"])


def test_momentum_and_weights_are_updated_where_they_lie():
    graph = bx.Graph()
    m, w = (graph.variable(name, SHAPE, "float32", ONE) for name in "mw")
    graph.assign(w, w - graph.assign(m, 0.9 * m + graph.input("g", SHAPE, "float32", ONE)))
    assert peak(graph) == 3 * BYTES
    assert not steps_of(lower(compiled(graph), alone(1)), Copy)


def test_a_cache_is_updated_in_place():
    graph = bx.Graph()
    cache = graph.variable("cache", SHAPE, "float32", ONE)
    row, at = graph.input("row", (64,), "float32", ONE), graph.input("at", (), "int64", ONE)
    graph.output("y", graph.assign(cache, cache.at[at].set(row)) @ row)
    assert peak(graph) < 1.1 * BYTES


def test_a_collective_writes_straight_into_a_variable():
    mesh, graph = bx.Mesh(x=2), bx.Graph()
    graph.assign(
        graph.variable("v", SHAPE, "float32", mesh.layout(S(0))), graph.input("x", SHAPE, "f4", mesh.layout(P()))
    )
    assert peak(graph) == BYTES + BYTES // 2
    assert not steps_of(lower(compiled(graph), alone(2)), Copy)


def test_variables_can_swap_and_an_output_can_be_the_old_value():
    graph = bx.Graph()
    a, b, c = (graph.variable(name, (3,), "int64", ONE, init=start) for name, start in zip("abc", (1, 2, 3)))
    graph.assign(a, b), graph.assign(b, a)
    graph.output("new", graph.assign(c, c + 10)), graph.output("old", c)
    with bx.compile(graph).load(transport="simulate") as exe:
        exe.run()
        assert [exe.variables[name].numpy()[0] for name in "abc"] == [2, 1, 13]
        exe.variables["c"] = np.zeros(3, "int64")
        assert (exe.outputs["old"][0], exe.outputs["new"][0]) == (3, 13)


def test_a_result_does_not_overwrite_what_another_argument_views():
    graph, whole = bx.Graph(), np.arange(9.0).reshape(3, 3)
    y = graph.input("x", (3, 3), "float64", ONE) * 2
    graph.output("y", y - y.T)
    last = steps_of(lower(compiled(graph), alone(1)), Compute)[-1]
    assert all(arg.base != last.outs[0].base for arg in last.args)
    assert np.array_equal(bx.compile(graph).simulate(x=whole)["y"].numpy(), 2 * (whole - whole.T))


def test_the_peak_is_that_of_the_fullest_rank_of_skewed_splits():
    sizes, graph = list(range(1, 21)), bx.Graph()
    mesh = bx.Mesh(x=20)
    for name, width, cuts in ("a", 16, sizes), ("b", 48, sizes[::-1]):
        graph.output(name, -graph.input(name, (210, width), "float32", mesh.layout(S(0, cuts))))
    assert peak(graph) == 2 * 4 * (16 * 1 + 48 * 20)


def test_meshes_add_up_only_on_the_ranks_that_they_share():
    graph = bx.Graph()
    for name, length, ranks in ("a", 1024, [0, 1]), ("b", 2048, [1, 2]), ("c", 2560, [3, 4]):
        graph.output(name, -graph.input(name, (length,), "int8", bx.Mesh(x=2, ranks=ranks).layout()))
    profile = memory_profile(compiled(graph))
    assert profile.peak_bytes == profile.live_bytes[profile.peak_index] == 2 * (1024 + 2048)
    assert [size for _, size in profile.at_peak] == [2048, 2048, 1024, 1024]


def mlp(graph, mesh):
    x = graph.input("x", (96, 64), "float32", mesh.layout(dp=S(0)))
    widths = [64, 256, 128, 512, 64, 10]
    weights = [graph.variable(f"w{k}", shape, "float32", mesh.layout()) for k, shape in enumerate(pairwise(widths))]
    for w in weights:
        x = np.tanh(x @ w)
    return x, weights


def transformer_block(graph, mesh):
    x = graph.input("x", (4, 48, 64), "float32", mesh.layout(dp=S(0)))
    shapes = [((64, 64), 1)] * 3 + [((64, 64), 0), ((64, 256), 1), ((256, 64), 0)]
    weights = [graph.variable(f"w{k}", s, "float32", mesh.layout(tp=S(dim))) for k, (s, dim) in enumerate(shapes)]
    q, k, v = ((x @ w).reshape(4, 48, 4, 16).transpose(0, 2, 1, 3) for w in weights[:3])
    scores = np.exp(q @ k.transpose(0, 1, 3, 2))
    mixed = (scores / scores.sum(axis=-1, keepdims=True)) @ v
    x = x + mixed.transpose(0, 2, 1, 3).reshape(4, 48, 64) @ weights[3]
    return x + np.tanh(x @ weights[4]) @ weights[5], weights


@pytest.mark.parametrize("trained", [False, True])
@pytest.mark.parametrize("model", [mlp, transformer_block])
def test_the_arena_is_within_a_tenth_of_the_live_peak(model, trained):
    graph = bx.Graph()
    y, weights = model(graph, bx.Mesh(dp=2, tp=2))
    graph.output("y", loss := (y * y).mean() if trained else y)
    for w, gradient in zip(weights, bx.grad(loss, weights)) if trained else ():
        graph.assign(w, w - 0.1 * gradient)
    program = compiled(graph)
    profile, variables = memory_profile(program), sum(4 * w.size // (2 if model is not mlp else 1) for w in weights)
    assert profile.peak_bytes - variables <= 1.1 * (max(profile.live_bytes) - variables)
    for part in lower(program, together(4)).ranks.values():
        outs = [out for step in part.steps if isinstance(step, Compute) for out in step.outs]
        assert all(out.base % 64 == 0 for out in outs if out.view.size % 256 == 0)


def test_random_blocks_are_packed_apart_and_fairly_tightly():
    rng = random.Random(0)
    for _ in range(40):
        blocks = []
        for _ in range(rng.randint(1, 60)):
            offset, block = 0, []
            for _ in range(rng.choice([1, 1, 1, 3])):
                start, size = rng.randint(-1, 49), rng.choice([1, 12, 4096, rng.randint(1, 9999)])
                end = min(start + rng.randint(0, 20), 50)
                block.append(Piece(offset, size, start, end, start < 0 or end == 50))
                offset += size
            blocks.append(tuple(block))
        arena = pack(blocks, 50)
        check_disjoint(blocks, arena)
        assert max(live_bytes(blocks, 51)) / 2 <= arena.size <= 2 * max(live_bytes(blocks, 51)) + 20_000


@pytest.mark.parametrize("second", [Piece(0, 8, 3, 5), Piece(0, 8, 7, 9, between_runs=True)])
def test_live_buffers_that_overlap_are_refused(second):
    blocks = [(Piece(0, 8, -1, 3, between_runs=True),), (second,)]
    check_disjoint(blocks, Arena([0, 8], 16))
    with pytest.raises(VerificationError, match="not free"):
        check_disjoint(blocks, Arena([0, 7], 16))
