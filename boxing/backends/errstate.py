"""Compiled code reports no floating-point errors, so NumPy runs a step while `np.errstate` asks to act on them."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import Context, ContextVar
from typing import Any, TypeVar

import numpy as np

from boxing.backends.calls import PythonCall, Thunk
from boxing.backends.views import View

A = TypeVar("A")
T = TypeVar("T")

_PASSIVE = frozenset(("ignore", "warn"))


class _RedoInNumPy(Exception):
    pass


def failure_flag() -> tuple[View, PythonCall]:
    """A word that native code may set while its arguments are intact, and the call that then has NumPy do the step."""
    flag = np.zeros(1, np.int64)

    def check() -> None:
        if flag[0]:
            flag[0] = 0
            raise _RedoInNumPy

    return View.of(flag), PythonCall(lambda: check, [])


def _settings_variable() -> ContextVar[object] | None:
    """Where NumPy keeps the settings, as another object whenever they differ. `np.geterr` takes microseconds."""
    context = Context()
    context.run(np.seterr, all="ignore")
    return next(iter(context)) if len(context) == 1 else None


_variable = _settings_variable()
_settings: Callable[[object], object] = (lambda _: object()) if _variable is None else _variable.get
_passive: object = _PASSIVE
_quiet: tuple[object, object] = _PASSIVE, None
"""The latest settings, and the same with no warnings."""


def is_passive() -> bool:
    """Whether the settings only warn or ignore."""
    global _passive
    if _settings(None) is not _passive:
        if not _PASSIVE.issuperset(np.geterr().values()):
            return False
        _passive = _settings(None)
    return True


def without_warnings(function: Callable[[A], T], argument: A) -> T:
    """The call, under settings that ignore what would warn."""
    global _quiet
    outer, quiet = _quiet
    if _settings(None) is outer and _variable is not None:
        token = _variable.set(quiet)
        try:
            return function(argument)
        finally:
            _variable.reset(token)
    outer = _settings(None)
    modes: Any = {kind: "ignore" if mode == "warn" else mode for kind, mode in np.geterr().items()}
    with np.errstate(**modes):
        _quiet = outer, _settings(None)
        return function(argument)


def honouring_errstate(fast: Thunk, bind_checked: Callable[[], Thunk]) -> Thunk:
    """Chooses between the two before each call, as a kernel that works in place can't be repeated."""
    passive: object = _PASSIVE
    checked: Thunk | None = None

    def call() -> object:
        nonlocal passive, checked
        if _settings(None) is not passive:
            if not is_passive():
                checked = checked or bind_checked()
                return checked()
            passive = _settings(None)
        try:
            return fast()
        except _RedoInNumPy:
            pass
        return bind_checked()()

    vars(call)["fast"] = fast
    return call
