"""Launching, threads and long lives."""

import os
import subprocess
import sys

import pytest

from boxing.runtime.job.blas import THREAD_VARIABLES
from tests.launch import ROOT, is_open_mpi, mpirun

SUM = """
import boxing as bx
mesh, g = bx.Mesh(x=bx.world_size()), bx.Graph()
g.output("y", g.input("x", (4,), float, mesh.layout(bx.P())), mesh.layout(bx.B))
plan = bx.compile(g)
"""

THREADS = f"""{SUM}
import os, threadpoolctl
exe = plan.load()
threads = max(pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas")
cores = len(os.sched_getaffinity(0))
assert threads == (min(2, cores) if "OMP_NUM_THREADS" in os.environ else max(1, cores // bx.world_size())), threads
"""

# MPICH has 2,048 communicators, so keeping one for each plan would fail, as would keeping a file open for each.
MANY_PLANS = f"""{SUM}
import gc, os, resource
from mpi4py import MPI
gc.disable()
def resources():
    mappings = open("/proc/self/maps").read().count("/boxing-")
    return mappings, len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task"))
for number in range(3100):
    if number == 100:
        before, memory = resources(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    comm = MPI.COMM_WORLD.Dup()
    exe = plan.load(comm, "mpi" if number % 4 else "shared")
    comm.Free()
    exe.inputs["x"][...] = number
    exe.run()
    assert exe.outputs["y"][0] == 2 * number
    # The ranks differ in which plans they close and which they drop.
    if (number + bx.rank()) % 3 == 0:
        exe.close()
    del exe
    gc.collect(0)
assert resources() == before, (resources(), before)
grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - memory
assert grown < 4096, grown
"""


@pytest.mark.parametrize("setting", [None, 2])
def test_blas_threads_stay_within_the_cores_unless_the_user_set_them(setting):
    mpirun(2, "-c", THREADS, env=dict.fromkeys(THREAD_VARIABLES) | {"OMP_NUM_THREADS": setting})


def test_a_launcher_of_another_mpi_library_is_named():
    # What the other library's launcher sets, and this library ignores.
    foreign = "PMI_SIZE" if is_open_mpi() else "OMPI_COMM_WORLD_SIZE"
    result = subprocess.run(
        [sys.executable, "-c", SUM],
        env=os.environ | {foreign: "2"},
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert result.returncode != 0
    assert "started 2 processes" in result.stderr and "rank 0 of 1" in result.stderr


def test_3000_plans_leak_nothing_whether_closed_or_dropped():
    mpirun(2, "-c", MANY_PLANS)


@pytest.mark.parametrize(("ranks", "runs"), [(2, 1000), (8, 100)])
def test_a_short_soak_gives_no_wrong_value(ranks, runs):
    assert mpirun(ranks, "-m", "tests.mpi.soak", runs).stdout.count(f"{runs} runs on {ranks} ranks") == 2
