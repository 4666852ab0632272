"""Vector loops that stand in for NumPy's where those call the C library for each element, and give the same bits.

An element whose bounds from `elementary.py` differ, a few in a hundred, still goes to NumPy's loop.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Sequence
from functools import cache

import numpy as np

from boxing.backends.capabilities import has_avx512, has_fma
from boxing.backends.llvm import jit
from boxing.backends.llvm.builder import Run
from boxing.backends.llvm.elementary import FORMULAS
from boxing.backends.llvm.scalar import Routine, Word
from boxing.backends.llvm.select_ops import inner_loop
from boxing.backends.llvm.stages import TILE, Doubles, Stages
from boxing.backends.llvm.vector_ops import FLOAT64, LANES
from boxing.ir import Array

_KNOWN_GLIBC = (2, 28), (2, 42)
"""The first and the last release that have the bounds which the formulas assume."""
_PROBES = 8192


@cache
def _library_is_known() -> bool:
    """With AVX-512, NumPy has vector code of its own, with other errors."""
    try:
        name, version = (os.confstr("CS_GNU_LIBC_VERSION") or "").split()
        release = tuple(map(int, version.split(".")[:2]))
    except (AttributeError, ValueError, OSError):
        return False
    return name == "glibc" and _KNOWN_GLIBC[0] <= release <= _KNOWN_GLIBC[1] and has_fma() and not has_avx512()


@cache
def enclosed_loop(ufunc: np.ufunc, strides: tuple[int, ...]) -> int | None:
    """The address of `f(loop, context, data, count, *operands, out)`, for float64 operands with these strides.

    Its first arguments are NumPy's loop. `out` is contiguous, and may be one of the operands.
    """
    if ufunc not in FORMULAS or not _library_is_known() or not set(strides) <= {0, 8}:
        return None
    address = jit.address_of(_text(ufunc, strides))
    return address if _agrees(address, ufunc, strides) else None


def run(address: int, ufunc: np.ufunc, *arrays: Array) -> None:
    """Calls such a function from Python."""
    loop = inner_loop(ufunc, (FLOAT64,) * len(arrays))
    assert loop is not None
    words = *loop.addresses, arrays[-1].size, *[array.ctypes.data for array in arrays]
    ctypes.CFUNCTYPE(None, *[ctypes.c_size_t] * len(words))(address)(*words)


def _agrees(address: int, ufunc: np.ufunc, strides: tuple[int, ...]) -> bool:
    """NumPy may have been built on another library, or one may be loaded in front of glibc."""
    ramp, out = np.linspace(0.3, 7.1, _PROBES), np.empty(_PROBES)
    operands = [ramp if stride else np.broadcast_to(1.7, _PROBES) for stride in strides]
    run(address, ufunc, *operands, out)
    return np.array_equal(out, ufunc(*operands))


def _text(ufunc: np.ufunc, strides: tuple[int, ...]) -> str:
    code = Routine(5 + len(strides), FLOAT64)
    function, context, data, count, *arrays = code.parameters
    steps = *strides, 8

    def call_numpy(starts: Sequence[Word], length: Word) -> None:
        words = [code.array("i64", list(map(str, each))) for each in (starts, [length], steps)]
        arguments = ", ".join(f"ptr {each}" for each in (context.pointer(), *words, data.pointer()))
        code.value(f"call i32 {function.pointer()}({arguments})")

    whole = count & -LANES
    with code.unless_zero(str(whole)), code.pieces(whole, TILE) as (first, length):
        *operands, out = (array + first * step for array, step in zip(arrays, steps))
        doubts = code.buffer(TILE // 8)
        for offset in range(0, TILE // 8, 8):
            (doubts + offset).write(0)
        with Stages(code, length) as stages:
            runs = [Run((each + stages.at * step).pointer(), step, FLOAT64) for each, step in zip(operands, strides)]
            kept = [stages.keep(Doubles(code, code.load(each, LANES))) for each in runs]
            least, most = FORMULAS[ufunc](stages, *kept)
            code.write(out + stages.at * 8, most.vector)
            differ = code.value(f"bitcast {code.apply(np.not_equal, least.vector, most.vector)} to i{LANES}")
            code.set((doubts + stages.at // 8).pointer(), f"i{LANES} {differ}")
        places, found = _set_bits(code, doubts)
        with code.unless_zero(str(found)):
            packed = [code.buffer(8 * TILE) for _ in steps]
            with code.pieces(found) as (index, _):
                for source, target in zip(kept, packed):
                    (target + index * 8).write((source.start + (places + index * 8).read() * 8).read())
            call_numpy(packed, found)
            with code.pieces(found) as (index, _):
                (out + (places + index * 8).read() * 8).write((packed[-1] + index * 8).read())
    with code.unless_zero(str(count - whole)):
        call_numpy([array + whole * step for array, step in zip(arrays, steps)], count - whole)
    return code.text()


def _set_bits(code: Routine, bits: Word) -> tuple[Word, Word]:
    """The address of a list of the places at which a tile's bits are set, and its length."""
    places, found, left = code.buffer(8 * TILE), code.variable("i64"), code.variable("i64")
    code.set(found, "i64 0")
    with code.pieces(code.word(TILE), 64) as (first, _):
        word = (bits + first // 8).read()
        code.set(left, f"i64 {word}")
        count = code.intrinsic("i64", "ctpop.i64", f"i64 {word}")
        with code.unless_zero(count), code.loop(count):
            word, index = (Word(code, f"load i64, ptr {each}") for each in (left, found))
            (places + index * 8).write(first + code.word(code.intrinsic("i64", "cttz.i64", f"i64 {word}", "i1 1")))
            code.set(left, f"i64 {word & word - 1}")
            code.set(found, f"i64 {index + 1}")
    return places, Word(code, f"load i64, ptr {found}")
