"""Which backends this process can use."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from boxing.backends.llvm import jit


class Capabilities(NamedTuple):
    loops: bool
    """llvmlite is installed, so fused ops can be compiled."""
    tiles: bool
    """There is AVX-512 too, and BLAS has one thread. With several, BLAS beats the tiles, which use one."""
    thin: bool = False
    """The same, but with only the narrower registers of AVX2."""


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@cache
def _extensions() -> set[str]:
    extensions = np.show_config("dicts").get("SIMD Extensions", {})
    return {*extensions.get("baseline", ()), *extensions.get("found", ())}


def has_avx512() -> bool:
    return not _extensions().isdisjoint(["X86_V4", "AVX512_SKX"])


def has_fma() -> bool:
    """Whether it is an x86 processor with fused products."""
    return not _extensions().isdisjoint(["X86_V3", "FMA3"])


def of_this_process() -> Capabilities:
    if not jit.available():
        return Capabilities(False, False)
    one_thread = has_fma() and {library.num_threads for library in _blas().lib_controllers} == {1}
    return Capabilities(True, one_thread and has_avx512(), one_thread and not has_avx512())
