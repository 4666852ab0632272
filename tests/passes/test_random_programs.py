import os

import pytest

from boxing.passes.options import PASSES
from boxing.schedule.costs import Topology, communication_seconds
from tests.passes.random_programs import random_case

SEEDS = int(os.environ.get("BOXING_RANDOM_PROGRAMS", 60))


def seconds(plan):
    return communication_seconds(plan._compilation.compiled.program, Topology())


@pytest.mark.parametrize("seed", range(SEEDS))
def test_passes_keep_numpys_values_and_never_cost_more_than_the_baseline(seed):
    case = random_case(seed)
    baseline, optimised = case.compile(optimize=False), case.compile()
    assert optimised.bytes_received <= baseline.bytes_received
    assert seconds(optimised) <= seconds(baseline) * (1 + 1e-6)
    alone = PASSES[seed % len(PASSES)]
    case.compile(disable=[name for name in PASSES if name != alone])
    case.compile(disable=[alone])
