"""Several ops as one pass over memory: the fused op, and the two ways of running it."""

from boxing.kernels.fused import Fused
from boxing.kernels.stitch import Stitch
from boxing.kernels.update import FusedUpdate

__all__ = ["Fused", "FusedUpdate", "Stitch"]
