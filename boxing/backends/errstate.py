"""Compiled code reports no floating-point errors, so NumPy runs a step while `np.errstate` asks to act on them."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import Context

import numpy as np

from boxing.backends.calls import Thunk

_PASSIVE = frozenset(("ignore", "warn"))


def _settings_reader() -> Callable[[object], object]:
    """A quick call whose result is another object whenever the settings differ. `np.geterr` takes microseconds."""
    # NumPy keeps them in a context variable, which is the only one that this sets.
    context = Context()
    context.run(np.seterr, all="ignore")
    return next(iter(context)).get if len(context) == 1 else lambda _: object()


_settings = _settings_reader()


def honouring_errstate(fast: Thunk, bind_checked: Callable[[], Thunk]) -> Thunk:
    """Chooses between the two before each call, as a kernel that works in place can't be repeated."""
    passive: object = _PASSIVE
    checked: Thunk | None = None

    def call() -> object:
        nonlocal passive, checked
        if _settings(None) is not passive:
            if not _PASSIVE.issuperset(np.geterr().values()):
                checked = checked or bind_checked()
                return checked()
            passive = _settings(None)
        return fast()

    vars(call)["fast"] = fast
    return call
