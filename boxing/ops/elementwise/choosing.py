"""choose, and other elementwise functions that are a few ufuncs each."""

from __future__ import annotations

from typing import Any

import numpy as np

from boxing.errors import ArgumentError, DTypeError, ShapeError
from boxing.ops.arguments import common_shape, stored_as
from boxing.ops.elementwise.checks import required
from boxing.ops.elementwise.operands import as_operand
from boxing.ops.elementwise.pointwise import result_type, where
from boxing.recording import Tensor, implements, tape_of


@implements(np.choose)
def choose(a: Any, choices: Any, *, mode: str = "raise") -> Tensor:
    options = [as_operand(choice) for choice in choices]
    tape, count = tape_of([a, *options]), len(options)
    index = tape.tensor(a)
    if index.dtype.kind not in "iub":
        raise DTypeError(f"the indices of choose are {index.dtype}. Convert them to integers with .astype.")
    if not count or mode not in ("raise", "wrap", "clip"):
        raise ArgumentError(f'choose got {count} choices and mode={mode!r}. Give some, and "raise", "wrap" or "clip".')
    index = index.astype(np.intp)
    if mode == "raise":
        refusal = f'an index given to choose is not from 0 to {count - 1}. Give mode="wrap" or "clip".'
        index = required(index, (index >= 0) & (index < count), refusal)
    elif mode == "wrap":
        index = index % count
    chosen = stored_as(tape, options[0], result_type(*options))
    for number, option in enumerate(options):
        chosen = where(index >= number, option, chosen)
    return chosen


@implements(np.fix)
def fix(x: Any) -> Any:
    return np.trunc(x)


@implements(np.array_equiv)
def array_equiv(a1: Any, a2: Any) -> Any:
    try:
        common_shape([np.shape(a1), np.shape(a2)], "the arguments")
    except ShapeError:
        return False
    return np.equal(a1, a2).all()
