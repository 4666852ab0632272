import os

import pytest

from boxing.passes.options import PASSES
from boxing.schedule.costs import Topology, communication_seconds
from tests.passes.random_programs import random_case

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
    for alone in PASSES[seed % 3 :: 3]:
        case.compile(disable=[name for name in PASSES if name != alone])
    case.compile(disable=[PASSES[seed % len(PASSES)]])
