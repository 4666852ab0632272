"""np.interp, as a search and a few picks, so that the points and the table may both stay split."""

from __future__ import annotations

from typing import Any

import numpy as np

from boxing.errors import ArgumentError, DTypeError, ShapeError
from boxing.ops.arguments import stored_as
from boxing.recording import Tensor, implements, tape_of


@implements(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    tape = tape_of([x, xp, fp])
    x, xp, fp = map(tape.tensor, (x, xp, fp))
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ShapeError(f"interp's xp and fp are {xp.shape} and {fp.shape}. Give vectors of one length, 1 or more.")
    if "c" in (x.dtype.kind, xp.dtype.kind):
        raise DTypeError("interp's x and xp can't be complex. Give their .real.")
    x, xp, fp = x.astype(float), xp.astype(float), fp.astype(complex if fp.dtype.kind == "c" else float)
    if period is not None:
        if not isinstance(period, Tensor) and period == 0:
            raise ArgumentError("interp's period is 0. Give another, or leave it out.")
        x, (xp, fp), left, right = x % abs(period), _one_period(xp, fp, abs(period)), None, None
    inside = fp[0] if len(xp) == 1 else _between(x, xp, fp)
    below = fp[0] if left is None else stored_as(tape, left, fp.dtype)
    above = fp[-1] if right is None else stored_as(tape, right, fp.dtype)
    return np.where(x < xp[0], below, np.where(x > xp[-1], above, inside))


def _one_period(xp: Any, fp: Any, period: Any) -> tuple[Any, Any]:
    """The table over one period, in order, with one more point past each end."""
    order = np.argsort(xp % period)
    xp, fp = (xp % period)[order], fp[order]
    return np.concatenate([xp[-1:] - period, xp, xp[:1] + period]), np.concatenate([fp[-1:], fp, fp[:1]])


def _between(x: Any, xp: Any, fp: Any) -> Any:
    at = np.clip(np.searchsorted(xp, x, "right") - 1, 0, len(xp) - 2)
    x0, x1, y0, y1 = xp[at], xp[at + 1], fp[at], fp[at + 1]
    width = np.where(x0 == x1, 1, x1 - x0)
    # Points outside the table take another value, and must not overflow here.
    within = np.clip(x, x0, x1)

    def line(start: Any, end: Any) -> Any:
        slope = (end - start) * (1 / width) if fp.dtype.kind == "c" else (end - start) / width
        forward, backward = slope * (within - x0) + start, slope * (within - x1) + end
        # An infinite value gives NaN from one side only.
        return np.where(forward == forward, forward, np.where((backward != backward) & (start == end), start, backward))

    value = line(y0.real, y1.real) + 1j * line(y0.imag, y1.imag) if fp.dtype.kind == "c" else line(y0, y1)
    return np.where(x == x1, y1, np.where(x == x0, y0, np.where(x == x, value, x)))
