"""An array that can be an op's parameter."""

from __future__ import annotations

import hashlib
from functools import lru_cache
from typing import Any

import numpy as np


@lru_cache(maxsize=256)
def _name_of(dtype: np.dtype[Any]) -> str:
    """NumPy works it out in Python each time."""
    return dtype.name


class Literal:
    """A frozen copy of an array, compared by its bits, so that 0.0, -0.0 and False all differ."""

    __slots__ = ("_key", "array")

    def __init__(self, value: Any, dtype: Any = None) -> None:
        self.array: np.ndarray[Any, Any] = np.array(value, dtype=dtype, order="C")
        self.array.flags.writeable = False
        # The padding bytes of long doubles are arbitrary, so equal values would differ between ranks.
        padded = self.array.dtype.char in "gG"
        bits = self.array.astype(str) if padded else self.array
        digest = hashlib.blake2b(bits.reshape(-1).view(np.uint8).data, digest_size=12).hexdigest()
        self._key = (self.array.shape, _name_of(self.array.dtype), digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Literal) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @property
    def exact_text(self) -> str:
        """Differs wherever two literals do."""
        shape, dtype, digest = self._key
        return repr(self) if shape else f"{self.array} ({dtype}#{digest})"

    def __repr__(self) -> str:
        shape, dtype, digest = self._key
        return f"{dtype}{list(shape)}#{digest}" if shape else str(self.array)
