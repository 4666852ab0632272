"""Once a plan has run often, each stretch of steps that have native forms becomes one call."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import count, groupby
from typing import NamedTuple, Protocol

import numpy as np

from boxing.backends.calls import HEADER, CallList, NativeCall, Thunk, bound_driver, call_each, driver, link
from boxing.backends.errstate import honouring_errstate
from boxing.backends.llvm import jit, numpy_calls
from boxing.ir import Array

HOT_RUNS = 32
"""Joining takes milliseconds and saves microseconds, so a plan that runs only a few times is left as it is."""
FEWEST_STEPS = 3
"""Entering a stretch costs about as much as two short steps."""
MOST_CALLS = 256
"""In one step, and steps in one stretch. Python handles Ctrl-C only between stretches."""


class Runs(Protocol):
    count: int


class _Piece(NamedTuple):
    words: Array
    finish: Callable[[int], object] | None
    owner: object


class _Calls(list[Thunk]):
    """Unlike a plain list, it can be referred to weakly."""


def with_native_form(call: Thunk, make: Callable[[], NativeCall]) -> Thunk:
    """Says how to do the same work in a stretch. `make` is called only if the plan becomes hot."""
    vars(call)["native"] = make
    return call


def failing_step(error: BaseException, call: Thunk | None) -> object:
    """The step that raised `error`, which came out of `call`."""
    return vars(error).pop("_boxing_step", call)


def joined_when_hot(steps: Sequence[Thunk], runs: Runs) -> list[Thunk]:
    """The calls of one run. The last counts the runs, and in time replaces them all.

    Native forms give the same bits, so ranks need not agree on when to change to them.
    """
    calls = _Calls(steps)
    if len(steps) >= FEWEST_STEPS and jit.available():
        # A cycle would keep the plan's memory until the garbage collector ran.
        turns, own = count(1), weakref.proxy(calls)

        def count_run() -> None:
            if next(turns) == HOT_RUNS:
                own[:] = _joined(own[:-1], runs)

        calls.append(count_run)
    return calls


def _joined(steps: list[Thunk], runs: Runs) -> Iterator[Thunk]:
    for is_native, group in groupby([(step, _pieces(step)) for step in steps], lambda pair: bool(pair[1])):
        pairs = list(group)
        for start in range(0, len(pairs), MOST_CALLS):
            some = pairs[start : start + MOST_CALLS]
            if is_native and len(some) >= FEWEST_STEPS:
                yield _stretch(some, runs)
            else:
                yield from (step for step, _ in some)


def _pieces(call: Thunk) -> list[_Piece]:
    """Empty unless all of the call has a native form."""
    notes = getattr(call, "__dict__", {})
    if "fast" in notes:
        return _pieces(notes["fast"])
    if isinstance(call, CallList):
        is_short = all(array.nbytes <= numpy_calls.MOST_BYTES for array in call.arrays)
        return [_Piece(call.words, None, call)] if is_short and not call.may_raise else []
    if isinstance(call, partial) and call.func is call_each:
        parts = list(map(_pieces, call.args[0])) if len(call.args[0]) <= MOST_CALLS else []
        return [piece for part in parts for piece in part] if all(parts) else []
    native = notes["native"]() if "native" in notes else isinstance(call, partial) and numpy_calls.native_form(call)
    return [_Piece(link([native])[1], native.finish, native)] if native else []


def _stretch(steps: list[tuple[Thunk, list[_Piece]]], runs: Runs) -> Thunk:
    words = np.concatenate([piece.words for _, pieces in steps for piece in pieces])
    first = words.ctypes.data
    native = bound_driver(first, end := first + words.nbytes)
    by_address, address = {}, first
    for step, pieces in steps:
        for piece in pieces:
            by_address[address] = step, piece
            address += piece.words.nbytes

    def run() -> None:
        stopped: int | None = native(runs.count)
        while stopped:
            step, piece = by_address[stopped]
            assert piece.finish is not None
            _as_step(step, piece.finish, int(words[(stopped - first) // words.itemsize + HEADER - 1]))
            stopped = driver()(stopped + piece.words.nbytes, end, runs.count)

    def one_by_one() -> None:
        for step, _ in steps:
            _as_step(step, step)

    return run if all(_only_moves(step) for step, _ in steps) else honouring_errstate(run, lambda: one_by_one)


def _only_moves(step: Thunk) -> bool:
    """Whether it is a signal, a wait or a copy of bytes, on which `np.errstate` has no bearing."""
    if isinstance(step, partial):
        return isinstance(getattr(step.func, "__self__", None), memoryview)
    return "native" in getattr(step, "__dict__", {})


def _as_step(step: Thunk, function: Callable[..., object], *args: int) -> None:
    try:
        function(*args)
    except BaseException as error:
        vars(error)["_boxing_step"] = step
        raise
