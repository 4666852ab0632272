"""This process's place in the job. MPI starts only once something needs it."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from itertools import groupby
from typing import Any

from boxing import rehearsal
from boxing.errors import DTypeError, MissingExtraError, RunError

Comm = Any
"""An mpi4py intracommunicator. Its type can't be named without loading an MPI library."""

_SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_LAUNCHER_VARIABLES = ("PMI_RANK", "PMI_PORT", "PMIX_RANK", "PALS_RANKID", "ALPS_APP_PE")
_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "PMI_ID", "PALS_RANKID", "ALPS_APP_PE")


@cache
def mpi() -> Any:
    """The module `mpi4py.MPI`."""
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise MissingExtraError(
            f"no MPI library could be loaded ({str(error).splitlines()[0]}). Load your cluster's MPI, or run "
            'pip install "lazy-boxing[mpich]". plan.simulate needs none.'
        ) from error
    return MPI


@cache
def _checked_world() -> Comm:
    world = mpi().COMM_WORLD
    for name in _SIZE_VARIABLES:
        if world.size == 1 and os.environ.get(name, "1") != "1":
            library = mpi().get_vendor()[0]
            raise RunError(
                f"the launcher started {os.environ[name]} processes ({name}), but {library} sees this one as rank 0 "
                f"of 1. The launcher belongs to another MPI library than the one mpi4py uses. Launch with {library}'s "
                "own mpirun, or give srun the --mpi= option that suits it."
            )
    return world


def _was_launched() -> bool:
    several = any(os.environ.get(name, "1") != "1" for name in _SIZE_VARIABLES)
    return several or any(name in os.environ for name in _LAUNCHER_VARIABLES)


def would_start_mpi() -> bool:
    """Whether asking for the job's communicator would. A launcher's variables may be only inherited."""
    return "mpi4py.MPI" not in sys.modules and _was_launched()


def presumed_rank() -> int:
    """This process's rank, by the launcher's word unless MPI is running. It never starts MPI."""
    if "mpi4py.MPI" in sys.modules and mpi().Is_initialized() and not mpi().Is_finalized():
        return int(mpi().COMM_WORLD.rank)
    return next((int(os.environ[name]) for name in _RANK_VARIABLES if os.environ.get(name, "").isdigit()), 0)


_chosen: ContextVar[Comm | None] = ContextVar("communicator", default=None)


@contextmanager
def using(comm: Comm | None) -> Iterator[None]:
    """Let `comm`, if there is one, stand for the job's communicator."""
    if comm is not None:
        communicator(comm)
    token = _chosen.set(_chosen.get() if comm is None else comm)
    try:
        yield
    finally:
        _chosen.reset(token)


def communicator(comm: Comm | None = None) -> Comm | None:
    """`comm`, or else the one in use, at first the job's. None stands for a process that is alone."""
    if rehearsal.current:
        return None
    comm = _chosen.get() if comm is None else comm
    if comm is None:
        if "mpi4py.MPI" not in sys.modules and not _was_launched():
            return None
        comm = _checked_world()
    elif not isinstance(comm, mpi().Intracomm) or not comm:
        raise DTypeError(f"comm={comm!r} is not a usable communicator. Pass an mpi4py Intracomm, or leave it out.")
    return comm if comm.size > 1 else None


def same_ranks(one: Comm | None, other: Comm | None) -> bool:
    """Whether two communicators number the same processes in the same way."""
    if one is other or one is None or other is None:
        return one is other
    return bool(one and other) and one.Compare(other) in (mpi().IDENT, mpi().CONGRUENT)


def rank() -> int:
    """This process's rank in the job; 0 without `mpirun`."""
    world = communicator()
    return 0 if world is None else int(world.rank)


def world_size() -> int:
    """The number of processes in the job; 1 without `mpirun`."""
    if rehearsal.current:
        return rehearsal.current.ranks
    world = communicator()
    return 1 if world is None else int(world.size)


def name_ranks(ranks: Iterable[int]) -> str:
    """As in `rank 3` or `ranks 0-5, 8`."""
    ordered = sorted(ranks)
    runs = [[rank for _, rank in run] for _, run in groupby(enumerate(ordered), lambda pair: pair[1] - pair[0])]
    words = [f"{run[0]}-{run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs]
    return f"rank{'s' * (len(ordered) != 1)} {', '.join(words)}"
