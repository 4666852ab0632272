"""The one way in which tests start a job under mpirun, with MPICH or Open MPI."""

import fcntl
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parent.parent
MPIRUN = Path(sys.executable).parent / "mpirun"


@cache
def is_open_mpi():
    return (MPIRUN.parent / "ompi_info").exists()


@contextmanager
def turn(ranks):
    """A job with more ranks than cores waits for any other such job of this test run: two would starve each other."""
    path = os.environ.get("BOXING_TEST_LOCK") if ranks > len(os.sched_getaffinity(0)) else None
    if path is None:
        yield
        return
    with open(path, "w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        yield


def start(ranks, *arguments, env=None, prefix=(), cwd=None, output=subprocess.PIPE):
    """Start `python ARGUMENTS` on each rank. A None in `env` removes that variable."""
    options = ["--oversubscribe", "--allow-run-as-root", "--bind-to", "none"] if is_open_mpi() else []
    command = [*prefix, MPIRUN, *options, "-n", ranks, sys.executable, *arguments]
    variables = {**os.environ, **(env or {})}
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), variables.get("PYTHONPATH")]))
    return subprocess.Popen(
        list(map(str, command)),
        env={name: str(value) for name, value in variables.items() if value is not None},
        cwd=cwd,
        text=True,
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        start_new_session=True,
    )


def stop(job):
    """End a started job, and give what it wrote."""
    job.terminate()
    try:
        return job.communicate(timeout=5)
    except subprocess.TimeoutExpired:
        os.killpg(job.pid, signal.SIGKILL)
        return "", ""


def finish(job, timeout=120, check=True):
    """Wait for a started job. One that outlasts the timeout is ended, and fails the test."""
    try:
        stdout, stderr = job.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        stdout, stderr = stop(job)
        raise AssertionError(f"the job still ran after {timeout} s:\n{stdout}\n{stderr}") from None
    assert not check or job.returncode == 0, f"the job ended with status {job.returncode}:\n{stdout}\n{stderr}"
    return subprocess.CompletedProcess(job.args, job.returncode, stdout, stderr)


def mpirun(ranks, *arguments, timeout=120, check=True, **options):
    """Run `python ARGUMENTS` on that many ranks, as in `mpirun(3, script, "x")` or `mpirun(2, "-c", code)`."""
    with turn(ranks):
        return finish(start(ranks, *arguments, **options), timeout, check)
