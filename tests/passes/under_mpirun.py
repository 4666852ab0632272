"""Run by test_under_mpirun.py on every rank: random programs, and each row of the porting table."""

import sys

import numpy as np

import boxing as bx
from boxing import P, S
from tests.passes.random_programs import exact_case, random_case

rank, size = bx.rank(), bx.world_size()

for seed in range(int(sys.argv[1])):
    for case in random_case(1000 * size + seed, size), exact_case(1000 * size + seed, size):
        plan = bx.compile(case.graph)
        for transport in ("shared", "mpi"):
            with plan.load(transport=transport, timeout=60) as run, np.errstate(all="ignore"):
                case.check(run(**case.values))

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
