"""What a kernel is made of: native calls and Python ones, which `Prepared` binds to memory."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from boxing.backends.llvm import jit
from boxing.backends.views import ABSOLUTE, View
from boxing.ir import Array

Thunk = Callable[[], object]
_AddressSpace: Any = ctypes.c_char * sys.maxsize


class NativeCall(NamedTuple):
    """`void function(int64_t *table)`. A view in the table stands for the address of its first element."""

    function: int
    table: Sequence[View | int]
    may_raise: bool = False
    """It may set a Python exception, so it keeps the GIL and is called alone."""


class PythonCall(NamedTuple):
    """`bind(*arrays)` gives the function of no arguments that each run calls."""

    bind: Callable[..., Thunk]
    views: Sequence[View]


KernelCall = NativeCall | PythonCall

# Each call in the list is a function's address, the number of words to the next call, and the function's table.
_DRIVER = """
define void @kernel(ptr %first, ptr %end) nounwind {
entry:
  br label %loop
loop:
  %call = phi ptr [%first, %entry], [%next, %loop]
  %function = load ptr, ptr %call
  %length.at = getelementptr i64, ptr %call, i64 1
  %length = load i64, ptr %length.at
  %table = getelementptr i64, ptr %call, i64 2
  call void %function(ptr %table)
  %next = getelementptr i64, ptr %call, i64 %length
  %more = icmp ult ptr %next, %end
  br i1 %more, label %loop, label %done
done:
  ret void
}
"""


class CallList(partial[object]):
    """Native calls with their addresses filled in, which run with no Python between them."""

    words: Array
    owners: object


def call_list(words: Array, owners: object, may_raise: bool = False) -> CallList:
    first = words.ctypes.data
    calls = CallList(jit.function_of(_DRIVER, 2, may_raise), first, first + words.nbytes)
    calls.words, calls.owners = words, owners
    return calls


def in_turn(calls: list[Thunk]) -> Thunk:
    return calls[0] if len(calls) == 1 else partial(call_each, calls)


def call_each(calls: list[Thunk]) -> None:
    for call in calls:
        call()


class _Relocatable:
    """A list of native calls, as an offset for each word and the slot whose address is added to it."""

    def __init__(self, calls: list[NativeCall]) -> None:
        words = [word for call in calls for word in (call.function, len(call.table) + 2, *call.table)]
        pairs = [(word.slot, word.where.offset) if isinstance(word, View) else (ABSOLUTE, word) for word in words]
        self._slots, self._offsets = np.array(pairs, np.int64).T.copy()
        self._may_raise = calls[0].may_raise

    def __call__(self, addresses: list[int], owners: object) -> Thunk:
        return call_list(np.array(addresses)[self._slots] + self._offsets, owners, self._may_raise)


def _bind_python(call: PythonCall, addresses: list[int], owners: object) -> Thunk:
    # Strided arrays export no buffer to take views of, so the views are of all memory. NumPy refuses address 0.
    memory = _AddressSpace.from_address(1)
    memory.owners = owners
    return call.bind(
        *[
            np.ndarray(shape, dtype, memory, addresses[slot] + offset - 1, strides)
            for slot, dtype, (shape, strides, offset), _ in call.views
        ]
    )


class Prepared:
    """A kernel's calls for one op, shard, and set of shapes and strides. Only the addresses are left to give."""

    def __init__(self, calls: Sequence[KernelCall]) -> None:
        self._calls = calls
        self._binders: list[Callable[[list[int], object], Thunk]] = []
        for joinable, group in groupby(calls, lambda call: isinstance(call, NativeCall) and not call.may_raise):
            if joinable:
                self._binders.append(_Relocatable([call for call in group if isinstance(call, NativeCall)]))
            else:
                self._binders += [
                    _Relocatable([call]) if isinstance(call, NativeCall) else partial(_bind_python, call)
                    for call in group
                ]

    def bind(self, addresses: list[int], arrays: Sequence[Array]) -> Thunk:
        # The last address is that of the slot ABSOLUTE.
        addresses, owners = [*addresses, 0], (arrays, self._calls)
        return in_turn([binder(addresses, owners) for binder in self._binders])
