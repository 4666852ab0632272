"""Every way of failing ends the whole job promptly, says why, and leaves nothing behind."""

import re
import signal
import subprocess
import time
from itertools import cycle
from pathlib import Path

import pytest

from tests.launch import finish, mpirun, start

JOB = Path(__file__).with_name("faults.py")
STEP = r"\w+ \(faults.py:\d+\), in run \d of the plan loaded at faults.py:\d+"
FAULTS = {
    "raise outside": r"(?s)Traceback.*ZeroDivisionError: the user's own mistake.*rank 1 raised",
    "raise inside": r"(?s)Traceback.*FloatingPointError.*Raised on rank 1, in .* \(faults.py:\d+\)",
    "exit": rf"is waiting in {STEP}, but rank 1 is missing: it has exited",
    "wrong shape": r'input "x" on rank 1 must be \(64,\), but is \(63,\)',
    "stall": rf"timeout after 0.5 s: rank [02] is waiting in {STEP}. Missing: rank 1\.",
    "gather alone": r"rank [012] is missing: it is waiting in .*one skipped a call",
    "other order": "different orders",
    "kill": "",
}
# These don't depend on the transport.
MORE_FAULTS = {
    "wrong dtype": 'input "x" on rank 1 must be float32, but is float64',
    "bad argument": "timeout=0 is not a time",
    "skip": r"rank \d is missing: it is waiting in .*one skipped a call",
    "exit, renumbered": "rank 2 is missing: it has exited.* in the job, 2, 0, 1",
    "finalize": "rank 1 is missing: it has exited",
    "gather alone and wait": r"rank 1 is waiting in gathering an array \(faults.py:\d+\). Missing: ranks 0, 2\.",
    "raise inside and catch": "rank 1 is missing: it has given up after an error",
    "stall and catch": "is exiting after an operation that failed part-way",
}
CORE = {"raise inside", "exit", "stall", "other order"}
CASES = [(fault, transport) for fault in FAULTS for transport in ("shared", "mpi")]
CASES += zip(MORE_FAULTS, cycle(["shared", "mpi"]))


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] not in "ZX"
    except OSError:
        return False


def assert_ended_cleanly(result, ready_lines, seconds=5):
    ended = time.time()
    ready = re.findall(r"^(\d+) (\d+\.\d+)$", ready_lines, re.MULTILINE)
    assert ready, result.stderr
    assert "finished" not in result.stdout
    assert ended - max(float(when) for _, when in ready) < seconds
    while any(is_alive(pid) for pid, _ in ready):
        assert time.time() < ended + 3, "a rank outlived its launcher"
        time.sleep(0.01)
    assert not [path for pid, _ in ready for path in Path("/dev/shm").glob(f"boxing-{pid}-*")]


@pytest.mark.parametrize(
    ("fault", "transport"), [pytest.param(*case, marks=[pytest.mark.core] * (case[0] in CORE)) for case in CASES]
)
def test_a_fault_on_one_rank_ends_the_job_and_is_named(fault, transport):
    result = mpirun(3, JOB, fault, transport, check=False, timeout=60)
    assert result.returncode != 0
    assert re.search((FAULTS | MORE_FAULTS)[fault], result.stderr), result.stderr
    assert_ended_cleanly(result, result.stdout, 8 if fault == "stall and catch" else 5)


@pytest.mark.parametrize("transport", ["shared", "mpi"])
def test_ctrl_c_ends_the_job(transport):
    job = start(2, JOB, "interrupt", transport)
    ready = job.stdout.readline() + job.stdout.readline()
    job.send_signal(signal.SIGINT)
    assert_ended_cleanly(finish(job, timeout=10, check=False), ready)


IN_A_SMALL_CONTAINER = """
import boxing as bx
mesh, g = bx.Mesh(x=2), bx.Graph()
g.output("y", g.input("x", (2**23,), float, mesh.layout(bx.P())), mesh.layout(bx.B))
plan = bx.compile(g)
for _ in range(2):
    with plan.load() as exe:
        exe.inputs["x"][...] = 1
        exe.run()
        assert exe.transport == "mpi" and (exe.outputs["y"] == 2).all()
plan.load(transport="shared")
"""


def test_with_64_mib_of_shared_memory_auto_uses_mpi_and_shared_raises():
    mount = ["unshare", "-m", "sh", "-c", 'mount -t tmpfs -o size=64m tmpfs /dev/shm && exec "$@"', "sh"]
    if subprocess.run([*mount, "true"], capture_output=True, timeout=10).returncode:
        pytest.skip("this user can't mount a private /dev/shm")
    result = mpirun(2, "-c", IN_A_SMALL_CONTAINER, prefix=mount, check=False)
    assert result.returncode != 0 and result.stderr.count("so it uses MPI") == 1
    assert re.search(r"LimitError: .*needs \d+.\d MiB of shared memory in /dev/shm", result.stderr), result.stderr
