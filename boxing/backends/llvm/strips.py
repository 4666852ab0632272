"""A native loop that does strips of rows of native calls, in any order."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial

from boxing.backends.calls import NativeCall, Thunk
from boxing.backends.llvm import jit
from boxing.backends.llvm.scalar import Routine
from boxing.backends.views import View
from boxing.ir import Array
from boxing.schedule.fused import BYTE


def record_of(call: NativeCall) -> list[View | int]:
    """Its function, its table's length and the place of its rows' number. Then each word, and its step to a row."""
    assert call.rows is not None
    length, (count, strides, _) = len(call.table), call.rows
    pairs = [each for place, word in enumerate(call.table) for each in (word, strides.get(place, 0))]
    return [call.function, length, length if count is None else count, *pairs]


def bind_strips(strips: Array, records: Array, table: Array) -> Thunk:
    """Each strip is three words: where its call's record is in `records`, its first row, and its number of rows.

    `table` has room for one word more than the longest table of a call. The caller keeps the arrays alive.
    """
    return partial(_loop(), strips.ctypes.data, strips.nbytes, records.ctypes.data, table.ctypes.data)


@cache
def _loop() -> Callable[[int, int, int, int], None]:
    code = Routine(4, BYTE)
    strips, size, records, table = code.parameters
    with code.pieces(size, 24) as (offset, _):
        place, first, rows = ((strips + offset + 8 * index).read() for index in range(3))
        record = records + place * 8
        function, length, count = ((record + 8 * index).read() for index in range(3))
        with code.pieces(length) as (index, _):
            pair = record + index * 16 + 24
            word = pair.read() + first * (pair + 8).read()
            code.set((table + index * 8).pointer(), f"i64 {word}")
        code.set((table + count * 8).pointer(), f"i64 {rows}")
        code.call(function, table, 0)
    return jit.function_of(code.text(), 4)
