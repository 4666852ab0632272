"""All of NumPy's names, for lazy arrays. It is also their array API namespace."""

from __future__ import annotations

from typing import Any

import numpy

from boxing.numpy import constructors, fft, files, inspection, linalg, random
from boxing.numpy.wrapping import public_names, wrapped_name

_OWN: dict[str, Any] = {
    **{"fft": fft, "linalg": linalg, "random": random},
    **{name: getattr(part, name) for part in (constructors, files, inspection) for name in part.__all__},
}
__all__ = public_names(numpy)
__array_api_version__ = "2024.12"


def __getattr__(name: str) -> Any:
    value = globals()[name] = _OWN[name] if name in _OWN else wrapped_name(numpy, name)
    return value


def __dir__() -> list[str]:
    return __all__
