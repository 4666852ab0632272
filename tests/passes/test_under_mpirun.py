"""Random programs, and each row of the porting table, on real ranks."""

import numpy as np
import pytest

import boxing as bx
from boxing import P, S
from tests.passes.random_programs import exact_case, random_case
from tests.shared_job import on_ranks


def check_random_programs(count):
    size = bx.world_size()
    for seed in range(count):
        for case in random_case(1000 * size + seed, size), exact_case(1000 * size + seed, size):
            plan = bx.compile(case.graph)
            for transport in ("shared", "mpi"):
                with plan.load(transport=transport, timeout=60) as run, np.errstate(all="ignore"):
                    case.check(run(**case.values))


def check_reshard():
    rank, size = bx.rank(), bx.world_size()
    mesh = bx.Mesh(x=size)
    whole, rows, columns, addends = mesh.layout(), mesh.layout(S(0)), mesh.layout(S(1)), mesh.layout(P())
    one = bx.Mesh(x=1, ranks=[1]).layout()
    everyones = [np.arange(14.0).reshape(7, 2) * (-1) ** r * (r + 1) for r in range(size)]
    mine, total, stacked = everyones[rank], sum(everyones), np.concatenate(everyones)
    for source, target, expected in [
        (addends, whole, total),
        (mesh.layout(P("max")), whole, np.max(everyones, 0)),
        (addends, rows, np.array_split(total, size)[rank]),
        (rows, whole, stacked),
        (rows, columns, np.array_split(stacked, size, 1)[rank]),
        (addends, one, total if rank == 1 else None),
    ]:
        for result in bx.reshard([bx.from_local(mine, source)] * 2, target):
            np.testing.assert_array_equal(result.local, expected)


@pytest.mark.parametrize(("ranks", "programs"), [pytest.param(3, 12, marks=pytest.mark.core), (6, 3)])
def test_random_programs_and_reshard_give_numpys_values_on_real_ranks(ranks, programs):
    on_ranks(ranks, check_random_programs, programs)
    on_ranks(ranks, check_reshard)
