"""`g.random`: tensors drawn from a seed that the user gives."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from boxing.errors import DTypeError, GraphError
from boxing.ir.spec import as_dtype, as_shape
from boxing.layouts import Layout
from boxing.ops.arguments import as_integer, stored_as
from boxing.ops.random import discrete
from boxing.ops.random.counters import SIGNIFICANT_BITS
from boxing.ops.random.draws import Draw
from boxing.ops.shape.views import broadcast_to
from boxing.recording import Tape, Tensor


class Random:
    """Random tensors whose bits depend on the seed, the shape and the dtype, and never on layout or rank count.

    `seed` is an integer or a tuple of them, and equal seeds give equal numbers. For new numbers in each run, give
    a 0-d integer tensor as `step`, which joins the end of the seed, or put one in the tuple.
    """

    def __init__(self, tape: Tape) -> None:
        self._tape = tape

    def normal(
        self,
        shape: Any,
        *,
        seed: Any = None,
        dtype: Any = float,
        loc: Any = 0.0,
        scale: Any = 1.0,
        step: Any = None,
        layout: Layout | None = None,
    ) -> Tensor:
        """Normal numbers with mean `loc` and standard deviation `scale`."""
        return self._scaled(self._draw("normal", shape, seed, dtype, step, layout), loc, scale)

    def uniform(
        self,
        shape: Any,
        *,
        seed: Any = None,
        dtype: Any = float,
        low: Any = 0.0,
        high: Any = 1.0,
        step: Any = None,
        layout: Layout | None = None,
    ) -> Tensor:
        """Uniform numbers from `low` up to `high`."""
        return self._scaled(self._draw("uniform", shape, seed, dtype, step, layout), low, np.subtract(high, low))

    def integers(
        self,
        shape: Any,
        *,
        high: Any,
        low: Any = 0,
        seed: Any = None,
        dtype: Any = int,
        step: Any = None,
        layout: Layout | None = None,
    ) -> Tensor:
        """Integers from `low` up to, but not including, `high`. All are equally likely."""
        parts = _seed_parts("integers", seed, step)
        words = [part.astype(np.uint64) if isinstance(part, Tensor) else np.uint64(part % 2**64) for part in parts]
        drawn: Tensor = discrete.integers(self._tape.tensor(words), layout, low, high, shape, dtype)
        return drawn

    def _draw(self, distribution: str, shape: Any, seed: Any, dtype: Any, step: Any, layout: Layout | None) -> Tensor:
        parts, dtype = _seed_parts(distribution, seed, step), as_dtype(dtype)
        if dtype.name not in SIGNIFICANT_BITS:
            raise DTypeError(f"g.random.{distribution} can't draw {dtype}. Draw floats and convert them with .astype.")
        steps = [part for part in parts if isinstance(part, Tensor)]
        known = tuple(None if isinstance(part, Tensor) else part for part in parts)
        (drawn,) = self._tape.record(Draw(distribution, as_shape(shape), dtype, known), steps)
        return drawn if layout is None else drawn.to(layout)

    def _scaled(self, drawn: Tensor, offset: Any, scale: Any) -> Tensor:
        for combine, value, neutral in (operator.mul, scale, 1), (operator.add, offset, 0):
            if isinstance(value, Tensor) or np.ndim(value) or value != neutral:
                operand = stored_as(self._tape, value, drawn.dtype)
                drawn = combine(drawn, broadcast_to(operand, drawn.shape) if operand.ndim else operand)
        return drawn


def _seed_parts(distribution: str, seed: Any, step: Any) -> list[int | Tensor]:
    if seed is None:
        raise GraphError(
            f"g.random.{distribution} needs a seed, so that all ranks draw the same tensor. Pass seed=0 or "
            "another integer, and step=t with a 0-d integer tensor for new numbers in each run."
        )
    parts = [*(seed if isinstance(seed, tuple | list) else [seed]), *([] if step is None else [step])]
    for part in parts:
        if isinstance(part, Tensor) and (part.shape or part.dtype.kind not in "iu"):
            raise DTypeError(f"the seed includes {part!r}. A run-time part of a seed must be a 0-d integer tensor.")
    return [part if isinstance(part, Tensor) else as_integer(part, "the seed") for part in parts]
