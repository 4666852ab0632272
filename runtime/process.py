"""What boxing changes for the whole process once ranks depend on each other: how it ends, and BLAS's threads."""

from __future__ import annotations

import atexit
import hashlib
import math
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from traceback import format_exception
from types import TracebackType
from typing import NoReturn

from threadpoolctl import ThreadpoolController

from boxing.errors import BoxingError, RunError
from boxing.runtime.watch import Failure, Watch
from boxing.runtime.world import mpi, name_ranks

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "GOTO_NUM_THREADS",
)
_LOCAL_SIZE_VARIABLES = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE")
SECONDS_TO_COMPARE = 0.1
SECONDS_TO_LEAVE = 3.0

watches: list[Watch] = []
before_finalize: list[Callable[[], None]] = []


def own_cores() -> frozenset[int]:
    return frozenset(os.sched_getaffinity(0) if sys.platform == "linux" else range(os.cpu_count() or 1))


def share_of_cores(neighbours: list[frozenset[int]]) -> float:
    """Cores for this rank, given those that each rank of the host may use. The launcher may know of more ranks."""
    mine = own_cores()
    launched = max(int(os.environ.get(name, 1)) for name in _LOCAL_SIZE_VARIABLES)
    return min(len(mine) / sum(not mine.isdisjoint(cores) for cores in neighbours), (os.cpu_count() or 1) / launched)


def limit_blas_threads(cores: float) -> None:
    if not any(os.environ.get(name) for name in THREAD_VARIABLES):
        for library in ThreadpoolController().select(user_api="blas").lib_controllers:
            library.set_num_threads(min(library.num_threads, max(1, int(cores))))


@cache
def guard_exits() -> None:
    """From now on an uncaught exception ends the job, and any other exit is announced to the peers."""
    MPI, previous, pid = mpi(), sys.excepthook, os.getpid()

    def is_in_job() -> bool:
        return os.getpid() == pid and not MPI.Is_finalized()

    def end_job(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        if not is_in_job():
            previous(kind, error, traceback)
            return
        text, others = "", set[int]()
        try:
            if previous is sys.__excepthook__:
                # Python would write it line by line, and several ranks' lines would be shuffled together.
                text = "".join(format_exception(kind, error, traceback))
            else:
                previous(kind, error, traceback)
            others = _wait_for_turn(error, text)
        finally:
            why = f"raised {kind.__name__}" + (f", as did {name_ranks(others)}" if others else "")
            _abort(why, 130 if issubclass(kind, KeyboardInterrupt) else 1, text)

    def leave_at_exit() -> None:
        if is_in_job():
            MPI.COMM_SELF.Delete_attr(key)

    sys.excepthook = end_job
    # MPI deletes this attribute first of all if the program calls Finalize itself.
    key = MPI.Comm.Create_keyval(delete_fn=lambda *_: _leave())
    MPI.COMM_SELF.Set_attr(key, True)
    atexit.register(leave_at_exit)


def _wait_for_turn(error: BaseException, text: str) -> set[int]:
    """Leave it to another rank to end the job if that has the same to say. Gives the others that failed alike."""
    is_ours = isinstance(error, BoxingError | KeyboardInterrupt)
    kind = type(error).__name__ if is_ours else hashlib.sha256(text.encode(errors="replace")).hexdigest()
    mine = Failure(mpi().COMM_WORLD.rank, kind)

    def failures_after(seconds: float) -> set[Failure]:
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            for watch in watches:
                watch.listen()
            time.sleep(0.001)
        return {failure for watch in watches for failure in watch.failures}

    # A RunError tells that a peer is missing, and that peer's own error tells why.
    follows = isinstance(error, RunError)
    _flush()
    if not any(follows or other.kind == kind for other in failures_after(0.005)):
        for watch in watches:
            watch.announce(mine)
        heard = failures_after(SECONDS_TO_COMPARE)
        if not any(other < mine if other.kind == kind else follows for other in heard):
            return {other.world_rank for other in heard if other.kind == kind}
    failures_after(SECONDS_TO_LEAVE)
    return set()


def _flush() -> None:
    for stream in sys.stderr, sys.stdout:
        with suppress(OSError, ValueError):
            stream.flush()


def _abort(why: str, status: int, traceback: str = "") -> NoReturn:
    world = mpi().COMM_WORLD
    with suppress(OSError, ValueError):
        sys.stderr.write(f"{traceback}boxing: rank {world.rank} {why}, so the job ends.\n")
    _flush()
    # The launcher drops output that it hasn't forwarded by the time of the abort.
    with suppress(KeyboardInterrupt):
        time.sleep(0.2)
    world.Abort(status)
    os._exit(status)


def _leave() -> None:
    """Say goodbye and hear the others', as MPI's own finalisation would wait for them anyway."""
    for watch in watches:
        watch.say_goodbye()
    failed = any(watch.broken for watch in watches)
    # `python -m mpi4py` may be about to abort the job, which we must not hold up.
    patience = SECONDS_TO_LEAVE if failed else 1.0 if "mpi4py.run" in sys.modules else math.inf
    start = time.monotonic()
    while sum(not watch.all_have_left() for watch in watches):
        waited = time.monotonic() - start
        if waited > patience:
            if failed:
                _abort("is exiting after an operation that failed part-way", 1)
            break
        time.sleep(min(waited / 10, 0.01))
    for clean_up in before_finalize:
        clean_up()
