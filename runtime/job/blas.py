"""This rank's share of the cores, and the limit on BLAS's threads while plans are loaded."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from threadpoolctl import ThreadpoolController

from boxing.runtime.job import cgroups

_OWN_VARIABLES = {
    "openblas": ("OPENBLAS_NUM_THREADS", "GOTO_NUM_THREADS"),
    "mkl": ("MKL_NUM_THREADS",),
    "blis": ("BLIS_NUM_THREADS",),
}
THREAD_VARIABLES = (*(name for names in _OWN_VARIABLES.values() for name in names), "OMP_NUM_THREADS")
_LOCAL_SIZE_VARIABLES = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE")


class Allowance(NamedTuple):
    """The processor time that a process may use."""

    cores: frozenset[int]
    quotas: dict[str, float]


class _Change(NamedTuple):
    library: Any
    before: int
    after: int


_holders: set[object] = set()
_changes: list[_Change] = []


def own_cores() -> frozenset[int]:
    return frozenset(os.sched_getaffinity(0) if sys.platform == "linux" else range(os.cpu_count() or 1))


def own_allowance() -> Allowance:
    return Allowance(own_cores(), cgroups.cpu_quotas())


def share_of_cores(mine: Allowance, host: Sequence[Allowance]) -> float:
    """Cores for this rank, given what each rank of the host may use. The launcher may know of more ranks."""
    launched = max(int(os.environ.get(name, 1)) for name in _LOCAL_SIZE_VARIABLES)
    return min(
        len(mine.cores) / sum(not mine.cores.isdisjoint(other.cores) for other in host),
        (os.cpu_count() or 1) / launched,
        *(quota / sum(group in other.quotas for other in host) for group, quota in mine.quotas.items()),
    )


def setting_of(library: dict[str, Any]) -> str | None:
    """The variable by which the user has set the threads of a library, as `threadpool_info` describes it."""
    # FlexiBLAS stands for any of the others.
    names = _OWN_VARIABLES.get(library["internal_api"], THREAD_VARIABLES)
    if library["internal_api"] == "openblas" and library.get("threading_layer") == "openmp":
        names = ()
    return next((name for name in (*names, "OMP_NUM_THREADS") if os.environ.get(name)), None)


def limit_threads(cores: float) -> Callable[[], None]:
    """Gives the call that withdraws this request. The threads come back when no request is left."""
    holder, most = object(), max(1, int(cores))
    _holders.add(holder)
    for library in _libraries(len(sys.modules)):
        if library.num_threads > most and not setting_of(library.info()):
            _changes.append(_Change(library, library.num_threads, most))
            library.set_num_threads(most)

    def withdraw() -> None:
        _holders.discard(holder)
        while _changes and not _holders:
            library, before, after = _changes.pop()
            # A count that the program has set meanwhile stands.
            if library.num_threads == after:
                library.set_num_threads(before)

    return withdraw


@lru_cache(maxsize=1)
def _libraries(modules_imported: int) -> list[Any]:
    """The search takes milliseconds, so it is repeated only after an import, which may bring another BLAS."""
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)
