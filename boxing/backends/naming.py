"""What reports and profiles call a step."""

from __future__ import annotations

from boxing.backends.fused import Fused
from boxing.backends.update import FusedUpdate
from boxing.ir import Op

MOST_PARTS = 3


def step_name(op: Op) -> str:
    """A fused kernel goes by the ops in it, as `multiply+add`."""
    kernel = op.fused if isinstance(op, FusedUpdate) else op
    if not isinstance(kernel, Fused):
        return op.name
    parts = list(dict.fromkeys(step.op.name for step in kernel.recipe.steps)) + ["at.set"] * (kernel is not op)
    return "+".join(parts[:MOST_PARTS] + ["..."] * (len(parts) > MOST_PARTS))
