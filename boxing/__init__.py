"""boxing: write NumPy code over whole tensors, say how they lie across MPI ranks, and compile it."""

from boxing import extend, nn, sparse
from boxing.autodiff import grad, stop_gradient
from boxing.compiler import compile
from boxing.cost.model import Topology
from boxing.errors import BoxingError, BoxingWarning
from boxing.frontend.array import Array
from boxing.frontend.construction import from_local, from_root, from_shards
from boxing.frontend.jit.function import jit
from boxing.frontend.jit.operands import abstract
from boxing.frontend.lazy.computing import compute, plan_of
from boxing.frontend.lazy.placing import asarray
from boxing.frontend.resharding import reshard
from boxing.frontend.storage.transfer import load, save
from boxing.frontend.traces.monitor import monitor
from boxing.frontend.traces.sessions import use
from boxing.graph import Graph
from boxing.layouts import B, Broadcast, Layout, Mesh, P, Partial, S, Split
from boxing.ops.indexing.getitem import dynamic_slice
from boxing.ops.local_map import local_map
from boxing.ops.sorting.top_k import top_k
from boxing.plan import Plan
from boxing.recording import Tensor
from boxing.recording.collectives import all_gather, all_reduce, all_to_all, reduce_scatter
from boxing.runtime.job.world import rank, world_size
from boxing.sparse.embedding import embedding, embedding_bag
from boxing.sparse.statistics import mean_stddev
from boxing.training import optim
from boxing.training.accuracy import check_accuracy
from boxing.training.checkpoints import load_checkpoint, save_checkpoint
from boxing.training.recompute import recompute
from boxing.training.strategies import Strategy, annotate

__version__ = "0.1.0"

__all__ = [
    "Array",
    "B",
    "BoxingError",
    "BoxingWarning",
    "Broadcast",
    "Graph",
    "Layout",
    "Mesh",
    "P",
    "Partial",
    "Plan",
    "S",
    "Split",
    "Strategy",
    "Tensor",
    "Topology",
    "abstract",
    "all_gather",
    "all_reduce",
    "all_to_all",
    "annotate",
    "asarray",
    "check_accuracy",
    "compile",
    "compute",
    "dynamic_slice",
    "embedding",
    "embedding_bag",
    "extend",
    "from_local",
    "from_root",
    "from_shards",
    "grad",
    "jit",
    "load",
    "load_checkpoint",
    "local_map",
    "mean_stddev",
    "monitor",
    "nn",
    "optim",
    "plan_of",
    "rank",
    "recompute",
    "reduce_scatter",
    "reshard",
    "save",
    "save_checkpoint",
    "sparse",
    "stop_gradient",
    "top_k",
    "use",
    "world_size",
]
