"""Checks for six ranks that MPI places on two hosts."""

import numpy as np

import boxing as bx
from boxing.runtime.job.team import team_of
from boxing.schedule.steps import Await, Call, Send
from tests.mpi.soak import soak
from tests.runtime.support import identity_graph


def test_a_sum_crosses_between_the_hosts_once_each_way(transport):
    mesh, elements = bx.Mesh(x=6), 60_000
    exe = bx.compile(identity_graph((elements,), float, mesh.layout(bx.P()), mesh.layout())).load(transport=transport)
    team, steps = team_of(None), [bound.step for bound in exe._plan.bound]
    assert list(map(len, team.hosts)) == [3, 3]
    sent = sum(
        (step.source or step.target).view.size * (step.source or step.target).dtype.itemsize
        for step in steps
        if isinstance(step, Send | Call)
    )
    assert sum(team.allgather("counting", sent)) == 2 * elements * 8
    assert any(isinstance(step, Await) for step in steps)
    exe.inputs["x"][...] = np.arange(elements) * bx.rank()
    exe.run()
    np.testing.assert_array_equal(exe.outputs["y"], np.arange(elements) * 15)


def test_runs_back_to_back_stay_right(transport):
    soak(transport, runs=150)
