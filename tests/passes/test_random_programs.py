import os
from collections import Counter

import pytest

import boxing as bx
from boxing.cost.model import Topology, communication_seconds
from boxing.passes.pipeline import SWITCHES
from boxing.schedule.collective import Collective
from boxing.schedule.fused import Stitch
from tests.passes.indexing.random_indexing import Program
from tests.passes.random_programs import exact_case, random_case

SEEDS = int(os.environ.get("BOXING_RANDOM_PROGRAMS", 40))


def seconds(plan):
    return communication_seconds(plan._compilation.compiled.program, Topology())


@pytest.mark.parametrize("seed", range(SEEDS))
def test_passes_keep_numpys_values_and_never_cost_more_than_the_baseline(seed):
    case = random_case(seed)
    baseline, optimised = case.compile(optimize=False), case.compile()
    assert optimised.bytes_received <= baseline.bytes_received
    if optimised.bytes_received == baseline.bytes_received or len(optimised.collectives) > len(baseline.collectives):
        assert seconds(optimised) <= seconds(baseline) * (1 + 1e-6)
    assert case.compile(memory_limit=baseline.peak_bytes).peak_bytes <= baseline.peak_bytes
    for alone in SWITCHES[seed % 3 :: 3]:
        case.compile(disable=[name for name in SWITCHES if name != alone])
    case.compile(disable=[SWITCHES[seed % len(SWITCHES)]])


@pytest.mark.parametrize("seed", range(SEEDS))
def test_programs_with_no_reduction_give_numpys_bits(seed):
    case = exact_case(seed)
    case.compile()
    case.compile(**[{"optimize": False}, {"reproducible": True}, {"disable": ["infer_layouts"]}][seed // 3 % 3])


def passes_that_fire(graph):
    plan = bx.compile(graph)
    stages = plan._compilation.stages
    names, programs = list(stages), list(stages.values())
    steps = [[(node.op, node.specs) for node in program if node.op.name != "wait"] for program in programs]
    fired = {name for name, before, after in zip(names[1:], steps, steps[1:]) if before != after}
    # These two stages always differ from the one before, so they count only where they gain something.
    fired -= {"infer_layouts", "fuse"}
    if plan.bytes_received < bx.compile(graph, disable=["infer_layouts"]).bytes_received:
        fired.add("infer_layouts")
    if any(len(node.args) > 1 for node in stages["fuse"] if isinstance(node.op, Collective)):
        fired.add("fuse")
    if any(isinstance(node.op, Stitch) for node in stages["halos"]):
        fired.add("halos")
    return fired


def test_each_pass_fires_in_a_fair_share_of_the_programs():
    graphs = [make(seed).graph for make in (random_case, exact_case) for seed in range(15)]
    graphs += [Program(seed).graph() for seed in range(20)]
    counts = Counter(name for graph in graphs for name in passes_that_fire(graph))
    # regather needs a memory limit, and in_place changes the memory plan and not the program.
    expected = {*SWITCHES, "halos", "hoist_boxings"} - {"regather", "recompute", "in_place"}
    assert {name: counts[name] for name in expected if counts[name] < 3} == {}
