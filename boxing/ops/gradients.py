"""What an optimiser asks of a gradient. A kind of tensor that stores a gradient compactly registers its own forms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import singledispatch
from typing import Any

import numpy as np

from boxing.recording import Tensor

Formula = Callable[..., Sequence[Any]]
"""Elementwise: the new values of a weight and its state, from the gradient, their old values and some scalars."""


@singledispatch
def can_reshard(gradient: Tensor) -> bool:
    """Whether the optimiser chooses where the gradient is reduced. If not, it lies as its weight does."""
    return True


@singledispatch
def squared_norm(gradient: Any) -> Any:
    # Row by row: no temporary, and none of the rounding of one long float32 dot product.
    return np.vecdot(gradient, gradient).sum() if gradient.ndim > 1 else (gradient * gradient).sum()


@singledispatch
def stepped(gradient: Tensor, formula: Formula, olds: Sequence[Tensor], *scalars: Tensor) -> Sequence[Tensor]:
    """The new values of `olds`, a weight and its state."""
    return formula(gradient, *olds, *scalars)
