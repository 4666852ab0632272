"""What a benchmark module needs. The rest of this package runs the modules."""

from benchmarks.frame.environments import (
    ALONE,
    BOTH_MPIS,
    EVERY_MPI,
    GLOO,
    JAX,
    MPICH,
    PEER_ALONE,
    RANKS,
    Launcher,
    place,
)
from benchmarks.frame.spec import SIZES, Benchmark, Contestant, Trial, noise, require_close

__all__ = [
    "ALONE",
    "BOTH_MPIS",
    "EVERY_MPI",
    "GLOO",
    "JAX",
    "MPICH",
    "PEER_ALONE",
    "RANKS",
    "SIZES",
    "Benchmark",
    "Contestant",
    "Launcher",
    "Trial",
    "noise",
    "place",
    "require_close",
]
