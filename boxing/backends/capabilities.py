"""Which ways of running a kernel are open. They round sums differently, so a plan's ranks must choose alike."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from boxing.backends.llvm import jit


class Abilities(NamedTuple):
    loops: bool
    tiles: bool
    """Tiles run on one thread, so a BLAS with several is faster."""


_agreed: ContextVar[Abilities | None] = ContextVar("abilities", default=None)


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@cache
def _has_avx512() -> bool:
    extensions = np.show_config("dicts").get("SIMD Extensions", {})
    return not {"X86_V4", "AVX512_SKX"}.isdisjoint([*extensions.get("baseline", ()), *extensions.get("found", ())])


def of_this_process() -> Abilities:
    if not jit.available():
        return Abilities(False, False)
    return Abilities(True, _has_avx512() and {library.num_threads for library in _blas().lib_controllers} == {1})


def current() -> Abilities:
    return _agreed.get() or of_this_process()


@contextmanager
def common_to(everyone: Sequence[Abilities]) -> Iterator[None]:
    """Kernels that are bound meanwhile use only what everyone has."""
    token = _agreed.set(Abilities(*map(all, zip(*everyone))))
    try:
        yield
    finally:
        _agreed.reset(token)
