"""Jobs with threads, exit handlers and an MPI that lacks shared windows."""

import pytest

from boxing.runtime.job.blas import THREAD_VARIABLES
from tests.launch import mpirun

SUM = """
import atexit, threading, time, numpy as np, boxing as bx
rows, g = bx.Mesh(x=3).layout(bx.S(0)), bx.Graph()
g.output("y", g.input("x", (3,), float, rows).sum(), rows.mesh.layout())
plan = bx.compile(g)
def run():
    return float(exe(x=np.ones(3))["y"])
"""

HEALTHY = f"""{SUM}
import sys, warnings, pytest, threadpoolctl
from unittest import mock
from boxing.runtime.transports import shared

@atexit.register
def registered_before_loading():
    time.sleep(0.4 * (bx.rank() == 1))
    sys.stdout.write(f"at exit {{run()}}\\n")

# Made before MPI starts, and each rank's entries for the others are wrong.
from boxing.runtime.job.world import presumed_rank
x = bx.from_shards({{r: np.full(1, r if r == presumed_rank() else -1.0, float) for r in range(3)}}, rows, (3,))
assert "mpi4py.MPI" not in sys.modules
assert x.numpy().tolist() == [0, 1, 2]

def threads():
    return [library["num_threads"] for library in threadpoolctl.threadpool_info() if library["user_api"] == "blas"]
threadpoolctl.threadpool_limits(64)
before = threads()
with plan.load() as exe:
    assert float(exe(x=x)["y"]) == 3 and max(threads()) < min(before)
    bx.reshard(x, rows.mesh.layout())
assert threads() == before

from mpi4py import MPI
fence = mock.Mock(side_effect=MPI.Exception(MPI.ERR_INTERN)) if bx.rank() == 1 else shared._fence
with mock.patch.multiple(shared, NEEDS_FENCES=True, _fence=fence), warnings.catch_warnings(action="ignore"):
    with pytest.raises(bx.BoxingError, match="shared windows"):
        plan.load(transport="shared")
    exe = plan.load()
assert exe.transport == "mpi" and run() == 3

thread = threading.Thread(target=sys.exit)
thread.start()
thread.join()
"""

IN_A_THREAD = f"""{SUM}
exe = plan.load()
thread = threading.Thread(target=lambda: {{}}["mine"] if bx.rank() == 1 else run())
thread.start()
thread.join()
"""

IN_AN_EXIT_HANDLER = f"""{SUM}
atexit.register(lambda: bx.rank() == 1 or run())
exe = plan.load()
"""


def test_early_arrays_blas_threads_missing_fences_and_exit_handlers_work_in_a_job():
    job = mpirun(3, "-c", HEALTHY, env=dict.fromkeys(THREAD_VARIABLES))
    assert job.stdout.count("at exit 3.0") == 3


@pytest.mark.parametrize(
    ("code", "said"),
    [(IN_A_THREAD, "rank 1 raised KeyError in a thread"), (IN_AN_EXIT_HANDLER, "RunError in an atexit handler")],
    ids=["thread", "atexit"],
)
def test_a_failure_that_python_would_only_print_fails_the_job(code, said):
    job = mpirun(3, "-c", code, check=False, timeout=60)
    assert job.returncode != 0 and said in job.stderr, job.stderr
