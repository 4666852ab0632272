"""`numpy.fft`, for lazy arrays."""

from __future__ import annotations

from typing import Any

import numpy

from boxing.numpy.wrapping import public_names, wrapped_name

__all__ = public_names(numpy.fft)


def __getattr__(name: str) -> Any:
    value = globals()[name] = wrapped_name(numpy.fft, name)
    return value


def __dir__() -> list[str]:
    return __all__
