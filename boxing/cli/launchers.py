"""Finds out about the MPI library and the programs that launch its jobs."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys

from boxing.errors import MissingExtraError

SECONDS_TO_ANSWER = 30
INSTALL = 'Load your cluster\'s MPI, or run pip install "lazy-boxing[mpich]".'
OPEN_MPI, HYDRA = "Open MPI", "Hydra, of MPICH's family"
OPEN_MPI_FLAGS = ["--oversubscribe", "--allow-run-as-root", "--bind-to", "none"]

# MPI is tried in other processes, since a broken library can end or hang the one that loads it.
_NAME_LIBRARY = """
import mpi4py
mpi4py.rc.initialize = False
from mpi4py import MPI
vendor, version = MPI.get_vendor()
print(vendor, ".".join(map(str, version)), "with mpi4py", mpi4py.__version__)
"""


def ask(*command: str) -> tuple[bool, str]:
    """Whether it succeeded, and its output or else the line that says why not."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    try:
        with subprocess.Popen(command, text=True, errors="replace", **pipes) as job:  # type: ignore[call-overload]
            try:
                output, errors = job.communicate(timeout=SECONDS_TO_ANSWER)
            except subprocess.TimeoutExpired:
                # Not killed: a launcher must have the chance to end its ranks.
                job.terminate()
                return False, f"no answer in {SECONDS_TO_ANSWER} s"
    except OSError as error:
        return False, str(error.strerror)
    if job.returncode == 0:
        return True, output.strip()
    lines = [line.strip() for line in errors.splitlines() if line.strip("-= ")]
    return False, next((line for line in lines if "Error: " in line), lines[0] if lines else f"status {job.returncode}")


def library() -> tuple[bool, str]:
    """Whether one loads, and its name or else why not."""
    return ask(sys.executable, "-c", _NAME_LIBRARY)


def family_of(launcher: str) -> str:
    version = ask(launcher, "--version")[1]
    return OPEN_MPI if "Open MPI" in version or "OpenRTE" in version else HYDRA if "HYDRA" in version else ""


def matching() -> list[str]:
    """The start of a command that launches mpi4py's library. One that was installed with this Python comes first."""
    loads, name = library()
    if not loads:
        raise MissingExtraError(f"no MPI library loads ({name}). {INSTALL}")
    for folder in os.path.dirname(sys.executable), *os.get_exec_path():
        for program in "mpirun", "mpiexec", "mpirun.openmpi", "mpirun.mpich":
            launcher = shutil.which(program, path=folder)
            if launcher and (family_of(launcher) == OPEN_MPI) == name.startswith(OPEN_MPI):
                return [launcher, *OPEN_MPI_FLAGS * name.startswith(OPEN_MPI)]
    raise MissingExtraError(f"no mpirun or mpiexec on PATH belongs to {name}. {INSTALL}")
