"""What it takes to define an op outside this package: subclass `Op`, and record it with `apply`."""

from boxing.ir import Linear, Op, Rule, Shard, Spec
from boxing.recording import apply, apply_all

__all__ = ["Linear", "Op", "Rule", "Shard", "Spec", "apply", "apply_all"]
