"""The one way in which tests start a job under mpirun, with MPICH or Open MPI."""

import os
import signal
import subprocess
import sys
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parent.parent
MPIRUN = Path(sys.executable).parent / "mpirun"


@cache
def is_open_mpi():
    return (MPIRUN.parent / "ompi_info").exists()


def start(ranks, *arguments, env=None, prefix=(), cwd=None):
    """Start `python ARGUMENTS` on each rank. A None in `env` removes that variable."""
    options = ["--oversubscribe", "--allow-run-as-root", "--bind-to", "none"] if is_open_mpi() else []
    command = [*prefix, MPIRUN, *options, "-n", ranks, sys.executable, *arguments]
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    variables = {**os.environ, "PYTHONPATH": path, **(env or {})}
    return subprocess.Popen(
        list(map(str, command)),
        env={name: str(value) for name, value in variables.items() if value is not None},
        cwd=cwd,
        text=True,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )


def finish(job, timeout=120, check=True):
    """Wait for a started job. One that outlasts the timeout is ended, and fails the test."""
    try:
        stdout, stderr = job.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        job.terminate()
        try:
            stdout, stderr = job.communicate(timeout=5)
        except subprocess.TimeoutExpired:
            os.killpg(job.pid, signal.SIGKILL)
            stdout = stderr = ""
        raise AssertionError(f"the job still ran after {timeout} s:\n{stdout}\n{stderr}") from None
    assert not check or job.returncode == 0, f"the job ended with status {job.returncode}:\n{stdout}\n{stderr}"
    return subprocess.CompletedProcess(job.args, job.returncode, stdout, stderr)


def mpirun(ranks, *arguments, timeout=120, check=True, **options):
    """Run `python ARGUMENTS` on that many ranks, as in `mpirun(3, script, "x")` or `mpirun(2, "-c", code)`."""
    return finish(start(ranks, *arguments, **options), timeout, check)
