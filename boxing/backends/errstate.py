"""Compiled code reports no floating-point errors, so NumPy runs a kernel while `np.errstate` asks to act on them."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import Context
from functools import cache

import numpy as np

from boxing.backends import capabilities
from boxing.backends.numpy.blocked import Call

_PASSIVE = frozenset(("ignore", "warn"))


def _settings_reader() -> Callable[[object], object]:
    """A quick call whose result is another object whenever the settings differ. `np.geterr` takes microseconds."""
    # NumPy keeps them in a context variable, which is the only one that this sets.
    context = Context()
    context.run(np.seterr, all="ignore")
    return next(iter(context)).get if len(context) == 1 else lambda _: object()


_settings = _settings_reader()


def honouring_errstate(bind: Callable[[], Call]) -> Call:
    """What `bind` gives. The choice comes before the call, as a kernel that works in place can't be repeated."""
    compiled = bind()
    if not capabilities.current().loops:
        return compiled

    @cache
    def by_numpy() -> Call:
        with capabilities.common_to([capabilities.Abilities(loops=False, tiles=False)]):
            return bind()

    passive = object()

    def call() -> object:
        nonlocal passive
        if _settings(None) is not passive:
            if not _PASSIVE.issuperset(np.geterr().values()):
                return by_numpy()()
            passive = _settings(None)
        return compiled()

    return call
