"""asarray and its kin, which at most change a tensor's dtype, and the questions that only its dtype answers."""

from __future__ import annotations

from typing import Any

import numpy as np

from boxing.ops.shape.reshaping import with_ndim
from boxing.recording import Tensor, implements, tape_of


@implements(np.asarray, np.asanyarray)
def asarray(a: Any, dtype: Any = None, order: Any = None, *, device: Any = None, copy: bool | None = None) -> Tensor:
    x = tape_of([a]).tensor(a)
    x = x if dtype is None or x.dtype == dtype else x.astype(dtype)
    return x.copy() if copy else x


@implements(np.ascontiguousarray, np.asfortranarray)
def ascontiguousarray(a: Any, dtype: Any = None) -> Tensor:
    """The compiler chooses the order in memory."""
    return with_ndim(asarray(a, dtype), 1)


@implements(np.require)
def require(a: Any, dtype: Any = None, requirements: Any = None) -> Tensor:
    return asarray(a, dtype)


@implements(np.can_cast)
def can_cast(from_: Tensor, to: Any, casting: Any = "safe") -> bool:
    return np.can_cast(from_.dtype, to, casting)


@implements(np.common_type)
def common_type(*arrays: Any) -> Any:
    return np.common_type(*(np.empty(0, array.dtype) for array in arrays))


@implements(np.isreal)
def isreal(x: Tensor) -> Tensor:
    result: Tensor = x.imag == 0
    return result


@implements(np.iscomplex)
def iscomplex(x: Tensor) -> Tensor:
    result: Tensor = x.imag != 0
    return result
