"""Every error that boxing raises, and the user's line that each one names."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from types import FrameType
from typing import Any

_LIBRARIES = ("boxing", "numpy", "opt_einsum", "runpy", "contextlib", "functools")
_blamed = ContextVar("blamed", default="")


def is_library(frame: FrameType) -> bool:
    return _is_library_module(frame.f_globals.get("__name__", ""))


@lru_cache(maxsize=1024)
def _is_library_module(name: str) -> bool:
    return name.partition(".")[0] in _LIBRARIES


@contextmanager
def blaming(source: str) -> Iterator[None]:
    """Let `source` be the user's line, while a call that was recorded there is replayed."""
    token = _blamed.set(source)
    try:
        yield
    finally:
        _blamed.reset(token)


def user_line() -> str:
    """`file:line` of the innermost call that is not in this package or in NumPy."""
    if source := _blamed.get():
        return source
    frame: FrameType | None = sys._getframe(1)  # noqa: SLF001
    while frame is not None:
        if not _is_library_module(frame.f_globals.get("__name__", "")):
            return f"{frame.f_code.co_filename}:{frame.f_lineno}"
        frame = frame.f_back
    return ""


def short_line(source: str) -> str:
    """A `file:line` without its folders. A notebook's cell, whose file has a made-up name, goes by its number."""
    if (ipython := sys.modules.get("IPython")) and (shell := ipython.get_ipython()):
        file, _, line = source.rpartition(":")
        if cell := shell.compile.format_code_name(file):
            return f"{cell[1]}:{line}"
    return os.path.basename(source)


class BoxingError(Exception):
    """The base of all errors. The message starts with `source`, by default the caller's line."""

    def __init__(self, message: str, source: str | None = None) -> None:
        self.reason = message
        self.source = user_line() if source is None else source
        super().__init__(message)

    def __str__(self) -> str:
        return f"{short_line(self.source)}: {self.reason}" if self.source else self.reason

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.reason, self.source)


class ArgumentError(BoxingError, ValueError):
    """An argument has a value that can't be used."""


class RangeError(ArgumentError, OverflowError):
    """A number doesn't fit its dtype."""


class LayoutError(BoxingError, ValueError):
    """A mesh or layout is malformed, or doesn't fit its tensor."""


class ShapeError(BoxingError, ValueError):
    """Shapes don't match."""


class DTypeError(BoxingError, TypeError):
    """A dtype, or the type of an argument, doesn't suit."""


class BoundsError(BoxingError, IndexError, ValueError):
    """An index or an axis is out of range."""


class UnknownNameError(BoxingError, KeyError, ValueError, TypeError):
    """An input, variable or output name is unknown or missing."""


class GraphError(BoxingError, ValueError, TypeError):
    """A graph or a lazy tensor is used in a way that recording can't express."""


class UnsupportedError(BoxingError, TypeError, NotImplementedError):
    """A NumPy function or argument has no lazy form."""


class CommunicationError(BoxingError, ValueError):
    """`implicit="error"` met communication that nothing asked for."""


class LimitError(BoxingError, MemoryError, ValueError):
    """A plan, mesh or tensor is past a limit."""


class VerificationError(BoxingError, RuntimeError):
    """A plan failed the compiler's own checks."""


class RunError(BoxingError, RuntimeError, ValueError):
    """A plan can't be loaded or run in this job."""


class MissingExtraError(BoxingError, ImportError):
    """An optional dependency is not installed."""


class BoxingWarning(UserWarning):
    """Something is legal but probably not what was meant."""


def warn(message: str, source: str | None = None) -> None:
    """Warn at the user's line."""
    source = user_line() if source is None else source
    filename, _, line = source.rpartition(":")
    warnings.warn_explicit(f"{short_line(source)}: {message}", BoxingWarning, filename, int(line or 0))
