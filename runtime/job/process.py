"""What boxing changes for the whole process once ranks depend on each other: how it ends."""

from __future__ import annotations

import atexit
import hashlib
import math
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from traceback import format_exception
from types import TracebackType
from typing import Any, NoReturn

from boxing.errors import BoxingError, RunError
from boxing.runtime.job.watchdog import Failure, Watchdog
from boxing.runtime.job.world import mpi, name_ranks

SECONDS_TO_COMPARE = 0.1
SECONDS_TO_LEAVE = 3.0

watchdogs: list[Watchdog] = []
before_finalize: list[Callable[[], None]] = []
_ending = threading.Event()


class _AfterExitHandlers:
    """Makes a call when it is freed. `atexit` frees its handlers only after it has run them all."""

    def __init__(self, call: Callable[[], None]) -> None:
        self._call = call

    def __del__(self) -> None:
        self._call()


@cache
def guard_exits() -> None:
    """From now on an uncaught exception in any thread ends the job, and any other exit is announced to the peers."""
    MPI, pid = mpi(), os.getpid()
    main_hook, thread_hook, unraisable_hook = sys.excepthook, threading.excepthook, sys.unraisablehook

    def is_in_job() -> bool:
        return os.getpid() == pid and not MPI.Is_finalized()

    def in_main_thread(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        report = partial(main_hook, kind, error, traceback)
        if is_in_job():
            _end_job(error, None if main_hook is sys.__excepthook__ else report)
        report()

    def in_other_thread(event: threading.ExceptHookArgs) -> None:
        report, error = partial(thread_hook, event), event.exc_value
        if is_in_job() and error is not None and not isinstance(error, SystemExit):
            _end_job(error, None if thread_hook is threading.__excepthook__ else report, " in a thread")
        report()

    def in_exit_handler(event: Any) -> None:
        report, error = partial(unraisable_hook, event), event.exc_value
        if isinstance(error, BoxingError) and "atexit" in (event.err_msg or "") and is_in_job():
            _end_job(error, None if unraisable_hook is sys.__unraisablehook__ else report, " in an atexit handler")
        report()

    def leave_at_exit() -> None:
        if is_in_job():
            MPI.COMM_SELF.Delete_attr(key)

    sys.excepthook, threading.excepthook, sys.unraisablehook = in_main_thread, in_other_thread, in_exit_handler
    # MPI deletes this attribute first of all if the program calls Finalize itself.
    key = MPI.Comm.Create_keyval(delete_fn=lambda *_: _leave())
    MPI.COMM_SELF.Set_attr(key, True)
    # The program's own handlers may make collective calls, whenever they were registered.
    atexit.register(lambda _: None, _AfterExitHandlers(leave_at_exit))


def _end_job(error: BaseException, report: Callable[[], object] | None, where: str = "") -> NoReturn:
    """`report` is the program's own hook, if it has one."""
    _ending.set()
    text, others = "", set[int]()
    try:
        if report is None:
            # Python would write it line by line, and several ranks' lines would be shuffled together.
            text = "".join(format_exception(error))
        else:
            report()
        if mpi().Is_thread_main() or mpi().Query_thread() == mpi().THREAD_MULTIPLE:
            others = _wait_for_turn(error, text)
    finally:
        why = f"raised {type(error).__name__}{where}" + (f", as did {name_ranks(others)}" if others else "")
        _abort(why, 130 if isinstance(error, KeyboardInterrupt) else 1, text)


def _wait_for_turn(error: BaseException, text: str) -> set[int]:
    """Leave it to another rank to end the job if that has the same to say. Gives the others that failed alike."""
    is_ours = isinstance(error, BoxingError | KeyboardInterrupt)
    kind = type(error).__name__ if is_ours else hashlib.sha256(text.encode(errors="replace")).hexdigest()
    mine = Failure(mpi().COMM_WORLD.rank, kind)

    def failures_after(seconds: float) -> set[Failure]:
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            for watchdog in watchdogs:
                watchdog.listen()
            time.sleep(0.001)
        return {failure for watchdog in watchdogs for failure in watchdog.failures}

    # A RunError tells that a peer is missing, and that peer's own error tells why.
    follows = isinstance(error, RunError)
    _flush()
    if not any(follows or other.kind == kind for other in failures_after(0.005)):
        for watchdog in watchdogs:
            watchdog.announce(mine)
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
    if _ending.is_set():
        # A daemon thread is ending the job.
        time.sleep(2 * SECONDS_TO_LEAVE)
        _abort("raised in a thread", 1)
    for watchdog in watchdogs:
        watchdog.say_goodbye()
    failed = any(watchdog.broken for watchdog in watchdogs)
    # `python -m mpi4py` may be about to abort the job, which we must not hold up.
    patience = SECONDS_TO_LEAVE if failed else 1.0 if "mpi4py.run" in sys.modules else math.inf
    start = time.monotonic()
    while sum(not watchdog.all_have_left() for watchdog in watchdogs):
        waited = time.monotonic() - start
        if waited > patience:
            if failed:
                _abort("is exiting after an operation that failed part-way", 1)
            break
        time.sleep(min(waited / 10, 0.01))
    for clean_up in before_finalize:
        clean_up()
