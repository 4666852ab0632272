"""Check the MPI library, the launcher and whether they match, shared memory and BLAS threads."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from threadpoolctl import threadpool_info

from boxing.cli import launchers
from boxing.runtime.job import blas
from boxing.runtime.transports import shared
from boxing.wording import counted, size, table

OK, WARNING, PROBLEM = "ok", "warning", "problem"
SMALL_SHARED_MEMORY = 256 << 20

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


def _mpi(chosen: str | None) -> Iterator[Finding]:
    loads, library = launchers.library()
    install = launchers.INSTALL
    yield Finding("MPI library", *((OK, library) if loads else (PROBLEM, f"none loads ({library}). {install}")))

    launcher = next(filter(None, map(shutil.which, [chosen] if chosen else ["mpirun", "mpiexec"])), None)
    own = Path(sys.executable).with_name("mpirun")
    remedy = f"Use {own}, or put its folder first on PATH." if own.exists() and str(own) != launcher else install
    if launcher is None:
        yield Finding("launcher", PROBLEM, f"there is no {chosen or 'mpirun or mpiexec'} on PATH. {remedy}")
        return
    family = launchers.family_of(launcher)
    yield Finding("launcher", OK, f"{launcher} ({family})" if family else launcher)
    if not loads:
        return
    flags = launchers.OPEN_MPI_FLAGS if family == launchers.OPEN_MPI else []
    starts, counts = launchers.ask(launcher, *flags, "-n", "2", sys.executable, "-c", _COUNT_RANKS)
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
