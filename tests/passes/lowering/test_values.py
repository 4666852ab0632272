"""Lowered plans give NumPy's values under every grouping into hosts. Lowering also verifies each of them."""

import random

import numpy as np
import pytest

import boxing as bx
from boxing.passes.lowering import limits
from boxing.runtime.transports.simulator import Simulated
from tests.passes.lowering.programs import alone, groupings, random_boxings, random_program, together


def some_groupings(rng, ranks):
    every = groupings(ranks)
    return every if ranks <= 3 else [alone(ranks), together(ranks), *rng.sample(every, 2)]


def choose_limits(rng, monkeypatch):
    monkeypatch.setattr(limits, "HOST_SHARED_BYTES", rng.choice([1, 2**15]))
    monkeypatch.setattr(limits, "PUSH_BYTES", rng.choice([0, 2**20]))
    monkeypatch.setattr(limits, "MAX_MESSAGE_BYTES", rng.choice([24, 2**30, 2**30]))
    monkeypatch.setattr(limits, "FOLDED_STEPS", rng.choice([2, 2, 8]))


def check_boxings(case, plan, hosts, seed=0):
    transport = Simulated(hosts, seed)
    forms = {node.op.key: node.op for node in case.graph.program if type(node.op).__name__ == "Input"}
    given = {name: bx.from_shards(case.shards[name], op.layout, op.spec.shape) for name, op in forms.items()}
    with plan.load(transport=transport) as exe:
        results = exe(**given)
    for name, (layout, whole) in case.expected.items():
        for rank in layout.mesh.ranks:
            shard, wanted = results[name].shards[rank], whole[layout.slices(whole.shape, rank)]
            if plan_averages(forms[name]):
                np.testing.assert_allclose(shard.astype(complex), np.asarray(wanted, complex), atol=0.02)
            else:
                assert np.array_equal(shard, wanted), (name, rank, hosts)
    return transport.bytes_moved


def plan_averages(op):
    return any(reduction == "avg" for _, reduction in op.layout.partial)


def boxings_trial(seed, monkeypatch):
    rng, case = random.Random(seed), random_boxings(seed)
    plan = bx.compile(case.graph, reproducible=rng.random() < 0.2, reduce_avg=rng.random() < 0.5)
    for hosts in some_groupings(rng, case.ranks):
        choose_limits(rng, monkeypatch)
        moved = check_boxings(case, plan, hosts, seed)
        if len(hosts) == case.ranks:
            assert moved == plan.bytes_received, seed
        if len(hosts) == 1:
            assert moved == 0, seed


def program_trial(seed, monkeypatch):
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    graph, ranks, layouts, shape, run = random_program(seed)
    plan = bx.compile(graph, optimize=rng.random() < 0.7)
    for hosts in rng.sample(some_groupings(rng, ranks), 2):
        choose_limits(rng, monkeypatch)
        state = {name: numbers.integers(-9, 9, shape) for name in "uvw"}
        with plan.load(transport=Simulated(hosts, seed)) as exe:
            exe.variables.update({name: value for name, value in state.items() if name in exe.variables})
            for _ in range(2):
                inputs = {name: numbers.integers(-9, 9, shape) for name in "ab"}
                results, state = exe(**inputs), run(state | inputs)
                for name, array in [*results.items(), *exe.variables.items()]:
                    for rank, shard in array.shards.items():
                        assert np.array_equal(shard, state[name][layouts[name].slices(shape, rank)]), (seed, name)


@pytest.mark.parametrize("first", range(0, 200, 100))
def test_random_boxings_give_numpys_values_and_move_the_planned_bytes(first, monkeypatch):
    for seed in range(first, first + 100):
        boxings_trial(seed, monkeypatch)


@pytest.mark.parametrize("first", range(0, 80, 40))
def test_random_programs_with_views_and_variables_match_numpy_over_two_runs(first, monkeypatch):
    for seed in range(first, first + 40):
        program_trial(seed, monkeypatch)
