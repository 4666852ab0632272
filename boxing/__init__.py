"""boxing: write NumPy code over whole tensors, say how they lie across MPI ranks, and compile it."""

from boxing import nn
from boxing.autodiff import grad, stop_gradient
from boxing.errors import BoxingError, BoxingWarning
from boxing.graph import Graph
from boxing.layouts import B, Broadcast, Layout, Mesh, P, Partial, S, Split
from boxing.ops.sorting import top_k
from boxing.recording import Tensor
from boxing.recording.collectives import all_gather, all_reduce, all_to_all, reduce_scatter

__version__ = "0.1.0"

__all__ = [
    "B",
    "BoxingError",
    "BoxingWarning",
    "Broadcast",
    "Graph",
    "Layout",
    "Mesh",
    "P",
    "Partial",
    "S",
    "Split",
    "Tensor",
    "all_gather",
    "all_reduce",
    "all_to_all",
    "grad",
    "nn",
    "reduce_scatter",
    "stop_gradient",
    "top_k",
]
