"""What a kernel is made of: native calls and Python ones, which `Prepared` binds to memory."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from boxing.backends.llvm import jit
from boxing.backends.llvm.builtin import builtin_driver
from boxing.backends.views import ABSOLUTE, View
from boxing.ir import Array

Thunk = Callable[[], object]
_AddressSpace: Any = ctypes.c_char * sys.maxsize


class Rows(NamedTuple):
    """How a native call does just some of its rows, which are independent. The numbers are places in its table."""

    length: int | None
    """Has the number of rows. With None the call is one row."""
    strides: Mapping[int, int]
    """For each array that it reads or writes, the bytes from one row to the next."""
    written: Collection[int]


class NativeCall(NamedTuple):
    """`void function(int64_t *table, int64_t run)`. A view in the table stands for the address of its first element."""

    function: int
    table: Sequence[View | int]
    may_raise: bool = False
    """It may set a Python exception, so it keeps the GIL and is called alone."""
    finish: Callable[[int], object] | None = None
    """Only for stretches: what Python does when the function leaves a status other than 0 in `table[-1]`."""
    rows: Rows | None = None


class PythonCall(NamedTuple):
    """`bind(*arrays)` gives the function of no arguments that each run calls."""

    bind: Callable[..., Thunk]
    views: Sequence[View]


KernelCall = NativeCall | PythonCall

HEADER = 3
"""The words before each call's table: its function, the number of words to the next call, and its status."""
_DRIVER = f"""
define ptr @kernel(ptr %first, ptr %end, i64 %run) nounwind {{
entry:
  br label %check
check:
  %table = phi ptr [%first, %entry], [%next, %call]
  %more = icmp ult ptr %table, %end
  br i1 %more, label %call, label %done
call:
{jit.fields(HEADER + 1, function="ptr", length="i64")}
  call void %function(ptr %at{HEADER}, i64 %run)
  %status = load i64, ptr %at{HEADER - 1}
  %next = getelementptr i64, ptr %table, i64 %length
  %fine = icmp eq i64 %status, 0
  br i1 %fine, label %check, label %stop
stop:
  ret ptr %table
done:
  ret ptr null
}}
"""


def driver(may_raise: bool = False) -> Callable[[int, int, int], int | None]:
    """`driver(first, end, run)` makes the calls between two addresses. It stops at one with a status, and gives it."""
    return jit.function_of(_DRIVER, 3, may_raise, ctypes.c_void_p)


def bound_driver(first: int, end: int) -> Callable[[int], int]:
    """`driver()` for fixed addresses, which is quicker to call."""
    return builtin_driver(jit.address_of(_DRIVER), first, end)


def link(calls: Sequence[NativeCall]) -> tuple[Array, Array]:
    """The driver's words as slots and offsets. Each word is its slot's address plus its offset."""
    words = [word for call in calls for word in (call.function, len(call.table) + HEADER, 0, *call.table)]
    pairs = [(word.slot, word.where.offset) if isinstance(word, View) else (ABSOLUTE, word) for word in words]
    slots, offsets = np.array(pairs, np.int64).T.copy()
    return slots, offsets


class CallList(partial[object]):
    """Native calls with their addresses filled in, which run with no Python between them."""

    words: Array
    arrays: Sequence[Array]
    calls: Sequence[NativeCall]
    may_raise: bool


def in_turn(calls: list[Thunk]) -> Thunk:
    return calls[0] if len(calls) == 1 else partial(call_each, calls)


def call_each(calls: list[Thunk]) -> None:
    for call in calls:
        call()


def _bind_native(
    calls: list[NativeCall], slots: Array, offsets: Array, addresses: list[int], arrays: Sequence[Array]
) -> Thunk:
    words, may_raise = np.array(addresses)[slots] + offsets, calls[0].may_raise
    first = words.ctypes.data
    bound = CallList(driver(may_raise), first, first + words.nbytes, 0)
    bound.words, bound.arrays, bound.calls, bound.may_raise = words, arrays, calls, may_raise
    return bound


def _bind_python(call: PythonCall, addresses: list[int], arrays: Sequence[Array]) -> Thunk:
    # Strided arrays export no buffer to take views of, so the views are of all memory. NumPy refuses address 0.
    memory = _AddressSpace.from_address(1)
    memory.owners = arrays, call
    return call.bind(
        *[
            np.ndarray(shape, dtype, memory, addresses[slot] + offset - 1, strides)
            for slot, dtype, (shape, strides, offset), _ in call.views
        ]
    )


class Prepared:
    """A kernel's calls for one op, shard, and set of shapes and strides. Only the addresses are left to give."""

    def __init__(self, calls: Sequence[KernelCall]) -> None:
        self._binders: list[Callable[[list[int], Sequence[Array]], Thunk]] = []
        for joinable, group in groupby(calls, lambda call: isinstance(call, NativeCall) and not call.may_raise):
            for some in [list(group)] if joinable else [[call] for call in group]:
                if isinstance(some[0], PythonCall):
                    self._binders.append(partial(_bind_python, some[0]))
                else:
                    native = [call for call in some if isinstance(call, NativeCall)]
                    self._binders.append(partial(_bind_native, native, *link(native)))

    def bind(self, addresses: list[int], arrays: Sequence[Array]) -> Thunk:
        # The last address is that of the slot ABSOLUTE.
        addresses = [*addresses, 0]
        return in_turn([binder(addresses, arrays) for binder in self._binders])
