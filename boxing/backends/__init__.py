"""Several ops as one pass over memory: the fused op, and the two ways of running it."""

from boxing.backends.fused import Fused
from boxing.backends.stitch import Stitch
from boxing.backends.update import FusedUpdate

__all__ = ["Fused", "FusedUpdate", "Stitch"]
