"""Compiled code reports no floating-point errors, so NumPy runs a kernel while `np.errstate` asks to act on them."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np

from boxing.kernels import abilities
from boxing.kernels.blocked import Call

_PASSIVE = frozenset(("ignore", "warn"))


def honouring_errstate(bind: Callable[[], Call]) -> Call:
    """What `bind` gives. The choice comes before the call, as a kernel that works in place can't be repeated."""
    compiled = bind()
    if not abilities.current().loops:
        return compiled

    @cache
    def by_numpy() -> Call:
        with abilities.common_to([abilities.Abilities(loops=False, tiles=False)]):
            return bind()

    def call() -> object:
        return compiled() if _PASSIVE.issuperset(np.geterr().values()) else by_numpy()()

    return call
