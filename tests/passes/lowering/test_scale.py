"""Lowering for many ranks: each host works alone, on its own messages."""

import random

import numpy as np
import pytest

import boxing as bx
from boxing import B, P, S
from boxing.cost.traffic import Routes
from boxing.layouts.strided import Strided
from boxing.passes.lowering import limits, lower
from boxing.passes.lowering.verify.races import _Log, overlap
from boxing.passes.lowering.verify.replay import accesses
from boxing.runtime.transports.simulator import Simulated
from boxing.schedule.steps import PRIVATE, Copy, Receive, Reduce, Ref, Send, Space
from tests.passes.lowering.programs import boxing_of, compiled, random_layout, random_shards, steps_of


def hosts_of(ranks, per_host):
    return [tuple(range(first, first + per_host)) for first in range(0, ranks, per_host)]


def wide_trial(seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(limits, "FOLDED_STEPS", rng.choice([2, 3]))
    monkeypatch.setattr(limits, "HOST_SHARED_BYTES", rng.choice([1, 2**15]))
    mesh, graph, given, expected = bx.Mesh(x=12, y=rng.choice([1, 1, 2])), bx.Graph(), {}, {}
    reduction, layouts = rng.choice([None, None, "sum", "max"]), rng.random()
    for name in "ab"[: rng.randint(1, 2)]:
        shape, same = (rng.choice([12, 24, 29]), rng.choice([1, 12, 17])), random.Random(layouts)
        source, target = random_layout(same, mesh, shape, reduction), random_layout(same, mesh, shape)
        dtype = "float32" if reduction else rng.choice(["int8", "float64"])
        shards, expected[name] = random_shards(rng, source, shape, dtype)
        given[name] = bx.from_shards(shards, source, shape)
        x = graph.input(name, shape, dtype, source)
        graph.output(name, -x, target)
    hosts = hosts_of(mesh.size, rng.choice([1, 2, 3, 4]))
    if rng.random() < 0.3:
        owners = [rng.randrange(8) for _ in mesh.ranks]
        hosts = [tuple(rank for rank in mesh.ranks if owners[rank] == host) for host in set(owners)]
    with bx.compile(graph, reproducible=rng.random() < 0.2).load(transport=Simulated(hosts, seed)) as exe:
        for name, result in exe(**given).items():
            for rank, shard in result.shards.items():
                assert np.array_equal(shard, -expected[name][result.layout.slices(result.shape, rank)]), seed


def test_folded_steps_give_numpys_values(monkeypatch):
    for seed in range(25):
        wide_trial(seed, monkeypatch)


def test_a_halo_exchange_asks_only_about_its_neighbours(monkeypatch):
    asked, need_of = set(), Routes.need_of
    monkeypatch.setattr(Routes, "need_of", lambda routes, rank: asked.add(rank) or need_of(routes, rank))
    plan = compiled(boxing_of(1024, (4096, 2), S(0), S(0), before=lambda x: np.roll(x, 1, 0) + x))
    lowered = lower(plan, hosts_of(1024, 8), [512])
    assert set(range(512, 520)) <= asked <= set(range(511, 521))
    assert [step.peer for step in steps_of(lowered, Receive, 512)] == [511]
    assert [step.peer for step in steps_of(lowered, Send, 519)] == [520]


@pytest.mark.parametrize("per_host", [1, 4])
@pytest.mark.parametrize(("source", "target"), [(S(0), S(1)), (S(1), S(0)), (S(1), B), (P(), S(1))])
def test_packing_takes_as_many_steps_for_more_ranks(source, target, per_host):
    def local_steps(ranks):
        plan = compiled(boxing_of(ranks, (2 * ranks, 2 * ranks), source, target))
        return len(steps_of(lower(plan, hosts_of(ranks, per_host), [0]), Copy | Reduce))

    assert local_steps(128) == local_steps(64)


def test_the_race_check_agrees_with_numpy_on_interleaved_arrays():
    rng, found = random.Random(0), set()

    def access():
        index = [slice(start := rng.randrange(6), start + rng.randint(1, 3), rng.choice([1, 1, 2])) for _ in range(3)]
        view = Strided.dense((6, 6, 6)).slice(index).transpose(rng.sample(range(3), 3))
        return accesses([], [Ref(Space(PRIVATE, 0), rng.choice([0, 0, 2]), np.dtype("int32"), view)])[0]

    for _ in range(3000):
        first, second, log = access(), access(), _Log(1)
        log.record(first, 0, 1, end=1)
        assert log.meets(second, 0, 1, over=0) == overlap(first, second)
        found.add(overlap(first, second))
    assert found == {False, True}
