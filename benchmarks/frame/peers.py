"""Start-up of the peers, inside their workers."""

import os
from functools import cache

import numpy as np

from benchmarks.frame.environments import place


@cache
def dtensor_mesh():
    """A mesh of one axis over the job's ranks."""
    import torch.distributed as dist
    from torch.distributed.device_mesh import init_device_mesh

    rank, ranks = place()
    store = f"file://{os.environ['BENCHMARK_FOLDER']}/store"
    dist.init_process_group("gloo", init_method=store, rank=rank, world_size=ranks)
    return init_device_mesh("cpu", (ranks,))


def jax_sharding(*spec):
    """A sharding over the CPU devices, whose one mesh axis is called "x"."""
    import jax
    from jax.sharding import Mesh, NamedSharding, PartitionSpec

    return NamedSharding(Mesh(np.array(jax.devices()), ("x",)), PartitionSpec(*spec))
