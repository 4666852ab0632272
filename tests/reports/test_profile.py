import json
import time
from itertools import pairwise

import numpy as np
import pytest

import boxing as bx
from tests.reports.models import sums
from tests.shared_job import on_ranks

NAP = 0.05


def job(trace):
    def dawdle(shard):
        time.sleep(NAP * (bx.rank() == 1))
        return shard

    mesh, g = bx.Mesh(x=3), bx.Graph()
    rows, x = mesh.layout(bx.S(0)), np.arange(60.0).reshape(6, 10)
    late = bx.local_map(dawdle, [g.input("x", x.shape, x.dtype, rows)], in_layouts=[rows], out=(x.shape, x.dtype, rows))
    total = g.variable("total", (10,), x.dtype, mesh.layout(), init=0)
    g.assign(total, total + np.abs(late.sum(axis=0)))
    plan = bx.compile(g, topology=bx.Topology(latency=1))
    for transport in "mpi", "shared":
        with plan.load(transport=transport) as exe:
            calls = list(exe._calls)
            profile = exe.profile(runs=3, x=x)
            assert exe._calls == calls, "runs after a profile must not read the clock"
            np.testing.assert_array_equal(exe.variables["total"], 3 * x.sum(axis=0))
        assert profile.slowest_rank == 1 and "Rank 1 is the slowest" in str(profile)
        (collective,) = [step for step in profile.steps if step.collective == 1]
        predicted = json.loads(plan.to_json())["totals"]["predicted_seconds"]
        assert (collective.name, collective.predicted) == ("all_reduce", predicted)
        assert max(step.seconds[1] - step.waiting[1] for step in profile.steps) >= NAP
        assert sum(step.waiting[0] for step in profile.steps) > NAP / 2
    if bx.rank() == 0:
        profile.to_trace(trace)


def test_profile_names_the_rank_that_the_others_wait_for_and_traces_every_rank(tmp_path):
    on_ranks(3, job, tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    tracks = {event["args"]["name"]: event["pid"] for event in events if event["ph"] == "M"}
    assert list(tracks) == ["rank 0", "rank 1", "rank 2"]
    for name, pid in tracks.items():
        slices = [event for event in events if event["ph"] == "X" and event["pid"] == pid]
        assert all(0 <= a["ts"] + a["dur"] <= b["ts"] + 1e-6 for a, b in pairwise(slices))
        assert any(event["name"].startswith("#1 all_reduce") for event in slices)
        if name == "rank 1":
            assert max(event["dur"] for event in slices if event["cat"] == "compute") >= NAP * 1e6


def test_a_hostile_file_name_stays_text_in_the_trace(tmp_path):
    name, g = '"}],\\ </script>.py', bx.Graph()
    x = g.input("x", (4,), "float32", bx.Mesh(x=1).layout())
    exec(compile("g.output('y', x + 1)", name, "exec"), {"g": g, "x": x})
    with bx.compile(g).load() as exe:
        exe.profile(x=np.ones(4, "float32")).to_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert {event["args"]["source"] for event in events if event["ph"] == "X"} == {f"{name}:1"}


def test_profile_refuses_a_simulation_a_bad_count_and_a_closed_executable():
    with pytest.raises(RuntimeError, match="no times to measure"):
        bx.compile(sums("a")).load(transport="simulate").profile()
    with bx.compile(sums("a", ranks=1)).load() as exe, pytest.raises(ValueError, match="runs is 0"):
        exe.profile(runs=0)
    with pytest.raises(RuntimeError, match="closed"):
        exe.profile()
