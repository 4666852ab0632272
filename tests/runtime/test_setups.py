"""Containers, batch systems and read-only installs."""

import gc
import os
import resource
import subprocess
import sys
from types import SimpleNamespace

import pytest

import boxing as bx
from boxing.runtime.execution import memory
from boxing.runtime.job import blas, cgroups
from boxing.runtime.transports import real
from tests.launch import ROOT

GIB = 2**30

SIMULATION = """
import sys, numpy as np, boxing as bx
rows, g = bx.Mesh(x=2).layout(bx.S(0)), bx.Graph()
g.output("y", g.input("x", (4,), float, rows) * 2, rows)
plan, x = bx.compile(g), bx.from_shards({0: np.zeros(2), 1: np.ones(2)}, rows, (4,))
assert (x.shape, x.dtype, x.layout) == ((4,), float, rows)
assert plan.simulate(x=x)["y"].numpy().tolist() == [0, 0, 2, 2]
assert plan.load(transport="simulate")(x=np.arange(4.0))["y"].local.tolist() == [4, 6]
assert "mpi4py.MPI" not in sys.modules
"""

SPARSE = """
import numpy as np, scipy.sparse, boxing as bx
g = bx.Graph()
g.output("y", g.csr_input("x", (2, 2), float, bx.Mesh(x=1).layout(), capacity=4) @ np.arange(2.0))
assert bx.compile(g).simulate(x=scipy.sparse.eye_array(2, format="csr"))["y"].numpy().tolist() == [0, 1]
"""


def run_python(code, **variables):
    subprocess.run([sys.executable, "-c", code], env=os.environ | variables, cwd=ROOT, timeout=120, check=True)


def sum_of(count):
    g = bx.Graph()
    g.output("y", g.input("x", (count,), "float32", bx.Mesh(x=1).layout()).sum())
    return bx.compile(g)


@pytest.fixture
def control_groups(tmp_path, monkeypatch):
    monkeypatch.setattr(cgroups, "MOUNT", tmp_path)
    monkeypatch.setattr(cgroups, "MEMBERSHIP", tmp_path / "membership")

    def make(membership, files):
        for name, text in {"membership": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return make


class Library:
    def __init__(self, api, layer="pthreads"):
        self.num_threads, self._info = 8, {"internal_api": api, "threading_layer": layer}

    def info(self):
        return self._info

    def set_num_threads(self, count):
        self.num_threads = count


@pytest.fixture
def libraries(monkeypatch):
    found = [Library("openblas"), Library("openblas", "openmp"), Library("mkl"), Library("blis")]
    monkeypatch.setattr(blas, "_libraries", lambda _: found)
    monkeypatch.setattr(blas, "_holders", set())
    monkeypatch.setattr(blas, "_changes", [])
    for name in blas.THREAD_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    return found


def test_a_simulation_starts_no_mpi_under_inherited_launcher_variables():
    run_python(SIMULATION, SLURM_STEP_NUM_TASKS="4", PMI_SIZE="2", PMI_RANK="1")


def test_sparse_ops_run_where_numba_has_nowhere_to_cache():
    pytest.importorskip("numba")
    # This locator serves only notebooks, so numba finds no folder, even for root.
    run_python(SPARSE, NUMBA_CACHE_LOCATOR_CLASSES="IPythonCacheLocator")


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/job/step/task", {"job/memory.max": 2**20, "job/step/memory.max": "max", "memory.max": GIB}),
        ("5:cpu:/\n4:memory:/slurm/job/step\n0::/", {"memory/slurm/job/memory.limit_in_bytes": 2**20}),
        ("4:memory:/docker/unseen", {"memory/memory.limit_in_bytes": 2**20}),
    ],
)
@pytest.mark.parametrize("transport", ["auto", "simulate"])
def test_the_tightest_control_group_limits_memory(control_groups, membership, files, transport):
    control_groups(membership, files)
    with pytest.raises(bx.BoxingError, match=r"needs at least 4\.0 MiB of memory, but 1\.0 MiB is available"):
        sum_of(2**20).load(transport=transport)


def test_a_control_group_is_charged_for_its_own_ranks_alone():
    def check(job_limit):
        asked = [(GIB, {"job": job_limit, f"task{rank}": GIB}, GIB, sys.maxsize) for rank in range(3)]
        real.require_host_memory(SimpleNamespace(hosts=((0, 1, 2),), size=3, allgather=lambda *_: asked), GIB)

    check(3 * GIB)
    with pytest.raises(bx.BoxingError, match=r"group job of ranks 0-2, needs at least 3\.0 GiB"):
        check(2 * GIB)


@pytest.mark.parametrize("transport", ["auto", "simulate"])
def test_a_plan_too_large_for_what_ulimit_v_leaves_is_refused(monkeypatch, transport):
    plan, limit = sum_of(2**25), memory._kernel_figure("/proc/self/status", "VmSize") + 2**25
    monkeypatch.setattr(resource, "getrlimit", lambda _: (limit, limit))
    with pytest.raises(bx.BoxingError, match=r"needs at least 128\.0 MiB"):
        plan.load(transport=transport)


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/pod/box", {"pod/cpu.max": "150000 100000", "pod/box/cpu.max": "max 100000"}),
        (
            "3:cpu,cpuacct:/pod",
            {
                "cpu/pod/cpu.cfs_quota_us": 75000,
                "cpu/pod/cpu.cfs_period_us": 50000,
                "cpu/cpu.cfs_quota_us": -1,
                "cpu/cpu.cfs_period_us": 100000,
            },
        ),
    ],
)
def test_a_cpu_quota_is_divided_among_the_ranks_under_it(control_groups, monkeypatch, membership, files):
    control_groups(membership, files)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    mine = blas.Allowance(frozenset(range(64)), cgroups.cpu_quotas())
    assert blas.share_of_cores(mine, [mine, mine, mine._replace(quotas={})]) == 1.5 / 2


@pytest.mark.parametrize(
    ("variable", "threads"),
    [
        ("MKL_NUM_THREADS", [2, 2, 8, 2]),
        ("OPENBLAS_NUM_THREADS", [8, 2, 2, 2]),
        ("BLIS_NUM_THREADS", [2, 2, 2, 8]),
        ("OMP_NUM_THREADS", [8, 8, 8, 8]),
    ],
)
def test_a_thread_variable_exempts_only_the_libraries_that_read_it(libraries, monkeypatch, variable, threads):
    monkeypatch.setenv(variable, "8")
    blas.limit_threads(2.5)
    assert [library.num_threads for library in libraries] == threads


def test_threads_come_back_once_the_last_plan_is_closed_or_dropped(libraries, monkeypatch):
    monkeypatch.setattr("boxing.runtime.job.team.ALONE.cores", 2)
    monkeypatch.setattr("boxing.runtime.job.team.ALONE.hosts", ((0,),))
    closed, dropped = sum_of(4).load(), sum_of(4).load()
    closed.close()
    assert [library.num_threads for library in libraries] == [2, 2, 2, 2]
    libraries[0].set_num_threads(3)
    del dropped
    gc.collect()
    assert [library.num_threads for library in libraries] == [3, 8, 8, 8]
