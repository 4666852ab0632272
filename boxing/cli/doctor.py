"""Check the MPI library, the launcher and whether they match, shared memory and BLAS threads."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from threadpoolctl import threadpool_info

from boxing.runtime.job import blas
from boxing.runtime.transports import shared
from boxing.wording import counted, size, table

OK, WARNING, PROBLEM = "ok", "warning", "problem"
SMALL_SHARED_MEMORY = 256 << 20
SECONDS_TO_ANSWER = 30

# MPI is tried in other processes, since a broken library can end or hang the one that loads it.
_NAME_LIBRARY = """
import mpi4py
mpi4py.rc.initialize = False
from mpi4py import MPI
vendor, version = MPI.get_vendor()
print(vendor, ".".join(map(str, version)), "with mpi4py", mpi4py.__version__)
"""
_COUNT_RANKS = "from mpi4py import MPI; print(f'[{MPI.COMM_WORLD.allreduce(1)}]')"


class Finding(NamedTuple):
    check: str
    status: str
    detail: str


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--launcher", metavar="PROGRAM", help="default: the mpirun or mpiexec on PATH")


def run(arguments: argparse.Namespace) -> int:
    findings = [*_mpi(arguments.launcher), _shared_memory(), _blas()]
    if arguments.json:
        print(json.dumps({"version": 1, "checks": [finding._asdict() for finding in findings]}, indent=1))
    else:
        print(*table([[finding.status, finding.check, finding.detail] for finding in findings]), sep="\n")
    return int(any(finding.status == PROBLEM for finding in findings))


def _ask(*command: str) -> tuple[bool, str]:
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


def _mpi(chosen: str | None) -> Iterator[Finding]:
    loads, library = _ask(sys.executable, "-c", _NAME_LIBRARY)
    install = 'Load your cluster\'s MPI, or run pip install "lazy-boxing[mpich]".'
    yield Finding("MPI library", *((OK, library) if loads else (PROBLEM, f"none loads ({library}). {install}")))

    launcher = next(filter(None, map(shutil.which, [chosen] if chosen else ["mpirun", "mpiexec"])), None)
    own = Path(sys.executable).with_name("mpirun")
    remedy = f"Use {own}, or put its folder first on PATH." if own.exists() and str(own) != launcher else install
    if launcher is None:
        yield Finding("launcher", PROBLEM, f"there is no {chosen or 'mpirun or mpiexec'} on PATH. {remedy}")
        return
    version = _ask(launcher, "--version")[1]
    is_open_mpi = "Open MPI" in version or "OpenRTE" in version
    family = " (Open MPI)" if is_open_mpi else " (Hydra, of MPICH's family)" if "HYDRA" in version else ""
    yield Finding("launcher", OK, launcher + family)
    if not loads:
        return
    flags = ["--oversubscribe", "--allow-run-as-root"] if is_open_mpi else []
    starts, counts = _ask(launcher, *flags, "-n", "2", sys.executable, "-c", _COUNT_RANKS)
    if starts and counts.count("[2]") == 2:
        yield Finding("match", OK, "2 ranks started and found each other")
    elif starts:
        yield Finding("match", PROBLEM, f"each of 2 processes ran alone, so the launcher is another MPI's. {remedy}")
    else:
        yield Finding("match", PROBLEM, f"2 ranks failed to start ({counts}). {remedy}")


def _shared_memory() -> Finding:
    if not os.access(shared.FOLDER, os.W_OK):
        return Finding(
            "shared memory", WARNING, f"{shared.FOLDER} can't be written, so plans use MPI, which is slower."
        )
    free = shutil.disk_usage(shared.FOLDER).free
    detail = f"{size(free)} free in {shared.FOLDER}"
    if free < SMALL_SHARED_MEMORY:
        remedy = "Larger plans will use MPI, which is slower. In a container, raise --shm-size."
        return Finding("shared memory", WARNING, f"only {detail}. {remedy}")
    return Finding("shared memory", OK, detail)


def _blas() -> Finding:
    libraries = [library for library in threadpool_info() if library["user_api"] == "blas"]
    if not libraries:
        return Finding("BLAS", WARNING, "none whose threads boxing can limit. Set its thread count for each rank.")
    threads, cores = max(library["num_threads"] for library in libraries), len(blas.own_cores())
    names = ", ".join(dict.fromkeys(f"{library['internal_api']} {library['version']}" for library in libraries))
    detail = f"{names}, {counted(threads, 'thread')} on {counted(cores, 'core')}"
    fixed_by = next(filter(None, map(blas.setting_of, libraries)), None)
    if fixed_by is None:
        return Finding("BLAS", OK, f"{detail}; loading a plan shares the cores among the ranks")
    if threads == 1:
        return Finding("BLAS", OK, f"{detail}, set by {fixed_by}")
    remedy = f"More than {counted(max(cores // threads, 1), 'rank')} on this host will compete for cores: unset it."
    return Finding("BLAS", WARNING, f"{detail}, set by {fixed_by}. {remedy}")
